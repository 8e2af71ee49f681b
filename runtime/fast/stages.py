"""Runs a graph that has loops, branches or sizes from its data, as planned segments and single nodes in turn."""

import time
from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tf2ir.ir import ConversionError, Graph, Guard, Node, ops
from tf2ir.ir.dims import substitute
from tf2ir.ir.errors import blaming
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.control import Control, Loop
from tf2ir.ir.tensor_type import Array
from tf2ir.passes.rounding import Rounding
from tf2ir.runtime.fast import loops
from tf2ir.runtime.fast.call import Call, LayerTime
from tf2ir.runtime.fast.kernels import lists, rnn, selection
from tf2ir.runtime.fast.planner import partition
from tf2ir.runtime.fast.segment import Segment
from tf2ir.runtime.reference.control import bound_sizes, run_control
from tf2ir.runtime.reference.interpreter import at_sizes
from tf2ir.runtime.reference.kernels import KERNELS

Runner: TypeAlias = Callable[[Sequence[Array], Mapping[str, int], Call], Any]
"""Takes operands, the values of the size names, and the call."""

MAX_CHECKED_SIZES = 64
"""A single node remembers its op at this many sets of sizes."""

_FASTER: dict[type[ops.Op], Callable[..., Any]] = {
    ops.TopK: selection.top_k,
    ops.NonMaxSuppression: selection.non_max_suppression,
}


class _Stage(NamedTuple):
    run: Runner
    operands: Sequence[Node]
    node: Node | None
    """The single node that it runs. A segment gives a list of `results` instead."""
    results: Sequence[Node]
    guards: list[Guard]
    """Those that can be checked once it has run."""
    last_reads: list[Node]
    spent: int | None = None
    """If it may change lists: the count of its first operands that it needs only once."""


class Stages:
    """Call it as a `Segment`, but its outputs may be views. `varying` holds the outer sizes that data decides."""

    def __init__(self, graph: Graph, rounding: Rounding, varying: Set[str] | None = None) -> None:
        self._inputs, self._outputs = list(graph.inputs.values()), list(graph.outputs.values())
        self._constants = {node: node.constant for node in graph.nodes if node.constant is not None}
        self._stages: list[_Stage] = []
        self._rounding, self._varying = rounding, graph.binders.keys() | (varying or set())
        self._made = {*self._inputs, *self._constants}
        self._updates = set() if varying is None else lists.updates(graph)
        for part in partition.in_turn(graph, self._varying, varying is not None, self._updates):
            if isinstance(part, Node):
                self._add_single(part)
            else:
                self._add_segment(*partition.cut_out(graph, part))
        self._add_leaves(self._outputs)
        bound_at = {name: k for k, stage in enumerate(self._stages) if stage.node for name in stage.node.op.binds}
        self._guards: list[Guard] = []
        for guard in graph.guards:
            last = max((bound_at.get(name, -1) for name in guard.names), default=-1)
            (self._guards if last < 0 else self._stages[last].guards).append(guard)
        last_reader = {operand: stage for stage in self._stages for operand in stage.operands}
        for node in last_reader.keys() - self._outputs:
            last_reader[node].last_reads.append(node)

    def _add_leaves(self, nodes: Sequence[Node]) -> None:
        for leaf in (node for node in nodes if not node.operands and node not in self._made):
            self._made.add(leaf)
            self._add_single(leaf)

    def _add_single(self, node: Node) -> None:
        self._add_leaves(node.operands)
        run: Runner
        if isinstance(op := node.op, Control):
            run = partial(_blamed, node.label, self._control(op))
            spent = op.carried_count if isinstance(op, Loop) else len(node.operands)
        elif node in self._updates:
            run, spent = _single(node, lists.KERNELS[type(op)]), 1
        else:
            run, spent = _single(node, _kernel(node)), None
        self._stages.append(_Stage(run, node.operands, node, (), [], [], spent))

    def _add_segment(self, part: Graph, originals: Mapping[Node, Node]) -> None:
        segment = Segment(part, lambda node: self._rounding.may_add_noise(originals[node]))
        operands, results = ([originals[x] for x in side.values()] for side in (part.inputs, part.outputs))
        self._stages.append(_Stage(segment, operands, None, results, [], []))

    def _control(self, op: Control) -> Runner:
        varying = self._varying | {name for *_, name in op.local_sizes}
        if isinstance(op, Loop) and loops.can_stay_planned(op, varying):
            return partial(loops.run, op, Segment(op.body, self._rounding.may_add_noise, op.carried_count))
        bodies = {body: Stages(body, self._rounding, varying) for body in op.bodies}

        def run(operands: Sequence[Array], sizes: Mapping[str, int], call: Call) -> Any:
            return run_control(op, operands, sizes, lambda body, arrays, known: bodies[body](arrays, known, call))

        return run

    def __call__(self, arrays: Sequence[Array], given: Mapping[str, int], call: Call) -> list[Array]:
        values: dict[Node, Any] = {**self._constants, **dict(zip(self._inputs, arrays, strict=True))}
        sizes = dict(given)
        _check(self._guards, sizes)
        for run, operands, node, results, guards, last_reads, spent in self._stages:
            arrays = [values[operand] for operand in operands]
            for done in last_reads:
                del values[done]
            if spent is not None:
                arrays = lists.protected(arrays, chain(values.values(), arrays[spent:]))
            if node is None:
                values.update(zip(results, run(arrays, sizes, call), strict=True))
            else:
                values[node] = (run if call.profile is None else partial(_timed, node, run))(arrays, sizes, call)
                if node.op.binds:
                    sizes |= bound_sizes(node.op, values[node])
                    _check(guards, sizes)
        return [values[node] for node in self._outputs]


def _blamed(label: str, run: Runner, operands: Sequence[Array], sizes: Mapping[str, int], call: Call) -> Any:
    with blaming(label):
        return run(operands, sizes, call)


def _check(guards: Sequence[Guard], sizes: Mapping[str, int]) -> None:
    for guard in guards:
        excess = substitute(guard.left, sizes) - substitute(guard.right, sizes)
        if not (isinstance(excess, int) and (excess == 0 or (excess > 0 and guard.relation == ">="))):
            Guards().add_at(guard, sizes)


def _kernel(node: Node) -> Callable[..., Any]:
    kind = type(node.op)
    return rnn.kernel_for(node) if kind is ops.Recurrent else _FASTER.get(kind, KERNELS[kind])


def _single(node: Node, kernel: Callable[..., Any]) -> Runner:
    """Runs one op at once. Its rules are checked again only at sizes that it has not met."""
    op = node.op
    is_sure = isinstance(op, ops.Elementwise | ops.Cast) and any(x.shape == node.shape for x in node.operands)
    names = () if is_sure or isinstance(op, ops.Result) else tuple(partition.sizes_used(node))
    checked: dict[tuple[int, ...], ops.Op] = {(): op}

    def run(operands: Sequence[Array], sizes: Mapping[str, int], call: Call) -> Any:
        key = tuple([sizes[name] for name in names])
        if (known := checked.get(key)) is None:
            if len(checked) > MAX_CHECKED_SIZES:
                checked.clear()
            known = checked[key] = at_sizes(node, operands, dict(zip(names, key, strict=True)))
        try:
            result = kernel(known, *operands)
        except ConversionError as error:
            raise error.at(node.label) from None
        return result if isinstance(result, np.ndarray | tuple) else np.asarray(result)

    return run


def _timed(node: Node, run: Runner, operands: Sequence[Array], sizes: Mapping[str, int], call: Call) -> Any:
    """A loop is one line of the profile."""
    start = time.perf_counter()
    value = run(operands, sizes, Call(call.threads, call.idle))
    if not isinstance(node.op, ops.Result):
        shape = (value[0] if isinstance(value, tuple) else value).shape
        call.record(node, LayerTime(node.origin.name, node.kind, shape, time.perf_counter() - start))
    return value
