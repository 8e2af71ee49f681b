"""Finds the variables that running a model changes, and refuses a model whose outputs depend on one."""

from collections.abc import Iterable, Sequence

from tf2ir.frontend.reader import state_error
from tf2ir.frontend.tf_graph.evaluation.evaluator import Evaluator
from tf2ir.frontend.tf_graph.evaluation.flat_graph import describe
from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import (
    IDENTITY_OPS,
    LOOP_OPS,
    LOOP_VARIABLE,
    MERGE_OPS,
    SWITCH_OPS,
    VARIABLE_OPS,
    WHILE_OPS,
    condition_of,
    is_state_update,
)
from tf2ir.ir.reachability import closure


def check_no_updates(evaluator: Evaluator, outputs: Sequence[Tensor], needed: Iterable[Tensor]) -> None:
    """Control edges are dropped, which is sound only if nothing behind them writes what the outputs read."""
    graph = evaluator.graph
    if not graph.model.variables and VARIABLE_OPS.isdisjoint(node.op for node in graph.nodes.values()):
        return
    if not any(_is_variable(evaluator, tensor) for tensor in needed):
        return
    if not (updates := find_updates(evaluator, outputs)):
        return
    for variable in sorted(updates.keys() & values_read(evaluator, outputs)):
        if all(_writes_back(evaluator, update, variable) for update in updates[variable]):
            continue
        raise state_error(f"{describe(updates[variable][0])} updates the variable {variable.node!r}")


def _writes_back(evaluator: Evaluator, update: NodeDef, variable: Tensor) -> bool:
    """Keras on JAX assigns to each variable what its function returns for it, which in inference is what it read."""
    is_assignment = update.op == "AssignVariableOp" and len(update.inputs) == 2
    return is_assignment and evaluator.value(update.inputs[1]) is evaluator.known(variable)


def running_nodes(evaluator: Evaluator, outputs: Sequence[Tensor]) -> list[NodeDef]:
    """List the nodes that may run when the outputs are computed."""
    graph = evaluator.graph
    started = [*(tensor.node for tensor in outputs if tensor not in evaluator.settled), *graph.model.effects]
    return [graph.nodes[name] for name in closure(started, lambda n: runs_first(evaluator, n)) if name in graph.nodes]


def find_updates(evaluator: Evaluator, outputs: Sequence[Tensor]) -> dict[Tensor, list[NodeDef]]:
    """For each variable, the nodes that may write it when the outputs are computed."""
    running = running_nodes(evaluator, outputs)
    updates = [n for n in running if n.inputs and is_state_update(n.op) and evaluator.runs(n.name) is not False]
    found: dict[Tensor, list[NodeDef]] = {}
    variables = variables_behind(evaluator, [node.inputs[0] for node in updates])
    for node in updates:
        for variable in variables[node.inputs[0]]:
            found.setdefault(variable, []).append(node)
    return found


def variables_behind(evaluator: Evaluator, handles: Iterable[Tensor]) -> dict[Tensor, list[Tensor]]:
    """The variables that each handle or reference may stand for."""
    found: dict[Tensor, list[Tensor]] = {t: [] for t in closure(handles, lambda t: handle_sources(evaluator, t))}
    passed_on: dict[Tensor, list[Tensor]] = {}
    for handle in found:
        for source in handle_sources(evaluator, handle):
            passed_on.setdefault(source, []).append(handle)
    for variable in [handle for handle in found if _is_variable(evaluator, handle)]:
        for handle in closure([variable], lambda t: passed_on.get(t, ())):
            found[handle].append(variable)
    return found


def values_read(evaluator: Evaluator, roots: Iterable[Tensor]) -> dict[Tensor, None]:
    return closure(roots, lambda tensor: _values_read(evaluator, tensor))


def runs_first(evaluator: Evaluator, name: str) -> list[str]:
    """The nodes that must have run before this one is done."""
    node = evaluator.graph.nodes.get(name)
    if node is None or (name, 0) in evaluator.settled:
        return []
    names = [tensor.node for tensor in node.inputs if tensor not in evaluator.settled]
    names += node.controls
    if node.op not in evaluator.graph.library.calling_ops:
        return names
    is_choice = (condition := condition_of(node)) and condition.node in evaluator.graph.nodes
    taken = evaluator.side(evaluator.flow.conditions.choice(node)) if is_choice else None
    for body in evaluator.graph.bodies(node) if taken is None else [evaluator.graph.body(node, taken)]:
        names += (*body.effects, *(tensor.node for tensor in body.results))
    return names


def _is_variable(evaluator: Evaluator, tensor: Tensor) -> bool:
    node = evaluator.graph.nodes.get(tensor.node)
    is_stored = tensor.node in evaluator.graph.model.variables or (node is not None and node.op in VARIABLE_OPS)
    return is_stored and tensor not in evaluator.settled


def _values_read(evaluator: Evaluator, tensor: Tensor) -> Sequence[Tensor]:
    """A batch norm in training mode takes the moving averages, but its first result does not depend on them."""
    node = evaluator.graph.nodes.get(tensor.node)
    sources = evaluator.sources(tensor)
    return sources[:3] if node and tensor.port == 0 and _is_training_batch_norm(node) else sources


def _is_training_batch_norm(node: NodeDef) -> bool:
    return node.op.startswith("FusedBatchNorm") and ("is_training" not in node.attr or node.attr["is_training"].b)


def handle_sources(evaluator: Evaluator, tensor: Tensor) -> Sequence[Tensor]:
    """The tensors that a variable's handle or reference can have been passed on from."""
    node = evaluator.graph.nodes.get(tensor.node)
    if node is None or node.op == "ReadVariableOp":
        return ()
    if (
        node.op in MERGE_OPS | WHILE_OPS
        or node.op in ("IdentityN", LOOP_VARIABLE)
        or evaluator.graph.branch_count(node)
    ):
        return evaluator.graph.sources(tensor)
    passes_on = node.op in IDENTITY_OPS or node.op in SWITCH_OPS or node.op in LOOP_OPS or is_state_update(node.op)
    return node.inputs[:1] if passes_on else ()
