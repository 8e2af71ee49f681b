"""Refuses a model whose outputs depend on a variable that running it changes."""

from collections.abc import Iterable, Iterator, Sequence

from tf2ir.frontend.tf_graph.evaluation.evaluator import Evaluator, Failure
from tf2ir.frontend.tf_graph.evaluation.flat_graph import describe
from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import (
    IDENTITY_OPS,
    LOOP_OPS,
    MERGE_OPS,
    SWITCH_OPS,
    VARIABLE_OPS,
    is_state_update,
)
from tf2ir.ir.errors import ConversionError, Option, Remedy
from tf2ir.ir.reachability import closure

_LOOP_CALLS = ("While", "For")


def check_no_updates(evaluator: Evaluator, outputs: Sequence[Tensor], needed: Iterable[Tensor]) -> None:
    """Control edges are dropped, which is sound only if nothing behind them writes what the outputs read."""
    graph, model = evaluator.graph, evaluator.graph.model

    def is_variable(tensor: Tensor) -> bool:
        node = graph.nodes.get(tensor.node)
        is_stored = tensor.node in model.variables or (node is not None and node.op in VARIABLE_OPS)
        return is_stored and tensor not in evaluator.settled

    if not any(map(is_variable, needed)):
        return
    started = [*(tensor.node for tensor in outputs if tensor not in evaluator.settled), *model.effects]
    running = [
        graph.nodes[name] for name in closure(started, lambda n: _runs_first(evaluator, n)) if name in graph.nodes
    ]
    updates = [node for node in running if is_state_update(node.op) or node.op in _LOOP_CALLS]
    if not updates:
        return
    read = set(filter(is_variable, closure(outputs, lambda tensor: _values_read(evaluator, tensor))))
    # Walking forward from the variables visits each handle once, however many updates there are.
    passed_on: dict[Tensor, list[Tensor]] = {}
    targets = {node.name: node.inputs if node.op in _LOOP_CALLS else node.inputs[:1] for node in updates}
    for handle in closure((t for ts in targets.values() for t in ts), lambda t: _handle_sources(evaluator, t)):
        for source in _handle_sources(evaluator, handle):
            passed_on.setdefault(source, []).append(handle)
    variable_of = {}
    for variable in sorted(read):
        variable_of.update(dict.fromkeys(closure([variable], lambda t: passed_on.pop(t, ())), variable))
    for node in updates:
        for target in targets[node.name]:
            if target in variable_of and not evaluator.is_dead(node.name):
                raise ConversionError(
                    f"{describe(node)} updates the variable {variable_of[target].node!r}, which the outputs read, so "
                    "the result depends on earlier calls",
                    remedy=Remedy(
                        "export the model for inference, or name the tensors before it with ", Option("outputs")
                    ),
                )


def _runs_first(evaluator: Evaluator, name: str) -> Iterator[str]:
    node = evaluator.graph.nodes.get(name)
    if node is None or Tensor(name) in evaluator.settled:
        return
    yield from (tensor.node for tensor in node.inputs if tensor not in evaluator.settled)
    yield from node.controls
    if count := evaluator.graph.branch_count(node):
        taken = evaluator.branch(node)
        for branch in range(count) if isinstance(taken, Failure) else [taken]:
            body = evaluator.graph.body(node, branch)
            yield from (*body.effects, *(tensor.node for tensor in body.results))


def _values_read(evaluator: Evaluator, tensor: Tensor) -> Sequence[Tensor]:
    """A batch norm in training mode takes the moving averages, but its first result does not depend on them."""
    node = evaluator.graph.nodes.get(tensor.node)
    sources = evaluator.sources(tensor)
    return sources[:3] if node and tensor.port == 0 and _is_training_batch_norm(node) else sources


def _is_training_batch_norm(node: NodeDef) -> bool:
    return node.op.startswith("FusedBatchNorm") and ("is_training" not in node.attr or node.attr["is_training"].b)


def _handle_sources(evaluator: Evaluator, tensor: Tensor) -> Sequence[Tensor]:
    """The tensors that a variable's handle or reference can have been passed on from."""
    node = evaluator.graph.nodes.get(tensor.node)
    if node is None:
        return ()
    if node.op in IDENTITY_OPS or node.op in SWITCH_OPS or node.op in LOOP_OPS or is_state_update(node.op):
        return () if node.op == "ReadVariableOp" else node.inputs[:1]
    passes_on = node.op in MERGE_OPS or node.op == "IdentityN" or evaluator.graph.branch_count(node)
    return evaluator.graph.sources(tensor) if passes_on else ()
