"""A builder that turns each IR op into ONNX ops as it is applied."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tf2ir.export.onnx_format.dtypes import working_dtype
from tf2ir.export.onnx_format.records import Attribute
from tf2ir.export.size_formulas import SizeFormulas
from tf2ir.ir import ConversionError, Dim, Node, TensorType, ops
from tf2ir.ir.dims import at_least
from tf2ir.ir.guards import Guards
from tf2ir.ir.tensor_type import Array, Shape, static_shape
from tf2ir.passes.decompose import Lowering
from tf2ir.runtime.plain.constants import SMALL_CONSTANT_CELLS, folded_value

Rule: TypeAlias = Callable[..., Node | None]
"""`rule(lowering, op, result type, *operands)` gives the node that holds the op's result, or None if ONNX lacks it."""

VIEWS = (ops.Reshape, ops.Transpose, ops.Slice)

_FIRST_OPSETS = {"HardSwish": 14, "LayerNormalization": 17, "Gelu": 20}
_OUTPUT_CHANNELS = {("Conv", 1, 0), ("Gemm", 1, 0), ("ConvTranspose", 1, 1)}
_SHARED_CELLS = 16


@dataclass(frozen=True, eq=False)
class _Typed(ops.Op):
    type: TensorType
    axis_rule = ops.AxisRule.FIXED
    arity = None

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        return self.type


@dataclass(frozen=True, eq=False)
class Native(_Typed):
    """An ONNX op. `absent` lists the places of the optional inputs that it goes without."""

    op_type: str
    attributes: Mapping[str, Attribute]
    absent: tuple[int, ...]
    mnemonic = "onnx"


@dataclass(frozen=True, eq=False)
class Regrouped(_Typed):
    """A constant whose `value` is reshaped only as it is written, since reshaping a view would copy it."""

    value: Array
    mnemonic = "constant"


def op_type_of(node: Node) -> str | None:
    return node.op.op_type if isinstance(node.op, Native) else None


def _invites_wrong_fusion(operand: Node, reader: str, place: int) -> bool:
    """Whether ONNX Runtime would merge an operand's op with its reader, and change the result or fail."""
    if not isinstance(operand.op, Native) or reader == "Max":
        return False
    if operand.op.op_type == "Div":  # (1 / x) * y becomes y / x, for integers too
        dividend = operand.operands[0].constant
        return reader == "Mul" and operand.dtype.kind != "f" and dividend is not None and bool(np.all(dividend == 1))
    if operand.op.op_type == "DequantizeLinear" and "axis" in operand.op.attributes:
        # Its integer kernels take a grid for each channel only on the output channels of weights.
        return (reader, place, operand.op.attributes["axis"]) not in _OUTPUT_CHANNELS
    if reader in ("MaxPool", "AveragePool"):  # a Pad of zeros becomes pads that never win and are not counted
        while op_type_of(operand) in ("Cast", "Transpose"):
            operand = operand.operands[0]
        op = operand.op
        return isinstance(op, Native) and op.op_type == "Pad" and len(operand.operands) == 2 and not op.attributes
    return False


class OnnxLowering(Lowering):
    """Its nodes are inputs, constants and `Native` ops. A rule may apply other IR ops, which are lowered in turn."""

    target = "ONNX"

    def __init__(self, rules: Mapping[type[ops.Op], Rule], opset: int, qdq: bool) -> None:
        super().__init__()
        self.opset, self.qdq = opset, qdq
        self.is_exact = False
        """Whether the functions that ONNX Runtime approximates are to be avoided."""
        self.places: dict[Dim, list[tuple[Node, int]]] = {}
        """Each input and axis that has an unknown size."""
        self.formulas: SizeFormulas[Node] | None = None
        self.quantized_weights: dict[Node, tuple[ops.FakeQuantize, Sequence[Array]]] = {}
        self.behind_transpose: set[Node] = set()
        """The values to which ONNX Runtime's optimizer might push a Transpose."""
        self.least_sizes: list[tuple[Dim, int]] = []
        """Sizes with the least value at which the written ops are right."""
        self._rules = rules
        self._shared: dict[object, Node] = {}

    def natively(self, node: Node) -> Node | None:
        op, operands = node.op, node.operands
        if isinstance(op, ops.Input):
            return self._add_input(node)
        if isinstance(op, ops.Constant):
            return self._add_constant(node, op.value)
        if 0 in node.shape:
            return self.full(node.type, 0)
        if isinstance(op, VIEWS) and operands[0] in self.quantized_weights:
            return self._move_quantized(op, operands[0])
        if self._folds(op, node.type) and (value := folded_value(op, operands)) is not None:
            return self.constant(value)
        rule = self._rules.get(type(op))
        return rule and rule(self, op, node.type, *operands)

    def _folds(self, op: ops.Op, result: TensorType) -> bool:
        if isinstance(op, ops.FakeQuantize):
            return not self.qdq
        return isinstance(op, VIEWS) or (
            result.is_static and math.prod(static_shape(result.shape)) <= SMALL_CONSTANT_CELLS
        )

    def _move_quantized(self, op: ops.Op, weights: Node) -> Node:
        """Move weights before they are quantized, so that DequantizeLinear stands right before its reader."""
        quantize, arrays = self.quantized_weights[weights]
        shape = static_shape(weights.shape)
        return self.apply(quantize, *(self.apply(op, self.constant(np.broadcast_to(x, shape))) for x in arrays))

    def _add_input(self, x: Node) -> Node:
        for axis, size in enumerate(x.shape):
            if not isinstance(size, int):
                self.places.setdefault(size, []).append((x, axis))
        return self.kept(x)

    def _add_constant(self, node: Node, value: Array) -> Node:
        if value.size > _SHARED_CELLS:
            return self.kept(node)
        return self.shared((value.dtype, value.shape, value.tobytes()), lambda: self.kept(node))

    def _add(self, op: _Typed, *operands: Node) -> Node:
        return self.kept(Node(op, operands, op.type, self.origin))

    def shared(self, key: object, make: Callable[[], Node]) -> Node:
        """The node that `make` gives, which is called once for each key."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def require_size(self, size: Dim, least: int) -> None:
        """Make the file fail at run time where `size` is below `least`."""
        if not any(at_least(size - least, other - bound) for other, bound in [(0, 0), *self.least_sizes]):
            stronger = [
                (other, bound) for other, bound in self.least_sizes if not at_least(other - bound, size - least)
            ]
            self.least_sizes = [*stronger, (size, least)]

    def runs(self, op_type: str, dtype: np.dtype[Any]) -> bool:
        """Whether the opset has the op, and ONNX Runtime can run it exactly on this dtype."""
        return self.opset >= _FIRST_OPSETS.get(op_type, 0) and working_dtype(op_type, dtype) is not None

    def native(self, op_type: str, result: TensorType, *inputs: Node | None, **attributes: Attribute) -> Node:
        """One ONNX op, between casts where it must work in a wider dtype than its data's."""
        operands = [
            self.fenced(node) if _invites_wrong_fusion(node, op_type, place) else node
            for place, node in enumerate(inputs)
            if node is not None
        ]
        dtype = operands[-1 if op_type == "Where" else 0].dtype
        wide = working_dtype(op_type, dtype)
        if wide is None:
            raise ConversionError(f"ONNX Runtime cannot run {op_type} on {dtype}; cast the model's tensors to float32")
        operands = [self.cast(node, wide) if node.dtype == dtype else node for node in operands]
        keeps_dtype = result.dtype == dtype and op_type not in ("ArgMax", "ArgMin")
        absent = tuple(place for place, node in enumerate(inputs) if node is None)
        op = Native(TensorType(wide, result.shape) if keeps_dtype else result, op_type, attributes, absent)
        node = self._add(op, *operands)
        if op_type == "Transpose" or ("Conv" not in op_type and not self.behind_transpose.isdisjoint(operands)):
            self.behind_transpose.add(node)
        return self.cast(node, result.dtype)

    def fenced(self, x: Node) -> Node:
        """`x` behind a Max of one operand, which ONNX Runtime's optimizer neither drops nor fuses across."""
        return self.native("Max", x.type, x)

    def regrouped(self, x: Node, shape: Shape) -> Node:
        """As `reshape`, but it never copies a constant. Only a native op may read the result."""
        if x.constant is None or x in self.quantized_weights:
            return self.reshape(x, shape)
        return self._add(Regrouped(TensorType(x.dtype, shape), x.constant))

    def full(self, result: TensorType, value: npt.ArrayLike) -> Node:
        """A tensor of one value."""
        if result.is_static and 0 in result.shape:
            return self.constant(np.empty(static_shape(result.shape), result.dtype))
        return self.native("Expand", result, self.constant(value, result.dtype), self.dims(result.shape))
