"""XLA's general convolution on NumPy arrays, with the signatures and results of `jax.lax`."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tf2ir.ir import Dim, Symbolic, Window, ops, same_pads, symbol
from tf2ir.ir.dims import at_least, names_in
from tf2ir.ir.errors import InvalidGraphError, UsageError
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.base import inverse, permute
from tf2ir.ir.ops.spatial import in_standard_order
from tf2ir.ir.tensor_type import DTYPE_NAMES, Array, DType, Shape
from tf2ir.ir.window import data_layout, kernel_layout, layout_axes, spatial_letters
from tf2ir.runtime.fast.kernels.unplanned_conv import conv

__all__ = ["conv_general_dilated", "conv_output_shape", "conv_transpose"]

Padding: TypeAlias = str | Sequence[Sequence[int]]
DimensionNumbers: TypeAlias = Sequence[str] | Sequence[Sequence[int]] | None

_PRECISIONS = ("default", "high", "highest", "fastest", "bfloat16", "bfloat16_3x", "tensorfloat32", "float32")
_UNNAMED = "?"


def conv_general_dilated(
    lhs: npt.ArrayLike,
    rhs: npt.ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: DimensionNumbers = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: object = None,
    preferred_element_type: npt.DTypeLike | None = None,
    out_sharding: None = None,
) -> Array:
    """Correlate the data `lhs` with the kernel `rhs`, as `jax.lax.conv_general_dilated` does.

    The default layouts are NCHW, OIHW and NCHW. Every `precision` computes in full.
    """
    if out_sharding is not None:
        raise UsageError(f"a NumPy array is not sharded, so out_sharding must be None, not {out_sharding!r}")
    _check_precision(precision)
    data, kernel = _array("lhs", lhs), _array("rhs", rhs)
    dtype = _result_dtype(data.dtype, kernel.dtype, preferred_element_type)
    op, _ = _plan(
        data.shape,
        kernel.shape,
        window_strides,
        padding,
        lhs_dilation,
        rhs_dilation,
        dimension_numbers,
        feature_group_count,
        batch_group_count,
    )
    with np.errstate(all="ignore"):
        if dtype.kind == "c":
            op = replace(op, dtype=np.finfo(dtype).dtype)
            result = np.asarray(conv(op, data.real, kernel.real) - conv(op, data.imag, kernel.imag), dtype)
            result.imag = conv(op, data.real, kernel.imag) + conv(op, data.imag, kernel.real)
        else:
            result = conv(replace(op, dtype=dtype if dtype in DTYPE_NAMES else np.dtype(np.float32)), data, kernel)
    return np.ascontiguousarray(result, dtype)


def conv_transpose(
    lhs: npt.ArrayLike,
    rhs: npt.ArrayLike,
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: DimensionNumbers = None,
    transpose_kernel: bool = False,
    precision: object = None,
    preferred_element_type: npt.DTypeLike | None = None,
    use_consistent_padding: bool = False,
) -> Array:
    """The fractionally strided conv of `jax.lax.conv_transpose`. The default layouts are NHWC, HWIO and NHWC.

    "SAME" and "VALID" name the padding of the forward conv. Pairs pad the dilated data, unless
    `use_consistent_padding` makes them the forward conv's too. `transpose_kernel` takes the forward conv's kernel.
    """
    data, kernel = _array("lhs", lhs), _array("rhs", rhs)
    count = _spatial_count(data.shape, kernel.shape)
    layouts = _layouts(dimension_numbers, count, channels_first=False)
    specs = [layout_axes(layout, leading) for layout, leading in zip(layouts, ("NC", "OI", "NC"), strict=True)]
    outputs_axis, inputs_axis, *tap_axes = specs[1]
    strides, dilations = _factors("strides", strides, count), _factors("rhs_dilation", rhs_dilation, count)
    reaches = [(kernel.shape[axis] - 1) * dilation for axis, dilation in zip(tap_axes, dilations, strict=True)]
    if not isinstance(padding, str):
        if use_consistent_padding:
            padding = [(r - low, r - high) for r, (low, high) in zip(reaches, _pairs(padding, count), strict=True)]
    elif padding in ("SAME", "VALID"):
        padding = [_transposed_pads(padding, reach, stride) for reach, stride in zip(reaches, strides, strict=True)]
    elif use_consistent_padding or set(strides) - {1}:
        raise UsageError(f"the padding of a transposed conv must be 'SAME', 'VALID' or pairs, not {padding!r}")
    if transpose_kernel:
        kernel = np.flip(kernel, tuple(tap_axes)).swapaxes(outputs_axis, inputs_axis)
    return conv_general_dilated(
        data, kernel, (1,) * count, padding, strides, dilations, specs, 1, 1, precision, preferred_element_type
    )


def conv_output_shape(
    lhs_shape: Sequence[Dim | str | None],
    rhs_shape: Sequence[Dim | str | None],
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: DimensionNumbers = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
) -> tuple[Dim | None, ...]:
    """The shape that `conv_general_dilated` gives to arrays of these shapes.

    A size is an int, a name, a `tf2ir.ir.Symbolic` or None. A result that depends on a name is a `Symbolic`, which
    holds wherever the data is not empty and the padded data holds the kernel. One that depends on None is None.
    """
    _, shape = _plan(
        _shape("lhs_shape", lhs_shape),
        _shape("rhs_shape", rhs_shape),
        window_strides,
        padding,
        lhs_dilation,
        rhs_dilation,
        dimension_numbers,
        feature_group_count,
        batch_group_count,
    )
    return tuple(None if any(name.startswith(_UNNAMED) for name in names_in(dim)) else dim for dim in shape)


def _plan(
    data: Shape,
    kernel: Shape,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None,
    rhs_dilation: Sequence[int] | None,
    dimension_numbers: DimensionNumbers,
    feature_group_count: int,
    batch_group_count: int,
) -> tuple[ops.Conv, Shape]:
    """The op that JAX's arguments describe, and the shape of its result."""
    count = _spatial_count(data, kernel)
    layouts = _layouts(dimension_numbers, count, channels_first=True)
    window = Window.of(
        count,
        strides=_factors("window_strides", window_strides, count),
        dilations=_factors("rhs_dilation", rhs_dilation, count),
        input_dilations=_factors("lhs_dilation", lhs_dilation, count),
    )
    lengths, taps = in_standard_order(data, layouts[0])[2:], in_standard_order(kernel, layouts[1], "OI")[2:]
    groups = _integer("feature_group_count", feature_group_count, 1)
    batch_groups = _integer("batch_group_count", batch_group_count, 1)
    op = ops.Conv(replace(window, pads=_pads(padding, window, lengths, taps)), *layouts, groups, batch_groups)
    try:
        return op, op.result_shape(data, kernel, Guards())
    except InvalidGraphError as error:
        raise UsageError(
            f"{error} (lhs is {list(data)} as {layouts[0]}, rhs is {list(kernel)} as {layouts[1]}, "
            f"feature_group_count={groups}, batch_group_count={batch_groups})"
        ) from None


def _pads(padding: Padding, window: Window, lengths: Shape, taps: Shape) -> tuple[tuple[Dim, Dim], ...]:
    if not isinstance(padding, str):
        pairs = _pairs(padding, len(lengths))
        for length, dilation, pair in zip(lengths, window.input_dilations, pairs, strict=True):
            dilated = 0 if length == 0 else (length - 1) * dilation + 1
            if at_least(-1, dilated + sum(pair)):
                raise UsageError(f"the negative padding {pair} must not crop more than the axis's {dilated} elements")
        return pairs
    if padding.upper() not in ("SAME", "SAME_LOWER", "VALID"):
        raise UsageError(f"padding must be 'SAME', 'SAME_LOWER', 'VALID' or (low, high) pairs, not {padding!r}")
    if set(window.input_dilations) - {1}:
        raise UsageError(
            f"with lhs_dilation {list(window.input_dilations)} the padding must be (low, high) pairs, "
            f"not {padding!r}; conv_transpose takes 'SAME' and 'VALID'"
        )
    if padding.upper() == "VALID":
        return window.pads
    axes: list[tuple[Any, ...]] = list(zip(lengths, taps, window.strides, window.dilations, strict=True))
    same = tuple(same_pads(*axis) for axis in axes)
    return same if padding.upper() == "SAME" else tuple((high, low) for low, high in same)


def _transposed_pads(mode: str, reach: int, stride: int) -> tuple[int, int]:
    """Pads that give `n*stride` elements for SAME, and for VALID also the kernel's overhang past the last stride."""
    if mode == "VALID":
        return reach, max(reach, stride - 1)
    total = reach + stride - 1
    low = min(reach, (total + 1) // 2)
    return low, total - low


def _spatial_count(data: Shape, kernel: Shape) -> int:
    if len(data) != len(kernel) or len(data) < 2:
        raise UsageError(f"lhs {list(data)} and rhs {list(kernel)} must have the same rank, of 2 or more")
    return len(data) - 2


def _layouts(numbers: DimensionNumbers, count: int, channels_first: bool) -> tuple[str, str, str]:
    """The IR's layouts of the data, the kernel and the result."""
    if numbers is None:
        layout = data_layout(count, channels_first)
        return layout, kernel_layout(count, channels_first), layout
    if not isinstance(numbers, tuple | list) or len(numbers) != 3:
        raise UsageError(f"dimension_numbers must be None or three specs, for lhs, rhs and the result, not {numbers!r}")
    named = all(isinstance(spec, str) for spec in numbers)
    layouts = []
    for spec, leading, role in zip(numbers, ("NC", "OI", "NC"), ("lhs", "rhs", "result"), strict=True):
        what = f"the {role} spec in dimension_numbers"
        if named:
            # The spatial axes are numbered in the order in which the kernel's spec names them.
            letters = leading + str(numbers[1]).replace("O", "").replace("I", "")
            if len(spec) != count + 2 or len(set(spec)) != len(spec) or set(spec) != set(letters):
                raise UsageError(
                    f"{what} {tuple(numbers)} must have {count + 2} distinct letters: {leading[0]}, {leading[1]} "
                    f"and the {count} spatial ones that all three specs share"
                )
            axes = tuple(str(spec).index(letter) for letter in letters)
        else:
            axes = tuple(_integer(f"each axis of {what}", axis, 0) for axis in _entries(what, spec))
            if sorted(axes) != list(range(count + 2)):
                raise UsageError(f"{what}, {list(axes)}, must name each axis from 0 to {count + 1} once")
        layouts.append("".join(permute(leading + spatial_letters(count), inverse(axes))))
    return layouts[0], layouts[1], layouts[2]


def _result_dtype(data: DType, kernel: DType, preferred: npt.DTypeLike | None) -> DType:
    if data != kernel:
        raise UsageError(f"lhs and rhs must have the same dtype, not {data} and {kernel}; convert one with .astype")
    try:
        result = data if preferred is None else np.dtype(preferred)
    except TypeError:
        raise UsageError(f"preferred_element_type must be a dtype, not {preferred!r}") from None
    allowed = {"u": "uif", "i": "if", "f": "f", "c": "c"}[_kind(data)]
    if _kind(result) not in allowed or result.itemsize < data.itemsize:
        raise UsageError(
            f"preferred_element_type {result} does not fit {data} operands: it must be at least as wide, and of their "
            "kind, except that unsigned may become signed and integers may become floats"
        )
    return result


def _kind(dtype: DType) -> str:
    if dtype.name == "bfloat16":
        return "f"
    if dtype.kind == "b" or (dtype not in DTYPE_NAMES and dtype not in (np.complex64, np.complex128)):
        raise UsageError(f"a conv takes integers and floats of up to 64 bits, and complex numbers, not {dtype}")
    return dtype.kind


def _check_precision(precision: object) -> None:
    for choice in precision if isinstance(precision, tuple | list) and len(precision) == 2 else [precision]:
        # JAX's own Precision values are known by their names, so that JAX need not be imported.
        if choice is not None and str(getattr(choice, "name", choice)).lower() not in _PRECISIONS:
            raise UsageError(f"precision must be None, one of {', '.join(_PRECISIONS)}, or a pair, not {precision!r}")


def _array(name: str, value: npt.ArrayLike) -> Array:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise UsageError(f"{name} must be an array: {error}") from None
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _shape(name: str, sizes: object) -> Shape:
    def size(axis: int, value: object) -> Dim:
        if value is None or isinstance(value, str):
            return symbol(f"{_UNNAMED}{name}[{axis}]" if value is None else value)
        return value if isinstance(value, Symbolic) else _integer(f"each known size in {name} {sizes}", value, 0)

    return tuple(size(axis, value) for axis, value in enumerate(_entries(name, sizes)))


def _factors(name: str, values: object, count: int) -> tuple[int, ...]:
    if values is None:
        return (1,) * count
    return tuple(_integer(f"each of {name} {values}", value, 1) for value in _entries(name, values, count))


def _pairs(padding: object, count: int) -> tuple[tuple[int, int], ...]:
    pairs = []
    for pair in _entries("padding", padding, count):
        pads = [_integer(f"each pad in {padding}", pad) for pad in _entries("each (low, high) of padding", pair)]
        if len(pads) != 2:
            raise UsageError(f"each entry of padding must be a (low, high) pair, not {pads}")
        pairs.append((pads[0], pads[1]))
    return tuple(pairs)


def _entries(name: str, values: Any, spatial_count: int | None = None) -> list[Any]:
    if isinstance(values, str) or not np.iterable(values):
        raise UsageError(f"{name} must be a sequence, not {values!r}")
    entries = list(values)
    if spatial_count not in (None, len(entries)):
        raise UsageError(f"{name} {entries} must have one entry for each of the {spatial_count} spatial axes")
    return entries


def _integer(what: str, value: Any, least: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise UsageError(f"{what} must be an integer, not {value!r}") from None
    if least is not None and number < least:
        raise UsageError(f"{what} must be at least {least}, not {number}")
    return number
