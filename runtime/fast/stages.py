"""Runs a graph that has loops, branches or sizes from its data, as planned segments and single nodes in turn."""

import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

from tf2ir.ir import ConversionError, Graph, Guard, Node, ops
from tf2ir.ir.dims import substitute
from tf2ir.ir.errors import blaming
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.control import Control, Loop
from tf2ir.ir.tensor_type import Array
from tf2ir.passes.rounding import Rounding
from tf2ir.runtime.fast import loops
from tf2ir.runtime.fast.bidirectional import BidirectionalLayer, other_direction
from tf2ir.runtime.fast.call import Call, LayerTime
from tf2ir.runtime.fast.kernels import lists, unplanned
from tf2ir.runtime.fast.kernels.unplanned import Kernel
from tf2ir.runtime.fast.pieces import InPieces
from tf2ir.runtime.fast.planner import partition
from tf2ir.runtime.fast.planner.batches import is_itemwise
from tf2ir.runtime.fast.recurrent import RecurrentLayer, has_constant_weights
from tf2ir.runtime.fast.segment import Segment
from tf2ir.runtime.reference.control import bound_sizes, run_control
from tf2ir.runtime.reference.interpreter import at_sizes

Runner: TypeAlias = Callable[[Sequence[Array], Mapping[str, int], Call], Any]
"""Takes operands, the values of the size names, and the call."""

Values: TypeAlias = dict[Node, Any]
Action: TypeAlias = Callable[[Values, dict[str, int], Call], None]
"""Adds to the values of the nodes or of the size names, or checks the latter."""

MAX_CHECKED_SIZES = 64
"""A single node remembers its kernel at this many sets of sizes, and guards remember as many that passed."""


class _Stage(NamedTuple):
    act: Action
    operands: Sequence[Node] = ()
    node: Node | None = None
    """The single node that it runs, if it does."""
    spent: int | None = None
    """If it may change lists: the count of its first operands that it needs only once."""


class Stages:
    """Call it as a `Segment`. For a body, whose outputs may be views, `varying` holds the outer sizes from data."""

    def __init__(self, graph: Graph, rounding: Rounding, varying: Set[str] | None = None) -> None:
        self._inputs, self._outputs = list(graph.inputs.values()), list(graph.outputs.values())
        self._constants: Values = {node: node.constant for node in graph.nodes if node.constant is not None}
        self._stages: list[_Stage] = []
        self._rounding, self._varying = rounding, graph.binders.keys() | (varying or set())
        self._made = {*self._inputs, *self._constants}
        self._fresh: set[Node] = set()
        self._updates = set() if varying is None else lists.updates(graph)
        self._unbound, self._guards = set(graph.binders), graph.guards
        self._add_guards()
        for part in partition.in_turn(graph, self._varying, varying is not None, self._updates):
            if not isinstance(part, Node):
                self._add_segment(*partition.cut_out(graph, part))
            elif part in self._made:
                continue
            elif (
                isinstance(part.op, ops.Recurrent)
                and (other := other_direction(graph, part))
                and other not in self._made
            ):
                self._add_directions(part, other)
            else:
                self._add_single(part)
        self._add_leaves(self._outputs)
        # The caller of a whole graph gets arrays of its own, as a segment's results are already.
        owned = {node: index for index, node in enumerate(self._outputs) if node in self._fresh}
        self._copied = [k for k, node in enumerate(self._outputs) if varying is None and owned.get(node) != k]
        last_reads: list[list[Node]] = [[] for _ in self._stages]
        last_reader = {operand: index for index, stage in enumerate(self._stages) for operand in stage.operands}
        for node in last_reader.keys() - self._outputs:
            last_reads[last_reader[node]].append(node)
        self._actions = list(map(_protecting, self._stages, last_reads))

    def _add_guards(self) -> None:
        """Those that have not been checked, and whose sizes are known by now."""
        ready = [guard for guard in self._guards if self._unbound.isdisjoint(guard.names)]
        if ready:
            self._guards = tuple(guard for guard in self._guards if not self._unbound.isdisjoint(guard.names))
            self._stages.append(_Stage(_checking(ready)))

    def _add_leaves(self, nodes: Sequence[Node]) -> None:
        for leaf in (node for node in nodes if not node.operands and node not in self._made):
            self._add_single(leaf)

    def _add_single(self, node: Node) -> None:
        self._add_leaves(node.operands)
        self._made.add(node)
        spent = None
        if isinstance(op := node.op, Control):
            act = _whole(node, partial(_blamed, node.label, self._control(op)))
            spent = op.carried_count if isinstance(op, Loop) else len(node.operands)
        elif isinstance(op, ops.Recurrent):
            act = _whole(node, RecurrentLayer(op, has_constant_weights(node)))
        elif node in self._updates:
            act, spent = _single(node, lambda _, known: partial(lists.KERNELS[type(known)], known)), 1
        else:
            act = _single(node, unplanned.kernel_for)
        self._stages.append(_Stage(act, node.operands, node, spent))
        if op.binds:
            self._stages.append(_Stage(lambda values, sizes, _: sizes.update(bound_sizes(op, values[node])), [node]))
            self._unbound.difference_update(op.binds)
            self._add_guards()

    def _add_directions(self, node: Node, other: Node) -> None:
        self._add_leaves(node.operands)
        self._made.update((node, other))
        layer = BidirectionalLayer(node)

        def act(values: Values, sizes: dict[str, int], call: Call) -> None:
            first, second = ([values[x] for x in side.operands] for side in (node, other))
            values[node], values[other] = layer(first, second, sizes, call)

        self._stages.append(_Stage(act, [*node.operands, *other.operands], node))

    def _add_segment(self, part: Graph, originals: Mapping[Node, Node]) -> None:
        segment = Segment(part, lambda node: self._rounding.may_add_noise(originals[node]))
        count = next((name for name in sorted(self._varying & part.dynamic_dims) if is_itemwise(part, name)), None)
        run = segment if count is None else InPieces(segment, part, count)
        self._fresh.update(originals[x] for x in part.outputs.values())
        operands, results = ([originals[x] for x in side.values()] for side in (part.inputs, part.outputs))

        def act(values: Values, sizes: dict[str, int], call: Call) -> None:
            for index, result in enumerate(run([values[x] for x in operands], sizes, call)):
                values[results[index]] = result

        self._stages.append(_Stage(act, operands))

    def _control(self, op: Control) -> Runner:
        varying = self._varying | {name for *_, name in op.local_sizes}
        if isinstance(op, Loop) and loops.can_stay_planned(op, varying):
            return loops.PlannedLoop(op, Segment(op.body, self._rounding.may_add_noise, op.carried_count))
        bodies = {body: Stages(body, self._rounding, varying) for body in op.bodies}

        def run(operands: Sequence[Array], sizes: Mapping[str, int], call: Call) -> Any:
            return run_control(op, operands, sizes, lambda body, arrays, known: bodies[body](arrays, known, call))

        return run

    def __call__(self, arrays: Sequence[Array], given: Mapping[str, int], call: Call) -> list[Array]:
        values, sizes = self._constants.copy(), {**given}
        for index, node in enumerate(self._inputs):
            values[node] = arrays[index]
        for act, last_reads in self._actions if call.profile is None else self._timed_actions():
            act(values, sizes, call)
            for done in last_reads:
                del values[done]
        results = [values[node] for node in self._outputs]
        for index in self._copied:
            results[index] = results[index].copy()
        return results

    def _timed_actions(self) -> Iterable[tuple[Action, list[Node]]]:
        for stage, (act, last_reads) in zip(self._stages, self._actions, strict=True):
            node = stage.node
            yield act if node is None or isinstance(node.op, ops.Result) else partial(_timed, node, act), last_reads


def _protecting(stage: _Stage, last_reads: list[Node]) -> tuple[Action, list[Node]]:
    """The stage's action, which changes no list that is still to be read, and the values to drop after it."""
    node, operands, spent = stage.node, stage.operands, stage.spent
    if node is None or spent is None:
        return stage.act, last_reads

    def act(values: Values, sizes: dict[str, int], call: Call) -> None:
        arrays = [values[x] for x in operands]
        for done in last_reads:
            del values[done]
        own = dict(zip(operands, lists.protected(arrays, chain(values.values(), arrays[spent:])), strict=True))
        stage.act(own, sizes, call)
        values[node] = own[node]

    return act, []


def _blamed(label: str, run: Runner, operands: Sequence[Array], sizes: Mapping[str, int], call: Call) -> Any:
    try:
        return run(operands, sizes, call)
    except Exception:
        with blaming(label):
            raise


def _key_of(names: Set[str]) -> Callable[[Mapping[str, int]], Hashable]:
    return itemgetter(*names) if names else lambda _: None


def _checking(guards: Sequence[Guard]) -> Action:
    key_of, passed = _key_of(set[str]().union(*(guard.names for guard in guards))), set[Hashable]()

    def act(values: Values, sizes: dict[str, int], call: Call) -> None:
        if (key := key_of(sizes)) in passed:
            return
        for guard in guards:
            excess = substitute(guard.left, sizes) - substitute(guard.right, sizes)
            if not (isinstance(excess, int) and (excess == 0 or (excess > 0 and guard.relation == ">="))):
                Guards().add_at(guard, sizes)
        if len(passed) >= MAX_CHECKED_SIZES:
            passed.clear()
        passed.add(key)

    return act


def _whole(node: Node, run: Runner) -> Action:
    def act(values: Values, sizes: dict[str, int], call: Call) -> None:
        values[node] = run([values[x] for x in node.operands], sizes, call)

    return act


def _single(node: Node, kernel_for: Callable[[Node, ops.Op], Kernel]) -> Action:
    """Runs one op at once. Its rules are checked again only at sizes that it has not met."""
    op, operands = node.op, node.operands
    is_sure = isinstance(op, ops.Elementwise | ops.Cast) and any(x.shape == node.shape for x in operands)
    names = set() if is_sure or isinstance(op, ops.Result) else partition.sizes_used(node)
    key_of, kernels = _key_of(names), dict[Hashable, Kernel]()
    fixed = None if names else kernel_for(node, op)
    only = operands[0] if len(operands) == 1 else None
    several: Callable[[Values], Any] = itemgetter(*operands) if len(operands) > 1 else lambda _: ()

    def learn(values: Values, sizes: dict[str, int]) -> Kernel:
        known = at_sizes(node, [values[x] for x in operands], {name: sizes[name] for name in sorted(names)})
        if len(kernels) >= MAX_CHECKED_SIZES:
            kernels.clear()
        kernel = kernels[key_of(sizes)] = kernel_for(node, known)
        return kernel

    def act(values: Values, sizes: dict[str, int], call: Call) -> None:
        kernel = fixed or kernels.get(key_of(sizes)) or learn(values, sizes)
        try:
            values[node] = kernel(values[only]) if only else kernel(*several(values))
        except ConversionError as error:
            raise error.at(node.label) from None

    return act


def _timed(node: Node, act: Action, values: Values, sizes: dict[str, int], call: Call) -> None:
    """A loop is one line of the profile."""
    start = time.perf_counter()
    act(values, sizes, Call(call.threads, call.idle))
    seconds, value = time.perf_counter() - start, values[node]
    shape = (value[0] if isinstance(value, tuple) else value).shape
    call.record(node, LayerTime(node.origin.name, node.kind, shape, seconds))
