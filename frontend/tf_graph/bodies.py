"""Finds the loop or dynamic branch that each node lies in, even where translation stopped before the node."""

from collections.abc import Iterator

from tf2ir.frontend.tf_graph.evaluation.evaluator import Evaluator
from tf2ir.frontend.tf_graph.evaluation.subgraph import Subgraph
from tf2ir.frontend.tf_graph.sources.model import Tensor
from tf2ir.frontend.tf_graph.sources.structure import ENTER_OPS, EXIT_OPS, WHILE_OPS
from tf2ir.ir.reachability import closure


def outermost_bodies(evaluator: Evaluator, view: Subgraph) -> dict[str, str]:
    """Map each node in a body to the outermost While or If around it, or the scope of its frame or Switch."""
    graph, found = evaluator.graph, dict[str, str]()
    frames: dict[bytes, list[Tensor]] = {}
    for entry in view.made_by(ENTER_OPS.__contains__):
        frames.setdefault(getattr(view.nodes[entry.node].attr.get("frame_name"), "s", b""), []).append(entry)
    for entries in frames.values():  # an outer frame takes over the nodes of those inside it
        if entries[0].node not in found:
            name = min((_scope(entry.node) for entry in entries), key=len)
            found |= dict.fromkeys(_in_frame(view, entries), name)
    if evaluator.dynamic_conditions:
        for tensor in view.sources:
            for choice, _ in evaluator.flow.conditions.of(tensor):
                if (switch := evaluator.flow.conditions.switches.get(choice)) in evaluator.dynamic_conditions:
                    found.setdefault(tensor.node, _scope(str(switch)))
    for name, (caller, _) in graph.callers.items():  # a caller comes before what it calls
        if caller.name in found or caller.op in WHILE_OPS or caller.name in evaluator.dynamic_conditions:
            found[name] = found.get(caller.name, caller.name)
    return found


def _in_frame(view: Subgraph, entries: list[Tensor]) -> list[str]:
    """List the nodes from a frame's Enter nodes up to its own Exits."""
    depths = dict.fromkeys(entries, 1)

    def onward(tensor: Tensor) -> Iterator[Tensor]:
        for user in view.users[tensor]:
            if depths.setdefault(user, depths[tensor] + (view.op(user) in ENTER_OPS) - (view.op(user) in EXIT_OPS)):
                yield user

    return [tensor.node for tensor in closure(entries, onward)]


def _scope(name: str) -> str:
    return name.rpartition("/")[0] or name
