"""Loops and branches, and the op that picks one of several results.

A body is a graph whose inputs are the op's operands, in order. It uses the size names of the graphs around it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from tf2ir.ir.dims import Dim, name_of, names_in, symbol
from tf2ir.ir.errors import InvalidGraphError
from tf2ir.ir.frozen import frozen
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.base import AxisRule, BoundAxis, Op, require
from tf2ir.ir.tensor_type import DTYPES, TensorType, TupleType

if TYPE_CHECKING:
    from tf2ir.ir.graph import Graph

MAX_NESTING = 16
"""Passes and back ends recurse over bodies."""

_CONDITION = TensorType(DTYPES["bool"], ())


@frozen
class Result(Op):
    """One of the results of an op that has several."""

    index: int
    mnemonic = "result"
    axis_rule = AxisRule.FIXED

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        items = operands[0].items if isinstance(operands[0], TupleType) else ()
        require(0 <= self.index < len(items), f"{operands[0]} has no result {self.index}")
        return items[self.index]


class Control(Op):
    """An op with bodies. `sizes` names the axes of its results that only running it can tell."""

    sizes: tuple[BoundAxis, ...]
    axis_rule = AxisRule.FIXED
    arity = None

    @property
    def bound_axes(self) -> tuple[BoundAxis, ...]:
        return self.sizes

    def _results(self, types: Sequence[TensorType]) -> TupleType:
        """The result types, with the names in `sizes` on their axes. No name from inside a body may be left."""
        depth = max(body.depth for body in self.bodies)
        require(depth < MAX_NESTING, f"loops and branches are nested past the limit of {MAX_NESTING}")
        require(bool(types), "it needs at least one result")
        shapes = [list(x.shape) for x in types]
        for index, axis, name in self.sizes:
            require(0 <= index < len(types) and 0 <= axis < types[index].rank, f"no result has the axis for {name!r}")
            shapes[index][axis] = symbol(name)
        inner = {name for body in self.bodies for name in body.binders} | {name for *_, name in self.local_sizes}
        for dim in (dim for shape in shapes for dim in shape):
            if inner and not inner.isdisjoint(names_in(dim)):
                raise InvalidGraphError(f"a result's size {dim} is decided inside, and needs a name")
        return TupleType(TensorType(x.dtype, tuple(shape)) for x, shape in zip(types, shapes, strict=True))

    def _agree(
        self,
        these: Sequence[TensorType],
        those: Sequence[TensorType],
        guards: Guards,
        what: str,
        strictly: bool = False,
    ) -> None:
        """Require equal dtypes, ranks and sizes. The axes in `sizes` may differ, unless `strictly` is set."""
        require(len(these) == len(those), f"{what} must be as many, not {len(these)} and {len(those)}")
        free = set() if strictly else {(index, axis) for index, axis, _ in self.sizes}
        for index, (a, b) in enumerate(zip(these, those, strict=True)):
            require((a.dtype, a.rank) == (b.dtype, b.rank), f"{what} must agree, but at {index} are {a} and {b}")
            for axis, pair in enumerate(zip(a.shape, b.shape, strict=True)):
                if pair[0] != pair[1] and (index, axis) not in free:
                    is_inner = any(names_in(dim) & body.binders.keys() for dim in pair for body in self.bodies)
                    require(not is_inner, f"{what} must agree, but at {index} are {a} and {b}")
                    guards.equal(*pair, f"axis {axis} of {what} at {index}")


def _input_types(body: Graph) -> list[TensorType]:
    return [node.type for node in body.inputs.values()]


def _output_types(body: Graph) -> list[TensorType]:
    return [node.type for node in body.outputs.values()]


@frozen
class Loop(Control):
    """Its first operands are carried: each iteration's first outputs are the next one's first inputs.

    Where `sizes` names an axis of a carried value, the body's input has a name of its own for it.
    """

    body: Graph

    @property
    def carried_count(self) -> int:
        return len(self.body.outputs)

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return (self.body,)

    def with_bodies(self, bodies: Sequence[Graph]) -> Self:
        return replace(self, body=bodies[0])

    @property
    def local_sizes(self) -> tuple[BoundAxis, ...]:
        return tuple(self._local_sizes()) if self.sizes else ()

    def _local_sizes(self) -> Iterator[BoundAxis]:
        inputs = _input_types(self.body)[: self.carried_count]
        for index, axis, _ in self.sizes:
            if 0 <= index < len(inputs):
                name = name_of(inputs[index].shape[axis]) if 0 <= axis < inputs[index].rank else None
                require(name is not None, f"axis {axis} of carried value {index} changes, so the body must name it")
                yield index, axis, str(name)

    def _check_carried(self, operands: Sequence[TensorType], guards: Guards) -> None:
        count, inputs = self.carried_count, _input_types(self.body)
        self._agree(operands[:count], inputs[:count], guards, "the carried operands and the body's inputs")
        self._agree(operands[:count], _output_types(self.body)[:count], guards, "the carried values before and after")
        self._agree(operands[count:], inputs[count:], guards, "the other operands and the body's inputs", strictly=True)


@frozen
class Scan(Loop):
    """Runs its body `length` times, on `carried` values, one item of each `scanned` operand, and the rest as they are.

    The results are the last carried values, then the body's other outputs, each stacked on a new first axis.
    """

    length: Dim
    carried: int
    scanned: int
    sizes: tuple[BoundAxis, ...] = ()
    mnemonic = "scan"

    @property
    def carried_count(self) -> int:
        return self.carried

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        first, stop, outputs = self.carried, self.carried + self.scanned, _output_types(self.body)
        fits = 0 <= first <= stop <= len(operands) and first <= len(outputs)
        require(fits, f"{len(operands)} operands cannot hold {first} carried and {self.scanned} scanned ones")
        guards.at_least(self.length, 0, "the trip count")
        for x in operands[first:stop]:
            require(x.rank > 0, f"the scanned operand {x} needs an axis")
            guards.equal(x.shape[0], self.length, "the length of a scanned operand")
        items = [TensorType(x.dtype, x.shape[1:]) for x in operands[first:stop]]
        self._check_carried([*operands[:first], *items, *operands[stop:]], guards)
        require(all(axis > 0 or index < first for index, axis, _ in self.sizes), "the length needs no other name")
        stacked = [TensorType(x.dtype, (self.length, *x.shape)) for x in outputs[first:]]
        return self._results([*operands[:first], *stacked])


@frozen
class While(Loop):
    """Runs its body while the first carried value, one bool, holds. The results are the last carried values."""

    sizes: tuple[BoundAxis, ...] = ()
    mnemonic = "while"

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require(list(operands[:1]) == [_CONDITION], f"the first operand must be one bool, not {list(operands[:1])}")
        self._check_carried(operands, guards)
        return self._results(operands[: self.carried_count])


@frozen
class If(Control):
    """Runs one of two bodies on its other operands, as its first one, a bool, decides."""

    then_body: Graph
    else_body: Graph
    sizes: tuple[BoundAxis, ...] = ()
    mnemonic = "if"

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return self.then_body, self.else_body

    def with_bodies(self, bodies: Sequence[Graph]) -> Self:
        return replace(self, then_body=bodies[0], else_body=bodies[1])

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require(list(operands[:1]) == [_CONDITION], f"the first operand must be one bool, not {list(operands[:1])}")
        for body in self.bodies:
            self._agree(operands[1:], _input_types(body), guards, "the operands and a body's inputs", strictly=True)
        self._agree(_output_types(self.then_body), _output_types(self.else_body), guards, "the branches' results")
        return self._results(_output_types(self.then_body))
