"""The table of translators."""

import inspect
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.tflite.translators.node import LIMITS, LiteNode
from tf2ir.frontend.tflite.translators.quantization import inexact, qparams_of
from tf2ir.ir import Node
from tf2ir.ir.ops.base import require

Outputs: TypeAlias = Node | Sequence[Node]
F = TypeVar("F", bound=Callable[..., Outputs])

Integers: TypeAlias = Literal["refused", "moved", "handled"]
"""What an op does with quantized tensors: it has no rule for them, treats them as mere integers, or has its own."""

_ALWAYS_SCALED = {
    "MUL": ("int8", "uint8"),
    **dict.fromkeys(["DIV", "MEAN", "SUM", *LIMITS, "RELU_0_TO_1"], ("int8", "uint8", "int16")),
}
"""LiteRT's kernels take these dtypes to be quantized, and divide by their scale even where it is 0."""


class LiteTranslator(NamedTuple):
    function: Callable[..., Outputs]
    integers: Integers

    def __call__(self, b: FoldingBuilder, node: LiteNode, inputs: Sequence[Node | None]) -> list[Node]:
        code, operator = self.function.__code__, node.operator
        most = code.co_argcount - 2
        least, is_open = most - len(self.function.__defaults__ or ()), bool(code.co_flags & inspect.CO_VARARGS)
        require(is_open or len(inputs) <= most, f"it takes at most {most} inputs, not {len(inputs)}")
        needed = inputs[:least] if self.function.__defaults__ else inputs
        require(len(needed) >= least and None not in needed, "it lacks an input")
        require(not operator.has_unknown_options, "it has options that this release does not know")
        tensors = (*operator.sources, *operator.outputs)
        if self.integers == "refused" and not node.in_floats and any(map(qparams_of, tensors)):
            raise inexact(f"{node.op} of quantized tensors")
        needs_scale = node.op in _ALWAYS_SCALED and node.dtype().name in _ALWAYS_SCALED[node.op]
        if needs_scale and not (node.in_floats or node.is_quantized):
            raise inexact(f"{node.op} of {node.dtype()} without a scale")
        result = self.function(b, node, *inputs)
        if not isinstance(result, Node):
            return list(result)
        is_limited = self.integers == "moved" or "activation" in operator.options or node.op in LIMITS
        return [result if is_limited or result.dtype.kind != "f" else node.activated(b, result)]


TRANSLATORS: dict[str, LiteTranslator] = {}


def translates(*ops: str, integers: Integers = "refused") -> Callable[[F], F]:
    """Enter `fn(builder, node, *inputs)` in the table. Inputs from its first default on may be left out."""

    def enter(function: F) -> F:
        TRANSLATORS.update(dict.fromkeys(ops, LiteTranslator(function, integers)))
        return function

    return enter
