"""Translates one TensorFlow op for the reader of another format, which needs nothing else from this package."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf.message import DecodeError

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.tf_graph.evaluation.list_ops import is_operand, translate_list_op
from tf2ir.frontend.tf_graph.sources.structure import LIST_OPS
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.registry import find_translator, translate
from tf2ir.ir import ConversionError, Node
from tf2ir.ir.ops.base import require
from tf2ir.wire.tensorflow_schema import Proto, message_class

_FIELDS = {bool: "b", int: "i", float: "f", bytes: "s"}


def has_translator(op: str, lists_too: bool) -> bool:
    return find_translator(op) is not None or (lists_too and op in LIST_OPS)


def parse_node(name: str, op: str, node_def: object) -> TensorFlowNode:
    """Take the attributes from the bytes of a NodeDef."""
    try:
        return TensorFlowNode(name, op, message_class("NodeDef").FromString(node_def).attr)
    except (DecodeError, TypeError):
        raise ConversionError("its options are damaged: they hold no NodeDef") from None


def make_node(name: str, op: str, attributes: Mapping[str, Any]) -> TensorFlowNode:
    """Take the attributes from Python values. One that has no such form stays empty, and fails when it is read."""
    return TensorFlowNode(name, op, {key: _attribute(value) for key, value in attributes.items()})


def translate_node(b: FoldingBuilder, node: TensorFlowNode, inputs: Sequence[Any]) -> Sequence[Any]:
    """The inputs and the results are nodes or tensor lists."""
    if node.op in LIST_OPS:
        return translate_list_op(b, node, [x for index, x in enumerate(inputs) if is_operand(node.op, index)])
    require(all(isinstance(x, Node) for x in inputs), "it takes tensors, not lists")
    return translate(b, node, inputs)


def _attribute(value: Any) -> Proto:
    attribute, value = message_class("AttrValue")(), value.encode() if isinstance(value, str) else value
    items = value if isinstance(value, list) else [value]
    kinds = {type(item) for item in items if not isinstance(item, int) or abs(item) < 2**63}
    field = _FIELDS.get(kinds.pop()) if len(kinds) == 1 else None
    if field and isinstance(value, list):
        getattr(attribute.list, field).extend(value)
    elif field:
        setattr(attribute, field, value)
    return attribute
