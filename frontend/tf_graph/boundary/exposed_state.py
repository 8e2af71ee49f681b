"""Takes the updates of variables out of a graph, by giving each read the value that it sees."""

from collections.abc import Iterator, Sequence

from tf2ir.frontend.tf_graph.boundary.declared import DTYPE_CODES, declared_endpoint
from tf2ir.frontend.tf_graph.boundary.inputs_outputs import Boundary
from tf2ir.frontend.tf_graph.evaluation.evaluator import Evaluator
from tf2ir.frontend.tf_graph.evaluation.flat_graph import describe
from tf2ir.frontend.tf_graph.evaluation.state import (
    find_updates,
    handle_sources,
    runs_first,
    values_read,
    variables_behind,
)
from tf2ir.frontend.tf_graph.sources.model import Endpoint, NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import ENTER_OPS, IDENTITY_OPS, LOOP_VARIABLE, is_state_update
from tf2ir.ir import ConversionError, Node
from tf2ir.ir.reachability import closure

_NEW_VALUES = {
    **dict.fromkeys(["Assign", "AssignVariableOp"], "Identity"),
    **dict.fromkeys(["AssignAdd", "AssignAddVariableOp"], "AddV2"),
    **dict.fromkeys(["AssignSub", "AssignSubVariableOp"], "Sub"),
}
_START = "^"
"""This prefix on a call's name stands for the moment when the call starts."""


def expose_state(evaluator: Evaluator, boundary: Boundary) -> Boundary:
    """Add the state to the boundary. This changes the evaluator's graph, which then needs a new evaluator."""
    inputs, results = dict(boundary.inputs), dict(boundary.outputs)
    last_values, changed = _versioned(evaluator, boundary, keeps_updates=True)
    for variable, last in last_values.items():
        name = _name(evaluator.graph.nodes[variable.node])
        while name in inputs or name in results or f"{name}_next" in inputs or f"{name}_next" in results:
            name += f"_{len(inputs)}"
        inputs[name], results[f"{name}_next"] = _endpoint(evaluator, variable), last
    evaluator.graph.nodes.update(changed)
    return Boundary(inputs, boundary.kept | (inputs.keys() - boundary.inputs.keys()), results, boundary.pinned)


def start_afresh(evaluator: Evaluator, boundary: Boundary) -> bool:
    """Make each call start from the stored values. True if that changed the graph, which then needs a new evaluator."""
    _, changed = _versioned(evaluator, boundary, keeps_updates=False)
    evaluator.graph.nodes.update(changed)
    return bool(changed)


def _versioned(
    evaluator: Evaluator, boundary: Boundary, keeps_updates: bool
) -> tuple[dict[Tensor, Tensor], dict[str, NodeDef]]:
    """Find the last value of each state variable, and the nodes that replace its writes and reads."""
    graph, outputs = evaluator.graph, list(boundary.outputs.values())
    updates = find_updates(evaluator, outputs)
    needed = values_read(evaluator, outputs)
    state: set[Tensor] = set()
    while found := (updates.keys() & needed) - state:
        state |= found
        needed |= values_read(evaluator, (t for variable in found for node in updates[variable] for t in node.inputs))
    reads = _reads(evaluator, [graph.nodes[name] for name in {t.node: None for t in needed} if name in graph.nodes])
    order = _Order(evaluator, [tensor.node for tensor in outputs] + graph.model.effects)
    last_values: dict[Tensor, Tensor] = {}
    changed: dict[str, NodeDef] = {}
    for variable in [Tensor(name) for name in graph.nodes if Tensor(name) in state]:
        writes = order.sorted(updates[variable])
        for write in writes:  # a read that comes first in a loop's body still sees the iteration before
            _check_not_in_loop(evaluator, write, write.inputs[0], "updates a variable")
        seen_by = [(read, index, order.count_before(read, writes)) for read, index in reads.get(variable, ())]
        if not keeps_updates and not any(Tensor(write.name) in needed for write in writes):  # Assign has a result
            writes = writes[: max((seen for _, _, seen in seen_by), default=0)]
        versions = [variable, *(Tensor(write.name) for write in writes)]
        for write, old in zip(writes, versions, strict=False):
            changed[write.name] = _new_value(evaluator, write, old)
        for read, index, seen in seen_by:
            if seen:
                _check_not_in_loop(evaluator, read, read.inputs[index], "reads a variable after its update")
                node = changed.get(read.name, read)
                sources = [versions[seen] if source == read.inputs[index] else source for source in node.inputs]
                changed[read.name] = node._replace(inputs=tuple(sources))
        last_values[variable] = versions[-1]
    return last_values, changed


def _reads(evaluator: Evaluator, nodes: Sequence[NodeDef]) -> dict[Tensor, list[tuple[NodeDef, int]]]:
    """Map each variable to the nodes that take its value, each with the index of that input."""
    graph = evaluator.graph
    writes = [node for node in graph.nodes.values() if is_state_update(node.op)]
    uses = [(node, index) for node in nodes if not is_state_update(node.op) for index in range(len(node.inputs))]
    uses += [(node, index) for node in writes for index in range(1, len(node.inputs))]
    variables = variables_behind(evaluator, [node.inputs[index] for node, index in uses])

    def is_read(node: NodeDef, source: Tensor, variable: Tensor) -> bool:
        if graph.nodes[variable.node].op in ("Variable", "VariableV2"):  # whatever takes a reference reads it
            return source == variable and not node.op.startswith("Ref")
        is_passed_on = handle_sources(evaluator, Tensor(node.name)) or graph.bodies(node)
        return node.op == "ReadVariableOp" or not (is_passed_on or node.op in IDENTITY_OPS)

    found: dict[Tensor, list[tuple[NodeDef, int]]] = {}
    for node, index in uses:
        for variable in variables[node.inputs[index]]:
            if is_read(node, node.inputs[index], variable):
                found.setdefault(variable, []).append((node, index))
    return found


class _Order:
    """Knows what runs before and after each write. TensorFlow promises no order but that of the edges."""

    def __init__(self, evaluator: Evaluator, roots: Sequence[str]) -> None:
        self._evaluator = evaluator
        self._before = {name: list(self._edges(name)) for name in closure(roots, self._edges)}
        self._after: dict[str, list[str]] = {name: [] for name in self._before}
        for name, earlier in self._before.items():
            for source in earlier:
                self._after[source].append(name)
        self._sides: dict[str, tuple[dict[str, None], dict[str, None]]] = {}

    def _edges(self, key: str) -> Iterator[str]:
        graph, name = self._evaluator.graph, key.removeprefix(_START)
        if name == key:
            yield from runs_first(self._evaluator, name)
        elif name in graph.nodes:
            yield from (*(tensor.node for tensor in graph.nodes[name].inputs), *graph.nodes[name].controls)
        if name in graph.callers:
            yield _START + graph.callers[name][0].name

    def sorted(self, writes: Sequence[NodeDef]) -> list[NodeDef]:
        self._sides = {
            write.name: (
                closure([write.name], self._before.__getitem__),
                closure([write.name], self._after.__getitem__),
            )
            for write in writes
        }
        return sorted(writes, key=lambda write: self.count_before(write, writes))

    def count_before(self, node: NodeDef, writes: Sequence[NodeDef]) -> int:
        """Count the writes, of those last sorted, that come before a node."""
        for write in writes:
            if not any(node.name in side for side in self._sides[write.name]):
                raise ConversionError(
                    f"nothing says whether {describe(node)} or {describe(write)} comes first, so the state is not "
                    "defined; order them with tf.control_dependencies"
                )
        return sum(node.name in self._sides[write.name][1] for write in writes if write is not node)


def _new_value(evaluator: Evaluator, write: NodeDef, old: Tensor) -> NodeDef:
    if write.op not in _NEW_VALUES or len(write.inputs) != 2:
        raise ConversionError(f"{describe(write)} cannot be converted: only assign, assign_add and assign_sub can")
    if evaluator.runs(write.name) is None or len(variables_behind(evaluator, write.inputs[:1])[write.inputs[0]]) > 1:
        raise ConversionError(
            f"{describe(write)} updates a variable in only one branch; pin the condition, or assign the result of the "
            "conditional instead"
        )
    op = _NEW_VALUES[write.op]
    dtype = {"T": write.required("dtype" if write.op.endswith("VariableOp") else "T")}
    return NodeDef(write.name, op, write.inputs[1:] if op == "Identity" else (old, write.inputs[1]), (), dtype)


def _check_not_in_loop(evaluator: Evaluator, node: NodeDef, handle: Tensor, what: str) -> None:
    for tensor in closure([handle], lambda t: handle_sources(evaluator, t)):
        if evaluator.graph.nodes[tensor.node].op in (*ENTER_OPS, LOOP_VARIABLE):
            raise ConversionError(f"{describe(node)} {what} inside a loop; carry its value as a variable of the loop")


def _name(variable: NodeDef) -> str:
    shared = variable.attr["shared_name"].s.decode(errors="replace") if "shared_name" in variable.attr else ""
    return shared or variable.name.removesuffix("/resource").removesuffix("/ReadVariableOp")


def _endpoint(evaluator: Evaluator, variable: Tensor) -> Endpoint:
    stored = evaluator.value(variable)
    if not isinstance(stored, Node) or stored.constant is None:
        return declared_endpoint(evaluator.graph, variable)
    return Endpoint(variable, DTYPE_CODES[stored.dtype.name], stored.constant.shape)
