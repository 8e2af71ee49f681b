"""Builds a loop as a `scan` where the count of its iterations is known before it starts, and else as a `while`."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import TypeAlias

from tf2ir.frontend.building.control.carried_values import DynamicAxes, Variable
from tf2ir.frontend.building.control.regions import (
    Failure,
    Region,
    Steps,
    Value,
    read_inputs,
    refused,
    truth,
    with_inputs,
)
from tf2ir.frontend.building.control.tensor_lists import FirstIterationError, TensorList, rows_at
from tf2ir.frontend.building.control.trip_count import Counter, same_integer, step_of, trip_count
from tf2ir.frontend.building.operands import expanded
from tf2ir.ir import Builder, Dim, Graph, Node, ops, rewrite

Iteration: TypeAlias = Callable[[Region, Sequence[Value]], Steps[list[Value]]]
"""Builds the condition or the body in a region, from the values of the variables. It is called for each trial."""


def repeat(
    outer: Region,
    starts: Sequence[Value],
    condition: Iteration,
    body: Iteration,
    dynamic_axes: Sequence[DynamicAxes],
    may_peel: bool = True,
) -> Steps[list[Value]]:
    """The variables after the loop. `dynamic_axes` is filled in, and saves trials when the same loop is built again."""
    origin = outer.b.origin

    def holds(region: Region, values: Sequence[Value]) -> Steps[Node | Failure]:
        (value,) = yield from condition(region, values)
        outer.b.origin = region.b.origin = origin
        value = refused(region.b, "its condition is a list") if isinstance(value, TensorList) else region.leaving(value)
        assert not isinstance(value, TensorList)
        return value if isinstance(value, Failure) else truth(region.b, value)

    if isinstance(first := (yield from holds(outer, starts)), Failure):
        return [first] * len(starts)
    if first.constant is not None and not first.constant:
        return list(starts)
    variables = [Variable(outer, start, axes) for start, axes in zip(starts, dynamic_axes, strict=True)]
    while True:
        # The batches of a state and of the data are kept equal, so that the state keeps its shape.
        has_state = any(
            not x.type.is_static for variable in variables if isinstance(variable.start, Node) for x in variable.starts
        )
        region = outer.inner(broadcasts=not has_state or any(variable.broadcasts for variable in variables))
        current = [variable.enter(region) for variable in variables]
        following = yield from body(region, current)
        if isinstance(goes_on := (yield from holds(region, current)), Failure):
            return [goes_on] * len(starts)
        if False in [variable.leave(region, value) for variable, value in zip(variables, following, strict=True)]:
            continue
        errors = [variable.following.error for variable in variables if isinstance(variable.following, Failure)]
        if may_peel and first.constant and any(isinstance(error, FirstIterationError) for error in errors):
            starts = yield from body(outer, starts)
            outer.b.origin = origin
            return (yield from repeat(outer, starts, condition, body, dynamic_axes, may_peel=False))
        if False in [variable.is_sound() for variable in variables]:
            continue
        counters = {
            variable.inputs[0]: Counter(variable.start, step)
            for variable in variables
            if isinstance(variable.start, Node) and (step := step_of(variable.inputs[0], variable.outputs[0]))
        }
        count = trip_count(outer, region, goes_on, first, counters)
        if False not in [variable.stays_outside(region, count is not None) for variable in variables]:
            break
    if count is not None:
        return _scan(outer, region, variables, counters, count)
    following = [v.result(v.outputs) if v.inputs else v.current for v in variables]
    if isinstance(again := (yield from holds(region, following)), Failure):
        return [again] * len(starts)
    if first.constant and again.constant:
        return [refused(outer.b, "the loop never ends, since its condition is always true")] * len(starts)
    return _while(outer, region, variables, first, again)


def _while(outer: Region, region: Region, variables: Sequence[Variable], first: Node, again: Node) -> list[Value]:
    inputs = [region.new_input(first.type), *(x for variable in variables for x in variable.inputs)]
    body = region.finish([again, *(x for variable in variables for x in variable.outputs)])
    invariant = region.operands_of(body)
    starts = [first, *(x for variable in variables for x in variable.starts)]
    results = iter(outer.b.loop(with_inputs(body, [*inputs, *invariant.values()]), starts, list(invariant))[1:])
    return [variable.result(list(islice(results, len(variable.starts)))) for variable in variables]


def _scan(
    outer: Region, region: Region, variables: Sequence[Variable], counters: Mapping[Node, Counter], count: Dim
) -> list[Value]:
    b = outer.b
    carried = [variable for variable in variables if variable.inputs and variable.inputs[0] not in counters]
    outputs = [x for variable in carried for x in variable.outputs]
    writes = {
        variable: variable.following.writes[0]
        for variable in variables
        if isinstance(variable.following, TensorList) and variable.following.writes and not variable.inputs
    }
    # Keras keeps its last output in a list of one, which each iteration overwrites with the state.
    last = {
        v: w.item for v, w in writes.items() if _is_blank_slot(v) and w.position.constant == 0 and w.item in outputs
    }
    stacked = [write.item for variable, write in writes.items() if variable not in last]
    stacked += [w.position for v, w in writes.items() if v not in last and same_integer(w.position) not in counters]
    stacked = list(dict.fromkeys(stacked))

    results: list[Node] = []
    if outputs or stacked:
        body, scanned = _with_scanned_reads(outer, region, region.finish([*outputs, *stacked]), counters, count)
        read = read_inputs(body)
        scanned |= {x: counter.values(b, count) for x, counter in counters.items() if x in read}
        invariant = region.operands_of(body)
        body = with_inputs(body, [*(x for v in carried for x in v.inputs), *scanned, *invariant.values()])
        starts = [x for variable in carried for x in variable.starts]
        results = b.scan(body, count, starts, list(scanned.values()), list(invariant))
    finals, stacks = iter(results), dict(zip(stacked, results[len(outputs) :], strict=True))

    def result(variable: Variable) -> Value:
        start = variable.start
        if variable in last and isinstance(start, TensorList):
            item = results[outputs.index(last[variable])]
            item = b.elementwise("select", b.elementwise("greater", b.dims(count), 0), item, 0)
            return start.with_parts([expanded(b, item, 0)])
        if variable in writes and isinstance(start, TensorList):
            index, item, grows = writes[variable]
            counter = counters.get(same_integer(index))
            return start.scattered(b, counter.values(b, count) if counter else stacks[index], stacks[item], grows)
        if variable.inputs and variable.inputs[0] in counters:
            return counters[variable.inputs[0]].final(b, count)
        return variable.result(list(islice(finals, len(variable.starts))))

    return [result(variable) for variable in variables]


def _is_blank_slot(variable: Variable) -> bool:
    start = variable.start
    return isinstance(start, TensorList) and start.length == 1 and start.elements is None and not start.writes


def _with_scanned_reads(
    outer: Region, region: Region, body: Graph, counters: Mapping[Node, Counter], count: Dim
) -> tuple[Graph, dict[Node, Node]]:
    """Reads of an unchanging tensor at a counter become inputs. Gives the tensor to scan for each."""
    scanned: dict[Node, Node] = {}

    def rule(inner: Builder, node: Node, operands: tuple[Node, ...]) -> Node | None:
        if not isinstance(node.op, ops.Gather):
            return None
        source, counter = region.originals.get(node.operands[0]), counters.get(same_integer(node.operands[1]))
        if counter is None or not isinstance(source, Node):
            return None
        b, axis = outer.b, node.op.axis
        items = rows_at(b, source, counter.values(b, count), axis)
        items = b.transpose(items, [axis, *range(axis), *range(axis + 1, items.rank)])
        item = inner.input(f"item{len(scanned) + 1}", items.dtype, items.shape[1:])
        scanned[item] = items
        return inner.reshape(item, node.shape)

    return rewrite(body, rule), scanned
