"""Ops that tell batch, channel and spatial axes apart, by a layout such as NCHW."""

from collections.abc import Sequence

from tf2ir.ir.dims import Dim, at_least
from tf2ir.ir.errors import InvalidGraphError
from tf2ir.ir.frozen import frozen
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.base import AxisMap, AxisRule, Op, common_dtype, inverse, permute, require, require_choice
from tf2ir.ir.tensor_type import DType, Shape, TensorType, static_shape
from tf2ir.ir.window import Window, layout_axes, reorder


def in_standard_order(shape: Shape, layout: str, leading: str = "NC") -> Shape:
    """A shape as batch, channels, spatial sizes; or, with `leading` "OI", a kernel's."""
    if len(shape) != len(layout):
        raise InvalidGraphError(f"the shape {list(shape)} does not fit the layout {layout}")
    return permute(shape, layout_axes(layout, leading))


def _in_layout(layout: str, *shape: Dim) -> Shape:
    require(len(shape) == len(layout), f"the layout {layout} must have {len(shape)} axes")
    return permute(shape, inverse(layout_axes(layout)))


def _split(dim: Dim, parts: int, guards: Guards, what: str) -> Dim:
    if parts == 1:
        return dim
    require(not isinstance(dim, int) or dim % parts == 0, f"{what}, {dim}, must be a multiple of {parts}")
    guards.equal(dim % parts, 0, f"{what} must be a multiple of {parts}")
    return dim // parts


def _image_map(layout: str, result_layout: str, kept: str) -> AxisMap:
    mixed = frozenset(axis for axis, letter in enumerate(layout) if letter not in kept)
    return AxisMap(reorder(result_layout, layout), mixed)


class _ImageOp(Op):
    """An op on one image, whose result has the same layout."""

    layout: str
    axis_rule = AxisRule.SPATIAL
    _kept_axes = "NC"

    def axis_maps(self, operands: Sequence[TensorType]) -> tuple[AxisMap, ...]:
        return (_image_map(self.layout, self.layout, self._kept_axes),)


@frozen
class Conv(Op):
    """The general correlation of data with a kernel. Depthwise is `groups`; transposed is input dilation.

    The kernel's I axis holds the channels of one group, and each group owns a block of its O axis. `batch_groups`
    splits the batch instead. `dtype` is the result's, in which integers are summed; None means the operands'.
    """

    window: Window
    layout: str
    kernel_layout: str
    result_layout: str
    groups: int = 1
    batch_groups: int = 1
    dtype: DType | None = None
    mnemonic = "conv"
    axis_rule = AxisRule.SPATIAL
    arity = 2

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        data, kernel = operands
        static_shape(kernel.shape, "each size of the kernel")
        dtype = common_dtype(operands, "fiu")
        if self.dtype is not None:
            widens = self.dtype.itemsize >= dtype.itemsize and self.dtype.kind in ("f" if dtype.kind == "f" else "fiu")
            require(widens, f"the result dtype {self.dtype} must not be narrower than the operands' {dtype}")
            dtype = self.dtype
        return TensorType(dtype, self.result_shape(data.shape, kernel.shape, guards))

    def axis_maps(self, operands: Sequence[TensorType]) -> tuple[AxisMap, ...]:
        data = _image_map(self.layout, self.result_layout, "N" if self.batch_groups == 1 else "")
        targets = tuple(self.result_layout.index("C") if letter == "O" else None for letter in self.kernel_layout)
        return data, AxisMap(targets, frozenset(range(len(targets))))

    def result_shape(self, data: Shape, kernel: Shape, guards: Guards) -> Shape:
        batch, channels, *lengths = in_standard_order(data, self.layout)
        outputs, inputs, *taps = in_standard_order(kernel, self.kernel_layout, "OI")
        if len(taps) != len(lengths):
            raise InvalidGraphError(f"the data {list(data)} and the kernel {list(kernel)} must have one rank")
        if 0 in taps:
            raise InvalidGraphError(f"the kernel {list(kernel)} must have at least one tap on each spatial axis")
        if min(self.groups, self.batch_groups) != 1:
            counts = f"groups={self.groups} and batch_groups={self.batch_groups}"
            raise InvalidGraphError(f"{counts} must be positive, and one of them 1")
        guards.equal(channels, inputs * self.groups, f"the data's channels and {self.groups} x the kernel's {inputs}")
        _split(outputs, self.groups * self.batch_groups, guards, "the kernel's output channel count")
        batch = _split(batch, self.batch_groups, guards, "the batch")
        return _in_layout(self.result_layout, batch, outputs, *self.window.result_lengths(lengths, taps))


@frozen
class Pool(_ImageOp):
    """The `max` or `mean` of each window of `size`. Padding never wins, and is not counted."""

    kind: str
    size: tuple[int, ...]
    window: Window
    layout: str
    mnemonic = "pool"

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require_choice(self.kind, ("max", "mean"), "kind")
        batch, channels, *lengths = in_standard_order(operands[0].shape, self.layout)
        fits = len(self.size) == len(lengths) and min(self.size, default=0) >= 1
        require(fits, f"the size {list(self.size)} must be positive on each of {len(lengths)} axes")
        counts = self.window.result_lengths(lengths, self.size)
        require({*self.window.dilations, *self.window.input_dilations} == {1}, "a pool has no dilation")
        for size, pair in zip(self.size, self.window.pads, strict=True):
            misfit = any(at_least(-1, pad) or at_least(pad, size) for pad in pair)
            require(not misfit, f"the pads {list(pair)} must be from 0 to {size - 1}, less than the window")
        dtype = common_dtype(operands, "f" if self.kind == "mean" else "fiu")
        return TensorType(dtype, _in_layout(self.layout, batch, channels, *counts))


@frozen
class Resize(_ImageOp):
    """Resamples the spatial axes to `sizes` as TensorFlow does, with its float32 coordinates.

    `method` is nearest, linear or cubic; `coordinates` is asymmetric, align_corners or half_pixel.
    """

    method: str
    coordinates: str
    sizes: tuple[Dim, ...]
    layout: str
    mnemonic = "resize"

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require_choice(self.method, ("nearest", "linear", "cubic"), "method")
        require_choice(self.coordinates, ("asymmetric", "align_corners", "half_pixel"), "coordinate mode")
        batch, channels, *lengths = in_standard_order(operands[0].shape, self.layout)
        require(len(lengths) == 2, f"it takes two spatial axes, not {len(lengths)}")
        require(0 not in (*lengths, *self.sizes), f"it cannot resize {lengths} to {list(self.sizes)}")
        dtype = common_dtype(operands, "fiu" if self.method == "nearest" else "f")
        return TensorType(dtype, _in_layout(self.layout, batch, channels, *self.sizes))


@frozen
class _BlockOp(_ImageOp):
    block: int
    layout: str
    _kept_axes = "N"

    def _image(self, operand: TensorType) -> Shape:
        require(self.block >= 1 and operand.rank == 4, f"it takes rank 4 and a positive block, not {operand}")
        return in_standard_order(operand.shape, self.layout)


@frozen
class DepthToSpace(_BlockOp):
    """Channel `(i*block + j)*C + c` of pixel `(y, x)` becomes channel `c` of pixel `(y*block + i, x*block + j)`."""

    mnemonic = "depth_to_space"
    moves_data = True

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        batch, channels, height, width = self._image(operands[0])
        channels = _split(channels, self.block**2, guards, "the channel count")
        shape = _in_layout(self.layout, batch, channels, height * self.block, width * self.block)
        return TensorType(operands[0].dtype, shape)


@frozen
class SpaceToDepth(_BlockOp):
    """The inverse of `DepthToSpace`."""

    mnemonic = "space_to_depth"
    moves_data = True

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        batch, channels, height, width = self._image(operands[0])
        height, width = _split(height, self.block, guards, "the height"), _split(width, self.block, guards, "the width")
        return TensorType(operands[0].dtype, _in_layout(self.layout, batch, channels * self.block**2, height, width))
