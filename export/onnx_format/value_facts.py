"""What can be told of a value in the file before it runs: its sign, and what ONNX Runtime's optimizer may do to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tf2ir.export.onnx_format.natives import Native, op_type_of
from tf2ir.ir import Node, ops
from tf2ir.ir.tensor_type import Array

_OUTPUT_CHANNELS = {("Conv", 1, 0), ("Gemm", 1, 0), ("ConvTranspose", 1, 1)}

_STOP_A_TRANSPOSE = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Shape")

_NEVER_NEGATIVE = {"Shape", "Range", "NonZero", "NonMaxSuppression", "ArgMax", "ArgMin", "Relu"}
_SIGN_FROM = {
    **dict.fromkeys(("Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand"), slice(1)),
    **dict.fromkeys(("Slice", "Gather", "Floor", "Ceil", "Round", "CumSum", "ReduceMax", "ReduceMin"), slice(1)),
    **dict.fromkeys(("Add", "Mul", "Div", "Min", "Concat"), slice(None)),
    **dict.fromkeys(("Where", "Clip"), slice(1, None)),
    "Pad": slice(None, None, 2),
}
"""The operands that must not be negative, for the result not to be."""


@dataclass
class ValueFacts:
    """One for a whole model, its subgraphs included."""

    non_negative: set[Node] = field(default_factory=set)
    """Values without a negative element."""
    behind_transpose: dict[Node, bool] = field(default_factory=dict)
    """The values to which ONNX Runtime's optimizer might push a Transpose, and whether it is NHWC to NCHW."""
    quantized_weights: dict[Node, tuple[ops.Op, Sequence[Array]]] = field(default_factory=dict)
    unsigned: dict[Node, Node] = field(default_factory=dict)
    """For an int8 value, the uint8 one that is 128 more."""

    def note(self, node: Node, op: Native) -> None:
        op_type, operands = op.op_type, node.operands
        pushed = [self.behind_transpose[x] for x in operands if x in self.behind_transpose]
        if op_type == "Transpose":
            self.behind_transpose[node] = not pushed and op.attributes["perm"] == (0, 3, 1, 2)
        elif pushed and op_type not in _STOP_A_TRANSPOSE:
            self.behind_transpose[node] = all(pushed)
        if op_type in _SIGN_FROM:
            could_wrap = op_type == "Cast" and node.dtype.itemsize < 4
            is_non_negative = not could_wrap and self.are_non_negative(*operands[_SIGN_FROM[op_type]])
        elif op_type == "Max":
            is_non_negative = any(map(self.are_non_negative, operands))
        elif op_type == "Mod":
            is_non_negative = not op.attributes and self.are_non_negative(operands[1])
        else:
            is_non_negative = op_type in _NEVER_NEGATIVE
        if is_non_negative:
            self.non_negative.add(node)

    def are_non_negative(self, *values: Node) -> bool:
        unknown = [x.constant for x in values if x not in self.non_negative and x.dtype.kind in "if"]
        return all(x is not None for x in unknown) and all(x is not None and x.min(initial=0) >= 0 for x in unknown)


def invites_wrong_fusion(reader: str, inputs: Sequence[Node | None], place: int) -> bool:
    """Whether ONNX Runtime would merge an operand's op with its reader, and change the result or fail."""
    operand = inputs[place]
    if operand is None or not isinstance(operand.op, Native) or reader == "Max":
        return False
    weights = inputs[1] if place == 0 and reader in ("Conv", "ConvTranspose", "Gemm") else None
    if weights is not None and op_type_of(weights) != "DequantizeLinear" and _is_dequantized(operand):
        return True  # in QDQ form, it rounds float weights to 8 bits
    if operand.op.op_type == "Div":  # (1 / x) * y becomes y / x, for integers too
        dividend = operand.operands[0].constant
        return reader == "Mul" and operand.dtype.kind != "f" and dividend is not None and bool(np.all(dividend == 1))
    if operand.op.op_type == "DequantizeLinear" and "axis" in operand.op.attributes:
        # Its integer kernels take a scale for each channel only on the output channels of weights, and on a bias.
        is_bias = place == 2 and operand.operands[0].dtype == np.int32
        return not is_bias and (reader, place, operand.op.attributes["axis"]) not in _OUTPUT_CHANNELS
    if reader in ("MaxPool", "AveragePool"):  # a Pad of zeros becomes pads that never win and are not counted
        while op_type_of(operand) in ("Cast", "Transpose"):
            operand = operand.operands[0]
        op = operand.op
        return isinstance(op, Native) and op.op_type == "Pad" and len(operand.operands) == 2 and not op.attributes
    return False


def _is_dequantized(x: Node) -> bool:
    while op_type_of(x) in ("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "MaxPool"):
        x = x.operands[0]
    return op_type_of(x) == "DequantizeLinear"
