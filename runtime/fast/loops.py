"""Loops whose body is one plan, which keeps its buffers from the first iteration to the last."""

from collections.abc import Mapping, Sequence, Set
from weakref import WeakKeyDictionary

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.dims import substitute
from tf2ir.ir.ops.control import Loop
from tf2ir.ir.tensor_type import Array, static
from tf2ir.runtime.fast.call import Call
from tf2ir.runtime.fast.execution.memory import new_array, span_of
from tf2ir.runtime.fast.planner.partition import is_cut
from tf2ir.runtime.fast.planner.plan import Plan
from tf2ir.runtime.fast.segment import Segment
from tf2ir.runtime.reference.control import run_control


def can_stay_planned(op: Loop, varying: Set[str]) -> bool:
    """Sizes from the data may ask for a new plan at each call, which only a conv is worth."""
    if op.local_sizes or any(map(is_cut, op.body.nodes)):
        return False
    return varying.isdisjoint(op.body.dynamic_dims) or any(isinstance(node.op, ops.Conv) for node in op.body.nodes)


class PlannedLoop:
    def __init__(self, op: Loop, body: Segment) -> None:
        self._op, self._body = op, body
        self._moves: WeakKeyDictionary[Plan, list[tuple[Array, Array]]] = WeakKeyDictionary()

    def __call__(self, operands: Sequence[Array], sizes: Mapping[str, int], call: Call) -> tuple[Array, ...]:
        op, body = self._op, self._body
        length = static(substitute(op.length, sizes)) if isinstance(op, ops.Scan) else None
        # A body that never runs need not fit the sizes.
        if operands[0] if length is None else length:
            workload = body.workload(sizes, call)
            if not workload.side_by_side:
                return body.with_plan(workload, workload.last[0], call, self._iterations, operands, length)
        return run_control(op, operands, sizes, lambda _, arrays, known: body(arrays, known, call))

    def _iterations(self, plan: Plan, operands: Sequence[Array], length: int | None) -> tuple[Array, ...]:
        count = self._op.carried_count
        scanned = range(count, count + (self._op.scanned if isinstance(self._op, ops.Scan) else 0))
        for index, buffer in enumerate(plan.inputs):
            if index not in scanned:
                buffer[...] = operands[index]
        carried, calls = plan.inputs[:count], plan.calls
        reads = [(plan.inputs[index], operands[index]) for index in scanned]
        writes = [(new_array((length or 0, *item.shape), item.dtype), item) for item in plan.outputs[count:]]
        if (moves := self._moves.get(plan)) is None:
            moves = self._moves[plan] = _moves(carried, plan.outputs[:count])
        step = 0
        while carried[0] if length is None else step < length:
            for buffer, sequence in reads:
                buffer[...] = sequence[step]
            for work in calls:
                work()
            for stack, item in writes:
                stack[step] = item
            for target, source in moves:
                target[...] = source
            step += 1
        return *map(np.ndarray.copy, carried), *[stack for stack, _ in writes]


def _moves(inputs: Sequence[Array], outputs: Sequence[Array]) -> list[tuple[Array, Array]]:
    """The copies that carry values over. An output that is a view of an input is put aside before any changes."""
    aside, moves = [], []
    for target, source in zip(inputs, outputs, strict=True):
        if (span_of(source), source.strides) != (span_of(target), target.strides):
            if any(np.may_share_memory(source, x) for x in inputs):
                aside.append((np.empty_like(target), source))
            moves.append((target, aside[-1][0] if aside and aside[-1][1] is source else source))
    return aside + moves
