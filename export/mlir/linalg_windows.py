"""Convs and pools in linalg: the named op for each case that has one, on data that is padded and dilated first."""

from collections.abc import Sequence

from tf2ir.export.mlir import scalars, tensors
from tf2ir.export.mlir.function import Function, Value
from tf2ir.export.mlir.lowering.convs_and_pools import with_unit_axis
from tf2ir.export.mlir.lowering.movement import neutral
from tf2ir.ir import Builder, Node, TensorType, Window, ops
from tf2ir.ir.tensor_type import static
from tf2ir.ir.window import spatial_letters

_MOST_NAMED_AXES = 3


def grouped_1d_as_2d(b: Builder, op: ops.Conv, node: Node) -> Node | None:
    """linalg names a grouped conv only in two dimensions."""
    is_grouped = op.groups > 1 and node.operands[1].shape[-2] != 1
    return with_unit_axis(b, op, node) if is_grouped and node.rank == 3 else None


def conv(f: Function, op: ops.Conv, result: TensorType, data: Value, kernel: Value) -> Value:
    *taps, inputs, outputs = kernel.shape
    count, groups, pixels = len(taps), op.groups, result.shape[:-1]
    per_group = static(outputs) // groups
    data = f.retyped(data, (*data.shape[:-1], groups * inputs))
    data = _spread(f, data, op.window, 0)

    def named(name: str, data: Value, kernel: Value, *channels: int) -> Value:
        zeros = tensors.filled(f, TensorType(result.dtype, (*pixels, *channels)), 0)
        head = f"{name} {_attributes(op.window)}"
        return tensors.reshaped(f, tensors.structured(f, head, [data, kernel], zeros), result.shape)

    if count <= _MOST_NAMED_AXES and (groups == 1 or inputs == 1):
        axes = spatial_letters(count).lower()
        name = f"conv_{count}d_n{axes}c_{axes}c"
        if groups == 1:
            return named(f"{name}f", data, kernel, per_group)
        suffix, channels = ("", [groups]) if per_group == 1 else ("m", [groups, per_group])
        return named(f"depthwise_{name}{suffix}", data, tensors.reshaped(f, kernel, (*taps, *channels)), *channels)
    data = tensors.reshaped(f, data, (*data.shape[:-1], groups, inputs))
    kernel = tensors.reshaped(f, kernel, (*taps, inputs, groups, per_group))
    if count == 2:
        return named("conv_2d_nhwgc_gfhwc", data, tensors.transposed(f, kernel, (3, 4, 0, 1, 2)), groups, per_group)
    zeros = tensors.filled(f, TensorType(result.dtype, (*pixels, groups, per_group)), 0)
    return tensors.reshaped(f, _generic_conv(f, op.window, data, kernel, zeros), result.shape)


def _generic_conv(f: Function, window: Window, data: Value, kernel: Value, zeros: Value) -> Value:
    """[batch, ..., group, in] with [..., in, group, out] gives [batch, ..., group, out]."""
    count, dtype = len(window.strides), zeros.dtype
    group, output, *taps, channel = (f"d{i}" for i in range(count + 1, 2 * count + 4))
    maps = [["d0", *_read_places(window, taps), group, channel], [*taps, channel, group, output]]
    body = [f"%wide{i} = {scalars.conversion(f, f'%in{i}', data.dtype, dtype)}" for i in (0, 1) if data.dtype != dtype]
    factors = "%wide0, %wide1" if body else "%in0, %in1"
    body.append(f"%product = {scalars.reducer('prod', dtype)} {factors} : {f.element(dtype)}")
    body.append(f"%result = {scalars.reducer('sum', dtype)} %out, %product : {f.element(dtype)}")
    return tensors.generic(f, [data, kernel], zeros, maps, count + 1, *body)


def pool(f: Function, op: ops.Pool, result: TensorType, x: Value) -> Value:
    count, start = len(op.size), neutral(op.kind, x.dtype)
    # The second operand of a pool gives only the window's shape.
    ins = [_spread(f, x, op.window, start), tensors.empty(f, TensorType(x.dtype, op.size))]
    out = tensors.filled(f, result, start)
    unsigned = x.dtype.kind == "u"
    if count <= (2 if unsigned else _MOST_NAMED_AXES):
        name = f"pooling_n{spatial_letters(count).lower()}c_{op.kind}{'_unsigned' * unsigned}"
        return tensors.structured(f, f"{name} {_attributes(op.window)}", ins, out)
    taps = [f"d{result.rank + i}" for i in range(count)]
    maps = [["d0", *_read_places(op.window, taps), f"d{count + 1}"], taps]
    combine = f"%result = {scalars.reducer(op.kind, x.dtype)} %out, %in0 : {f.element(x.dtype)}"
    return tensors.generic(f, ins, out, maps, count, combine)


def _spread(f: Function, x: Value, window: Window, value: float) -> Value:
    """The data with the window's input dilation and pads applied."""
    pads = [(0, 0), *window.pads, (0, 0)]
    if set(window.input_dilations) == {1}:
        return tensors.padded(f, x, pads, value)
    return tensors.dilated(f, x, (1, *window.input_dilations, 1), pads)


def _read_places(window: Window, taps: Sequence[str]) -> list[str]:
    steps = zip(window.strides, taps, window.dilations, strict=True)
    return [f"d{axis} * {stride} + {tap} * {dilation}" for axis, (stride, tap, dilation) in enumerate(steps, 1)]


def _attributes(window: Window) -> str:
    vector = f"tensor<{len(window.strides)}xi64>"
    dilations, strides = (f"dense<{list(steps)}> : {vector}" for steps in (window.dilations, window.strides))
    return f"{{dilations = {dilations}, strides = {strides}}}"
