"""What `inspect` shows of a node: its attributes as short text, and the loop or branch that it lies in."""

from collections.abc import Iterator
from typing import Any

from tf2ir.frontend.tf_graph.evaluation.evaluator import Evaluator
from tf2ir.frontend.tf_graph.evaluation.subgraph import Subgraph
from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import ENTER_OPS, EXIT_OPS, WHILE_OPS
from tf2ir.frontend.tf_graph.sources.tensors import dtype_name
from tf2ir.ir.reachability import closure
from tf2ir.wire.tensorflow_schema import Proto

_MOST_CHARACTERS = 200
_WITHOUT_EFFECT = ("use_cudnn_on_gpu", "config", "config_proto", "executor_type")


def show_attributes(node: NodeDef) -> dict[str, str]:
    """Show the attributes that the file states, without TensorFlow's private ones and empty lists."""
    names = [name for name in sorted(node.attr) if not name.startswith("_") and name not in _WITHOUT_EFFECT]
    return {name: text[:_MOST_CHARACTERS] for name in names if (text := _show(node.attr[name])) != "[]"}


def _show(attribute: Proto) -> str:
    kind = attribute.WhichOneof("value")
    if kind != "list":
        return _show_item(kind, getattr(attribute, kind)) if kind else "[]"
    items = [(field.name, item) for field, items in attribute.list.ListFields() for item in items[:_MOST_CHARACTERS]]
    return f"[{', '.join(_show_item(*item) for item in items)}]"


def _show_item(kind: str, value: Any) -> str:
    match kind:
        case "s":
            return str(value.decode(errors="replace"))
        case "f":
            return f"{value:.7g}"
        case "type":
            return dtype_name(value)
        case "shape":
            return "unknown" if value.unknown_rank else str([dim.size for dim in value.dim])
        case "tensor":
            return f"{dtype_name(value.dtype)} {_show_item('shape', value.tensor_shape)}"
        case "func":
            return str(value.name)
    return str(value)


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
