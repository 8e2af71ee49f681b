"""What Keras leaves to one of TensorFlow's ops is built by that op's translator.

TensorFlow is not imported. Most models need no such op, so the translators are imported only on use.
"""

from collections.abc import Sequence
from typing import Any

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.ir import ConversionError, Node

PASSING_OPS = ("Identity", "Snapshot", "StopGradient")


def tensorflow_op(b: FoldingBuilder, op: str, *inputs: Node, **attributes: Any) -> Node:
    """The op's first result."""
    from tf2ir.frontend.tf_graph.single_op import make_node, translate_node

    listed = {key: list(value) if isinstance(value, tuple) else value for key, value in attributes.items()}
    result: Node = translate_node(b, make_node(op, op, listed), inputs)[0]
    return result


def from_node_def(b: FoldingBuilder, node_def: dict[str, Any], inputs: Sequence[Node]) -> Sequence[Node]:
    """The results of a NodeDef in JSON."""
    from google.protobuf import json_format

    from tf2ir.frontend.tf_graph.single_op import parse_node, translate_node
    from tf2ir.wire.tensorflow_schema import message_class

    if node_def["op"] in PASSING_OPS:
        return inputs[:1]
    try:
        node = json_format.ParseDict(node_def, message_class("NodeDef")(), ignore_unknown_fields=True)
    except json_format.Error as error:
        raise ConversionError(f"its NodeDef is damaged: {str(error)[:200]}") from None
    return translate_node(b, parse_node(node.name, node.op, node.SerializeToString()), inputs)
