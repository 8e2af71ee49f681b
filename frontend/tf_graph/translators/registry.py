"""Finds and calls the translator of a TensorFlow op."""

from collections.abc import Callable, Sequence
from functools import partial

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.tf_graph.translators import Translator, whole_table
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import BUILT_IN, TAKE_COMPLEX
from tf2ir.ir import ConversionError, Node
from tf2ir.ir.errors import UsageError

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


def find_translator(op: str) -> Translator | None:
    return _REGISTERED.get(op) or BUILT_IN.get(op) or whole_table().get(op)


def translate(builder: FoldingBuilder, node: TensorFlowNode, inputs: Sequence[Node]) -> tuple[Node, ...]:
    """The node's outputs. Errors leave it to the caller to name the node."""
    translator = find_translator(node.op)
    if translator is None:
        raise ConversionError(f"the op {node.op} has no translator; add one with tf2ir.register_op")
    if node.is_complex and node.op not in TAKE_COMPLEX and node.op not in _REGISTERED:
        from tf2ir.frontend.tf_graph.translators.complex_numbers import translate_complex

        translator = translate_complex
    elif node.bfloat16_attributes and node.op not in _REGISTERED:
        from tf2ir.frontend.tf_graph.translators.bfloat16_ops import translate_bfloat16

        translator = partial(translate_bfloat16, translator)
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
