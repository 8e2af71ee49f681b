"""A TensorFlow node's attributes, as short text."""

from typing import Any

from tf2ir.frontend.tf_graph.sources.model import NodeDef
from tf2ir.frontend.tf_graph.sources.tensors import dtype_name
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
