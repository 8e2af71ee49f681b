"""A TFLite operator as a translator sees it."""

import math
from typing import Any

from tf2ir.frontend.tflite.file.model import LiteTensor, Operator
from tf2ir.frontend.tflite.file.weights import dtype_of
from tf2ir.frontend.tflite.translators.quantization import Grid, dequantize, grid_of, inexact
from tf2ir.ir import Builder, ConversionError, Node
from tf2ir.ir.tensor_type import DType

LIMITS = {"NONE": (-math.inf, math.inf), "RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
"""Of each fused activation."""

_BOUNDED = {"LOGISTIC", "TANH", "SOFTMAX", "L2_NORMALIZATION", "RESIZE_BILINEAR", "AVERAGE_POOL_2D", "MAX_POOL_2D"}


class LiteNode:
    """Its `op`, its options as `node[name]`, and the grids of its tensors, of which there are none if `in_floats`.

    A translator puts the next value of an input that is state into `updates`.
    """

    def __init__(self, operator: Operator, in_floats: bool) -> None:
        self.operator, self.op, self.in_floats = operator, operator.op, in_floats
        self.updates: dict[int, Node] = {}

    def __getitem__(self, option: str) -> Any:
        return self.operator.options[option]

    def dtype(self, output: int = 0) -> DType:
        """What the file declares for an output."""
        if output >= len(self.operator.outputs):
            raise ConversionError(f"it lacks output {output}")
        return dtype_of(self.operator.outputs[output])

    def tensor(self, index: int) -> LiteTensor | None:
        return self.operator.inputs[index] if index < len(self.operator.inputs) else None

    def grid(self, index: int = 0) -> Grid | None:
        tensor = self.tensor(index)
        return None if self.in_floats or tensor is None else grid_of(tensor)

    def needed_grid(self, index: int = 0) -> Grid:
        if (grid := self.grid(index)) is None:
            raise ConversionError(f"its input {index} must be quantised, as its other tensors are")
        return grid

    @property
    def is_quantized(self) -> bool:
        return not self.in_floats and any(map(grid_of, self.operator.outputs[:1]))

    @property
    def result(self) -> Grid:
        """The first output's grid, narrowed by the fused activation."""
        if not self.operator.outputs or (grid := grid_of(self.operator.outputs[0])) is None:
            raise ConversionError("its output must be quantised, as its input is")
        return grid if self.limits == LIMITS["NONE"] else grid.between(*self.limits)

    @property
    def limits(self) -> tuple[float, float]:
        activation = self.operator.options.get("activation", "NONE")
        if activation not in LIMITS:
            raise ConversionError(f"LiteRT's kernels disagree on the fused activation {activation}; export it unfused")
        return LIMITS[activation]

    def activated(self, b: Builder, x: Node) -> Node:
        """A result that is not quantised, through the fused activation."""
        return limited(b, x, *self.narrowed(self.limits))

    def narrowed(self, limits: tuple[float, float]) -> tuple[float, float]:
        """In floats, a quantised result still saturates: old files leave their ReLU6 to that."""
        grid = grid_of(self.operator.outputs[0]) if self.in_floats and self.operator.outputs else None
        if grid is None or grid.scales.size > 1 or self.op in _BOUNDED:
            return limits
        low, high = ((level - grid.zero_point) * grid.scale for level in (grid.low, grid.high))
        return max(low, limits[0]), min(high, limits[1])

    def real(self, b: Builder, index: int, x: Node) -> Node:
        """An input as floats, whether it is quantised or not."""
        tensor = self.tensor(index)
        grid = grid_of(tensor, any_width=True) if tensor and x.dtype.kind in "iu" else None
        if grid and x.constant is not None and self.op != "DEQUANTIZE":
            return b.constant(grid.real(x.constant))
        return dequantize(b, x, grid) if grid else x

    def without_nan(self, b: Builder, x: Node, lowest: bool) -> Node:
        """The first input, with an infinity for each NaN, which never wins in LiteRT's searches for an extreme."""
        if x.dtype.kind != "f" or grid_of(self.operator.sources[0]):
            return x
        return b.elementwise("select", b.elementwise("equal", x, x), x, -math.inf if lowest else math.inf)

    def require_dtype(self, x: Node, *dtypes: str) -> None:
        if x.dtype.name not in dtypes:
            raise inexact(f"{self.op} of {x.dtype}")


def limited(b: Builder, x: Node, low: float, high: float) -> Node:
    if high < math.inf:
        return b.elementwise("clip", x, max(low, 0) if x.dtype.kind == "u" else low, high)
    return b.elementwise("relu", x) if low == 0 else x
