"""Convs and pools in linalg: the named op for each case that has one, on data that is padded and dilated first."""

from collections.abc import Sequence
from typing import TypeVar

from tf2ir.export.mlir import scalars, tensors
from tf2ir.export.mlir.function import Function, Value
from tf2ir.export.mlir.lowering.convs_and_pools import is_channels_first, kernel_sizes, spatial_axes
from tf2ir.export.mlir.lowering.movement import neutral
from tf2ir.ir import Builder, Dim, Node, TensorType, Window, ops
from tf2ir.ir.ops.base import permute
from tf2ir.ir.ops.spatial import in_standard_order
from tf2ir.ir.tensor_type import Shape
from tf2ir.ir.window import kernel_layout
from tf2ir.passes.decompose.convs import in_layout, on_spatial_axes, with_unit_axis

T = TypeVar("T")

_MOST_NAMED_AXES = 3


def grouped_1d_as_2d(b: Builder, op: ops.Conv, result: TensorType, data: Node, kernel: Node) -> Node | None:
    """linalg names a grouped conv only in two dimensions."""
    is_grouped = op.groups > 1 and not _is_depthwise(op, *kernel_sizes(op, kernel)[:2])
    return with_unit_axis(b, op, data, kernel) if is_grouped and result.rank == 3 else None


def kernel_as_named(b: Builder, op: ops.Conv, result: TensorType, data: Node, kernel: Node) -> Node | None:
    """The named ops fix the kernel's order. Only the plain 2-D conv with channels last has two."""
    if (op.layout, op.kernel_layout, op.groups) == ("NHWC", "OHWI", 1):
        return None
    return in_layout(b, op, op.layout, kernel_layout(result.rank - 2, is_channels_first(op)), data, kernel)


def _is_depthwise(op: ops.Conv, outputs: Dim, inputs: Dim) -> bool:
    """With channels first, no depthwise op has a multiplier."""
    return inputs == 1 and (outputs == op.groups or not is_channels_first(op))


def _placed(op: ops.Conv | ops.Pool, channels: Sequence[T], spatial: Sequence[T]) -> tuple[T, ...]:
    return (*channels, *spatial) if is_channels_first(op) else (*spatial, *channels)


def conv(f: Function, op: ops.Conv, result: TensorType, data: Value, kernel: Value) -> Value:
    outputs, inputs, *taps = in_standard_order(kernel.shape, op.kernel_layout, "OI")
    count, groups, per_group, is_first = len(taps), op.groups, outputs // op.groups, is_channels_first(op)

    def with_channels(shape: Shape, *channels: Dim) -> Shape:
        return shape[0], *_placed(op, channels, permute(shape, spatial_axes(op)))

    def zeros(*channels: Dim) -> Value:
        return tensors.filled(f, TensorType(result.dtype, with_channels(result.shape, *channels)), 0)

    def named(name: str, data: Value, kernel: Value, out: Value) -> Value:
        made = tensors.structured(f, f"{name} {_attributes(op.window)}", [data, kernel], out)
        return tensors.reshaped(f, made, result.shape)

    data = _spread(f, op, f.retyped(data, with_channels(data.shape, groups * inputs)), 0)
    name = f"conv_{count}d_{op.layout}_{op.kernel_layout.replace('I', 'C').replace('O', 'F')}".lower()
    if count <= _MOST_NAMED_AXES and groups == 1:
        return named(name, data, kernel, zeros(outputs))
    if count <= _MOST_NAMED_AXES and _is_depthwise(op, outputs, inputs):
        multiplier, channels = ("", [groups]) if per_group == 1 else ("m", [groups, per_group])
        kernel = tensors.reshaped(f, kernel, _placed(op, channels, taps))
        return named(f"depthwise_{name.replace('f', multiplier)}", data, kernel, zeros(*channels))
    data = tensors.reshaped(f, data, with_channels(data.shape, groups, inputs))
    channels = [groups, per_group, inputs] if is_first else [inputs, groups, per_group]
    kernel, out = tensors.reshaped(f, kernel, _placed(op, channels, taps)), zeros(groups, per_group)
    if count != 2:
        return tensors.reshaped(f, _generic_conv(f, op, data, kernel, out), result.shape)
    if is_first:
        return named("conv_2d_ngchw_gfchw", data, kernel, out)
    return named("conv_2d_nhwgc_gfhwc", data, tensors.transposed(f, kernel, (3, 4, 0, 1, 2)), out)


def _generic_conv(f: Function, op: ops.Conv, data: Value, kernel: Value, zeros: Value) -> Value:
    """In all three operands the channels are split by group."""
    count, dtype = len(op.window.strides), zeros.dtype
    first = 1 if is_channels_first(op) else count + 1
    group, output, *taps, channel = (f"d{i}" for i in (first, first + 1, *range(count + 3, 2 * count + 4)))
    channels = [group, output, channel] if is_channels_first(op) else [channel, group, output]
    places = _read_places(op.window, taps, 3 if is_channels_first(op) else 1)
    maps = [["d0", *_placed(op, [group, channel], places)], _placed(op, channels, taps)]
    body = [f"%wide{i} = {scalars.conversion(f, f'%in{i}', data.dtype, dtype)}" for i in (0, 1) if data.dtype != dtype]
    factors = "%wide0, %wide1" if body else "%in0, %in1"
    body.append(f"%product = {scalars.reducer('prod', dtype)} {factors} : {f.element(dtype)}")
    body.append(f"%result = {scalars.reducer('sum', dtype)} %out, %product : {f.element(dtype)}")
    return tensors.generic(f, [data, kernel], zeros, maps, count + 1, *body)


def pool(f: Function, op: ops.Pool, result: TensorType, x: Value) -> Value:
    count, start, unsigned = len(op.size), neutral(op.kind, x.dtype), x.dtype.kind == "u"
    # The second operand of a pool gives only the window's shape.
    ins = [_spread(f, op, x, start), tensors.empty(f, TensorType(x.dtype, op.size))]
    out = tensors.filled(f, result, start)
    if op.layout in (("NWC", "NHWC") if unsigned else ("NWC", "NHWC", "NDHWC", "NCW", "NCHW")):
        name = f"pooling_{op.layout.lower()}_{op.kind}{'_unsigned' if unsigned else ''}"
        return tensors.structured(f, f"{name} {_attributes(op.window)}", ins, out)
    taps, channel = [f"d{result.rank + i}" for i in range(count)], f"d{op.layout.index('C')}"
    maps = [["d0", *_placed(op, [channel], _read_places(op.window, taps, spatial_axes(op)[0]))], taps]
    combine = f"%result = {scalars.reducer(op.kind, x.dtype)} %out, %in0 : {f.element(x.dtype)}"
    return tensors.generic(f, ins, out, maps, count, combine)


def _spread(f: Function, op: ops.Conv | ops.Pool, x: Value, value: float) -> Value:
    """The data with the window's input dilation and pads applied."""
    pads = on_spatial_axes(op.layout, op.window.pads)
    if set(op.window.input_dilations) == {1}:
        return tensors.padded(f, x, pads, value)
    return tensors.dilated(f, x, (1, *_placed(op, [1], op.window.input_dilations)), pads)


def _read_places(window: Window, taps: Sequence[str], first_loop: int) -> list[str]:
    steps = enumerate(zip(window.strides, taps, window.dilations, strict=True), first_loop)
    return [f"d{loop} * {stride} + {tap} * {dilation}" for loop, (stride, tap, dilation) in steps]


def _attributes(window: Window) -> str:
    vector = f"tensor<{len(window.strides)}xi64>"
    dilations, strides = (f"dense<{list(steps)}> : {vector}" for steps in (window.dilations, window.strides))
    return f"{{dilations = {dilations}, strides = {strides}}}"
