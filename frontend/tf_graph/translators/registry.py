"""Finds and calls the translator of a TensorFlow op."""

from collections.abc import Callable, Sequence
from typing import cast

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.tf_graph.translators import built_in_translators
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import BUILT_IN
from tf2ir.frontend.translator_table import Outputs
from tf2ir.ir import ConversionError, Node
from tf2ir.ir.errors import UsageError

Translator = Callable[[FoldingBuilder, TensorFlowNode, Sequence[Node]], Outputs]
_REGISTERED: dict[str, Translator] = {}


def register_op(op: str) -> Callable[[Translator], Translator]:
    """Decorate `fn(builder, node, inputs)`, which builds the TensorFlow op named `op` from IR ops.

    It returns the op's value, or a tuple with one for each output. It takes the place of any earlier translator.
    """
    if not isinstance(op, str):
        raise UsageError('register_op takes the name of an op: write @register_op("MyOp")')

    def register(translator: Translator) -> Translator:
        _REGISTERED[op] = translator
        return translator

    return register


def is_registered(op: str) -> bool:
    return op in _REGISTERED


def find_translator(op: str) -> Translator | None:
    return _REGISTERED.get(op) or cast("Translator | None", BUILT_IN.get(op) or built_in_translators().get(op))


def _for_borrowed_dtype(node: TensorFlowNode) -> Translator | None:
    from tf2ir.frontend.tf_graph.translators.bfloat16_ops import translate_bfloat16
    from tf2ir.frontend.tf_graph.translators.complex_numbers import translate_complex

    if node.is_complex and not BUILT_IN[node.op].traits["complex_too"]:
        return translate_complex
    return translate_bfloat16 if node.bfloat16_attributes else None


def translate(builder: FoldingBuilder, node: TensorFlowNode, inputs: Sequence[Node]) -> tuple[Node, ...]:
    """The node's outputs. Errors leave it to the caller to name the node."""
    translator = find_translator(node.op)
    if translator is None:
        raise ConversionError(f"the op {node.op} has no translator; add one with tf2ir.register_op")
    if node.op not in _REGISTERED and node.has_borrowed_dtype:
        translator = _for_borrowed_dtype(node) or translator
    result = translator(builder, node, inputs)
    outputs = tuple(result) if isinstance(result, (tuple, list)) else (result,)
    if not isinstance(result, Node) and not all(isinstance(output, Node) for output in outputs):
        raise ConversionError(f"its translator must return a value of the builder or a tuple of them, not {result!r}")
    if unread := node.unread():
        raise ConversionError(
            f"the translator of {node.op} does not read the attribute {', '.join(map(repr, unread))}, which may change "
            "the result; register one with tf2ir.register_op that reads it, or passes it to node.ignore"
        )
    return outputs
