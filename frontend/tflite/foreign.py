"""Ops for TensorFlow's translators: Flex ops, which carry their NodeDef, and what `register_op` was given."""

from collections.abc import Sequence
from typing import Any

from google.protobuf.message import DecodeError

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.fft import as_complex
from tf2ir.frontend.tf_graph.evaluation.list_ops import is_operand, translate_list_op
from tf2ir.frontend.tf_graph.sources.structure import LIST_OPS
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.registry import find_translator, translate
from tf2ir.frontend.tflite.file.model import Operator
from tf2ir.frontend.tflite.translators.custom_options import flex_value
from tf2ir.ir import ConversionError, Node
from tf2ir.ir.ops.base import require
from tf2ir.wire.tensorflow_schema import Proto, message_class

_FLEX = "Flex"
_FIELDS = {bool: "b", int: "i", float: "f", bytes: "s"}


def has_translator(operator: Operator) -> bool:
    op = operator.op.removeprefix(_FLEX)
    return find_translator(op) is not None or (op != operator.op and op in LIST_OPS)


def translate_foreign(b: FoldingBuilder, operator: Operator, inputs: Sequence[Any]) -> Sequence[Any]:
    node = _tensorflow_node(operator)
    require(not any(isinstance(x, str) for x in inputs), "it cannot take a variable's handle")
    if node.op in LIST_OPS:
        return translate_list_op(b, node, [x for place, x in enumerate(inputs) if is_operand(node.op, place)])
    require(all(isinstance(x, Node) for x in inputs), "it takes tensors, not lists")
    for tensor, x in zip(operator.sources, inputs, strict=True):
        if tensor.dtype.startswith("complex"):
            as_complex(b, x)
    return translate(b, node, inputs)


def _tensorflow_node(operator: Operator) -> TensorFlowNode:
    op = operator.op.removeprefix(_FLEX)
    options: Any = flex_value(operator) if operator.custom_options else operator.options
    if op != operator.op:
        try:
            return TensorFlowNode(operator.name, op, message_class("NodeDef").FromString(options[1]).attr)
        except (DecodeError, LookupError, TypeError):
            raise ConversionError("its options are damaged: they hold no NodeDef") from None
    if not isinstance(options, dict):
        options = {"options": operator.custom_options}
    node = TensorFlowNode(operator.name, op, {name: _attribute(value) for name, value in options.items()})
    node.ignore("T", "options")  # the converter writes the operands' dtype as a number
    return node


def _attribute(value: Any) -> Proto:
    """One that has no such form stays empty, and fails when it is read."""
    attribute, value = message_class("AttrValue")(), value.encode() if isinstance(value, str) else value
    items = value if isinstance(value, list) else [value]
    kinds = {type(item) for item in items if not isinstance(item, int) or abs(item) < 2**63}
    field = _FIELDS.get(kinds.pop()) if len(kinds) == 1 else None
    if field and isinstance(value, list):
        getattr(attribute.list, field).extend(value)
    elif field:
        setattr(attribute, field, value)
    return attribute
