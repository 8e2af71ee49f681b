"""Loops and branches. JAX writes a scan as a `while` with a counter, which is turned back into one here."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.control.functions import branch, while_loop
from tf2ir.frontend.building.operands import dim_list
from tf2ir.frontend.stablehlo.operation import Body, Operation, in_order, matched
from tf2ir.frontend.stablehlo.translation import run, split, translates
from tf2ir.ir import Dim, Node, ops
from tf2ir.ir.dims import maximum
from tf2ir.ir.scan import scan


@translates("case", "if")
def _branches(b: FoldingBuilder, op: Operation, index: Node, *captured: Node) -> list[Node]:
    """An index out of range picks the last branch."""

    def among(inner: FoldingBuilder, values: Sequence[Node], first: int, stop: int) -> list[Node]:
        if stop - first == 1:
            return run(inner, op.bodies[first], [], split(op, values)[1])
        index, middle = values[0], (first + stop) // 2
        if op.name == "case":
            index = inner.elementwise("equal", index, inner.elementwise("clip", index, first, middle - 1))
        lower, upper = partial(among, first=first, stop=middle), partial(among, first=middle, stop=stop)
        return branch(inner, index, lower, upper, values)

    return among(b, [index, *captured], 0, len(op.bodies))


@translates("while")
def _loop(b: FoldingBuilder, op: Operation, *operands: Node) -> list[Node]:
    test, body = op.bodies
    starts, outside = split(op, operands)
    if (counted := _counted(b, op, starts, outside)) is not None:
        return _Scan(b, op, outside, *counted).results(starts)

    def through(part: Body, inner: FoldingBuilder, values: Sequence[Node]) -> list[Node]:
        return run(inner, part, *split(op, values))

    invariant = range(len(starts), len(operands))
    results = while_loop(
        b, lambda *args: through(test, *args)[0], lambda *args: through(body, *args), operands, invariant
    )
    return results[: len(starts)]


def _counted(
    b: FoldingBuilder, op: Operation, starts: Sequence[Node], outside: Mapping[Operation, Node]
) -> tuple[Operation, Dim] | None:
    """Find the parameter that counts from 0 up to a size, and that size."""
    test, body = op.bodies
    found = matched("LT(counter, limit)", test.results[0])
    if not found or found["counter"] not in body.parameters or test.checks or not _is_fixed(op, found["limit"]):
        return None
    counter, index = found["counter"], body.parameters.index(found["counter"])
    limit = _outside_value(b, found["limit"], outside)
    steps_by_one = starts[index].scalar == 0 and matched("add(counter, 1)", body.results[index], counter=counter)
    is_size = limit.dtype.kind == "i" and (isinstance(limit.op, ops.Dims) or (limit.scalar or 0) > 0)
    return (counter, maximum(b.size(limit), 0)) if steps_by_one and is_size else None


def _is_fixed(loop: Operation, x: Operation) -> bool:
    return set(in_order([x], level=loop.level + 1)).isdisjoint(loop.bodies[1].parameters)


def _outside_value(b: FoldingBuilder, x: Operation, outside: Mapping[Operation, Node]) -> Node:
    return run(b, Body((), (x,)), [], outside)[0]


class _Scan:
    """Finds the rows that a body reads and writes at its counter, forward or from the end."""

    def __init__(
        self, b: FoldingBuilder, op: Operation, outside: Mapping[Operation, Node], counter: Operation, length: Dim
    ) -> None:
        self._b, self._op, self._outside, self._counter, self._length = b, op, outside, counter, length

    def results(self, starts: Sequence[Node]) -> list[Node]:
        b, body, counter, length = self._b, self._op.bodies[1], self._counter, self._length
        inside = in_order([*body.checks, *body.results], self._outside)
        uses = Counter([*(x for op in inside for x in op.operands), *body.results])
        stacks, carried = {}, {}
        for parameter, result, start in zip(body.parameters, body.results, starts, strict=True):
            if uses[parameter] == uses[result] == 1 and (flip := self._written(parameter, result, start)) is not None:
                stacks[parameter] = result.operands[1], flip, start
            elif parameter is not counter:
                carried[parameter] = result, start
        scanned = {op: rows for op in inside if (rows := self._read(op)) is not None}
        scanned[counter] = b.positions(length, dtype=counter.type.dtype)

        wanted = [*(result for result, _ in carried.values()), *(row for row, *_ in stacks.values())]
        shapes = [*(start.shape for _, start in carried.values()), *(start.shape[1:] for *_, start in stacks.values())]

        def step(inner: FoldingBuilder, *inputs: Node) -> list[Node]:
            inner.broadcaster.names.clear()  # StableHLO broadcasts only explicitly.
            given = dict(zip([*carried, *scanned], inputs, strict=True))
            given |= {op: inner.with_rank(given[op], rows.rank) for op, rows in scanned.items() if op is not counter}
            outputs = run(inner, Body((), tuple(wanted), body.checks), [], {**given, **self._outside})
            return [inner.reshape(x, shape) for x, shape in zip(outputs, shapes, strict=True)]

        finals = {counter: b.dims(length, counter.type.dtype)}
        if wanted:
            results = scan(b, step, [start for _, start in carried.values()], list(scanned.values()), length)
            finals |= zip([*carried, *stacks], results, strict=True)
        return [b.reverse(finals[x], stacks[x][1] if x in stacks else []) for x in body.parameters]

    def _read(self, op: Operation) -> Node | None:
        """Find the tensor to scan, if the op gives one row of a loop-invariant tensor in each iteration."""
        b, x = self._b, self._outside.get(op.operands[0]) if op.operands else None
        if op.name not in ("dynamic_slice", "clamped_slice") or not _is_fixed(self._op, op.operands[0]):
            return None
        index, sizes = op.operands[1], list[Dim](op.axes("slice_sizes"))
        if op.name == "clamped_slice":
            found = matched("concatenate(reshape(index))", index) or matched("reshape(index)", index)
            if not found or not _is_fixed(self._op, op.operands[2]):
                return None
            index, sizes = found["index"], dim_list(b, _outside_value(b, op.operands[2], self._outside), "the sizes")
        if (flip := self._direction(index)) is None:
            return None
        x = x or _outside_value(b, op.operands[0], self._outside)
        return b.reverse(x, flip) if (self._length, *sizes[1:]) == x.shape and sizes[0] == 1 else None

    def _written(self, parameter: Operation, result: Operation, start: Node) -> list[int] | None:
        """Find the axes to reverse in the stack, if each iteration replaces one whole row of a carried tensor."""
        found = matched("dynamic_update_slice(stack, row, index)", result, stack=parameter)
        if not found or start.shape[0] != self._length or found["row"].type.shape != (1, *parameter.type.shape[1:]):
            return None
        return self._direction(found["index"])

    def _direction(self, index: Operation) -> list[int] | None:
        if found := matched("select(LT(index, 0), _, index)", index):
            index = found["index"]
        if index is self._counter:
            return []
        found = matched("subtract(subtract(end, counter), 1)", index, counter=self._counter)
        if found and _is_fixed(self._op, found["end"]):
            end = _outside_value(self._b, found["end"], self._outside)
            return [0] if self._b.elements(end, "an index").item() == self._length else None
        return None
