"""Functions that read shapes, and move, pick or make elements."""

from typing import Any

import numpy as np

from tf2ir.frontend.building import gather as gathering
from tf2ir.frontend.building import reshaping, slices
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import expanded, where
from tf2ir.frontend.keras.functions.table import axes_of, computes, operands, tensor
from tf2ir.frontend.keras.layers.call import NotTranslatedError, dtype_named
from tf2ir.frontend.keras.layers.reshaping import repeated
from tf2ir.frontend.keras.tensorflow_ops import tensorflow_op
from tf2ir.ir import Node
from tf2ir.ir.builder import axis_in
from tf2ir.ir.tensor_type import static

_INT32 = np.dtype(np.int32)


def _integers(b: FoldingBuilder, value: Any) -> Node:
    return tensor(b, value, _INT32)


def _vector(b: FoldingBuilder, value: Any) -> Node:
    return b.with_rank(_integers(b, value), 1)


@computes("identity", "stop_gradient", "StopGradient", "Copy")
def identity(b: FoldingBuilder, x: Node) -> Node:
    return x


@computes("ensure_shape")
def ensure_shape(b: FoldingBuilder, x: Node, shape: list[int | None]) -> Node:
    sizes = zip(x.shape, shape, strict=True)
    return b.reshape(x, [old if new is None else b.guards.equal(old, new, "the ensured size") for old, new in sizes])


@computes("shape", "compat.v1.shape")
def shape_of(b: FoldingBuilder, x: Node, out_type: str = "int32") -> Node:
    return b.dims(x.shape, dtype_named(out_type))


@computes("size", "compat.v1.size", "Size")
def size_of(b: FoldingBuilder, x: Node, out_type: str = "int32") -> Node:
    return b.dims(x.type.size, dtype_named(out_type))


@computes("reshape")
def reshape(b: FoldingBuilder, x: Any, shape: Any) -> Node:
    return reshaping.reshape(b, tensor(b, x), _vector(b, shape))


@computes("Reshape")
def reshape_in_keras(b: FoldingBuilder, x: Node, newshape: Any) -> Node:
    return reshape(b, x, newshape)


@computes("expand_dims", "compat.v1.expand_dims", "ExpandDims")
def expand_dims(b: FoldingBuilder, x: Any, axis: Any) -> Node:
    y = tensor(b, x)
    for place in sorted(axis_in(y.rank + np.size(axis), place) for place in axes_of(y, axis)):
        y = expanded(b, y, place)
    return y


@computes("squeeze", "compat.v1.squeeze", "Squeeze")
def squeeze(b: FoldingBuilder, x: Node, axis: Any = ()) -> Node:
    return reshaping.squeeze(b, x, axes_of(x, axis))


@computes("transpose", "compat.v1.transpose", "Transpose")
def transpose(b: FoldingBuilder, x: Node, perm: Any = None, axes: Any = None, conjugate: bool = False) -> Node:
    return b.transpose(x, [axis_in(x.rank, axis) for axis in perm or axes or range(x.rank)[::-1]])


@computes("Swapaxes", "linalg.matrix_transpose")
def swap_axes(b: FoldingBuilder, x: Node, axis1: int = -2, axis2: int = -1, conjugate: bool = False) -> Node:
    order = list(range(x.rank))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return b.transpose(x, order)


@computes("Moveaxis")
def move_axes(b: FoldingBuilder, x: Node, source: Any, destination: Any) -> Node:
    return b.transpose(x, np.moveaxis(np.empty(range(x.rank)), source, destination).shape)


@computes("concat", "Concatenate")
def concat(b: FoldingBuilder, parts: list[Any], axis: int) -> Node:
    return b.concat(operands(b, *parts), axis)


@computes("stack", "Stack")
def stack(b: FoldingBuilder, parts: list[Any], axis: int = 0) -> Node:
    return slices.pack(b, operands(b, *parts), axis)


@computes("unstack", "Unstack")
def unstack(b: FoldingBuilder, x: Node, num: int | None = None, axis: int = 0) -> list[Node]:
    return slices.unpack(b, x, axis, static(x.shape[axis]) if num is None else num)


@computes("split")
def split(b: FoldingBuilder, x: Node, num_or_size_splits: Any, axis: int = 0, num: int | None = None) -> list[Node]:
    if isinstance(num_or_size_splits, int):
        return slices.split(b, x, axis, num_or_size_splits)
    sizes = _vector(b, num_or_size_splits)
    return slices.split_unevenly(b, x, sizes, axis, static(sizes.shape[0]))


@computes("Split")
def split_in_keras(b: FoldingBuilder, x: Node, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    if isinstance(indices_or_sections, int):
        return slices.split(b, x, axis, indices_or_sections)
    return split(b, x, [*np.diff([0, *indices_or_sections]).tolist(), -1], axis)


@computes("__operators__.getitem", "GetItem")
def get_item(b: FoldingBuilder, x: Node, key: Any = None, slice_spec: Any = None, var: Any = None) -> Node:
    """Basic indexing. A slice is a dict of its bounds."""
    key = slice_spec if key is None else key
    bounds: list[tuple[Any, Any, Any]] = []
    flags: list[list[bool]] = []
    for item in key if isinstance(key, list | tuple) else [key]:
        if isinstance(item, dict):
            start, stop, step = item["start"], item["stop"], item["step"]
            bounds.append((start or 0, stop or 0, 1 if step is None else step))
            flags.append([start is None, stop is None, False, False, False])
            continue
        is_index = isinstance(item, int) or (isinstance(item, Node) and not item.rank and item.dtype.kind == "i")
        if not (is_index or item is None or item is ...):
            raise NotTranslatedError("only indexing by integers and slices has a translator")
        bounds.append((item if is_index else 0, 0, 1))
        flags.append([False, False, item is ..., item is None, is_index])
    masks = [sum(flag << place for place, flag in enumerate(column)) for column in zip(*flags, strict=True)]
    begin, end, strides = (_vector(b, list(column)) for column in zip(*bounds, strict=True))
    return slices.strided_slice(b, x, begin, end, strides, masks)


@computes("slice")
def slice_(b: FoldingBuilder, x: Node, begin: Any, size: Any) -> Node:
    return slices.slice_(b, x, _vector(b, begin), _vector(b, size))


@computes("Slice")
def slice_in_keras(b: FoldingBuilder, x: Node, start_indices: Any, shape: Any) -> Node:
    return slice_(b, x, start_indices, shape)


@computes("strided_slice")
def strided_slice(b: FoldingBuilder, x: Node, begin: Any, end: Any, strides: Any = None, **masks: int) -> Node:
    begin = _vector(b, begin)
    strides = b.filled(1, _INT32, begin.shape) if strides is None else _vector(b, strides)
    return tensorflow_op(b, "StridedSlice", x, begin, _vector(b, end), strides, **masks)


@computes("pad", "compat.v1.pad")
def pad(b: FoldingBuilder, x: Node, paddings: Any, mode: str = "constant", constant_values: Any = 0) -> Node:
    if mode.lower() == "constant":
        return slices.pad(b, x, _integers(b, paddings), tensor(b, constant_values, x.dtype))
    if mode.lower() not in ("reflect", "symmetric"):
        raise NotTranslatedError(f"the mode {mode!r} has no translator")
    return slices.mirror_pad(b, x, _integers(b, paddings), mode.lower())


@computes("Pad")
def pad_in_keras(
    b: FoldingBuilder, x: Node, constant_values: Any = 0, *, pad_width: Any, mode: str = "constant"
) -> Node:
    return pad(b, x, np.broadcast_to(pad_width, (x.rank, 2)), mode, constant_values)


@computes("tile")
def tile(b: FoldingBuilder, x: Any, multiples: Any) -> Node:
    return reshaping.tile(b, tensor(b, x), _vector(b, multiples))


@computes("Tile")
def tile_in_keras(b: FoldingBuilder, x: Node, repeats: Any) -> Node:
    counts = np.ravel(repeats).tolist()
    return tile(b, b.with_rank(x, max(x.rank, len(counts))), [1] * (x.rank - len(counts)) + counts)


@computes("repeat", "Repeat")
def repeat(b: FoldingBuilder, x: Any, repeats: Any, axis: int) -> Node:
    y, counts = tensor(b, x), _integers(b, repeats)
    if counts.type.size != 1:
        raise NotTranslatedError("only one count for all elements has a translator")
    return repeated(b, y, axis_in(y.rank, axis), b.size(b.reshape(counts, ())))


@computes("broadcast_to", "BroadcastTo")
def broadcast_to(b: FoldingBuilder, x: Any, shape: Any) -> Node:
    """Keras has recorded shapes with None for the sizes that stay."""
    y = tensor(b, x)
    if isinstance(shape, list | tuple):
        shape = [b.dims(y.shape[k - len(shape)], _INT32) if size is None else size for k, size in enumerate(shape)]
    return reshaping.broadcast_to(b, y, _vector(b, shape))


@computes("reverse", "Flip")
def reverse(b: FoldingBuilder, x: Node, axis: Any = None) -> Node:
    return b.reverse(x, axes_of(x, axis))


@computes("roll", "Roll")
def roll(b: FoldingBuilder, x: Node, shift: Any, axis: Any) -> Node:
    return tensorflow_op(b, "Roll", x, _vector(b, shift), _vector(b, axis))


@computes("gather", "compat.v1.gather")
def gather(
    b: FoldingBuilder, x: Any, indices: Any, axis: int | None = None, batch_dims: int = 0, validate_indices: Any = None
) -> Node:
    return gathering.gather(b, tensor(b, x), tensor(b, indices), batch_dims if axis is None else axis, batch_dims)


@computes("Take")
def take(b: FoldingBuilder, x: Any, indices: Any, *, axis: int) -> Node:
    y, places = tensor(b, x), _integers(b, indices)
    return gathering.gather(
        b, y, where(b, "less", places, 0, b.add(places, b.dims(y.shape[axis], _INT32)), places), axis
    )


@computes("gather_nd", "compat.v1.gather_nd")
def gather_nd(b: FoldingBuilder, x: Any, indices: Any, batch_dims: int = 0) -> Node:
    if batch_dims:
        raise NotTranslatedError("batch_dims has no translator")
    return gathering.gather_nd(b, tensor(b, x), tensor(b, indices))


@computes("one_hot")
def one_hot(
    b: FoldingBuilder,
    x: Node,
    depth: Any,
    on_value: Any = 1.0,
    off_value: Any = 0,
    axis: int = -1,
    dtype: str | None = None,
) -> Node:
    on = tensor(b, on_value, dtype_named(dtype) if dtype else None)
    return gathering.one_hot(b, x, _integers(b, depth), on, tensor(b, off_value, on.dtype), axis)


@computes("OneHot")
def one_hot_in_keras(
    b: FoldingBuilder, x: Node, num_classes: int, axis: int = -1, dtype: str = "float32", sparse: bool = False
) -> Node:
    if sparse:
        raise NotTranslatedError("a sparse result has no translator")
    return one_hot(b, b.cast(x, np.int64), num_classes, axis=axis, dtype=dtype)


@computes("zeros_like", "compat.v1.zeros_like", "ZerosLike")
def zeros_like(b: FoldingBuilder, x: Node, dtype: str | None = None, optimize: bool = True) -> Node:
    return b.filled(0, dtype_named(dtype) if dtype else x.dtype, x.shape)


@computes("ones_like", "compat.v1.ones_like", "OnesLike")
def ones_like(b: FoldingBuilder, x: Node, dtype: str | None = None, optimize: bool = True) -> Node:
    return b.filled(1, dtype_named(dtype) if dtype else x.dtype, x.shape)


@computes("fill")
def fill(b: FoldingBuilder, dims: Any, value: Any) -> Node:
    return reshaping.fill(b, _vector(b, dims), tensor(b, value))


@computes("zeros")
def zeros(b: FoldingBuilder, shape: Any, dtype: str = "float32") -> Node:
    return fill(b, shape, b.constant(0, dtype_named(dtype)))


@computes("ones")
def ones(b: FoldingBuilder, shape: Any, dtype: str = "float32") -> Node:
    return fill(b, shape, b.constant(1, dtype_named(dtype)))


@computes("range")
def range_(b: FoldingBuilder, start: Any, limit: Any = None, delta: Any = 1, dtype: str | None = None) -> Node:
    bounds = operands(b, *((0, start) if limit is None else (start, limit)), delta)
    return reshaping.range_(b, *(b.cast(x, dtype_named(dtype)) if dtype else x for x in bounds))


@computes("sequence_mask")
def sequence_mask(b: FoldingBuilder, lengths: Node, maxlen: Any, dtype: str = "bool") -> Node:
    places = b.positions(b.size(_integers(b, maxlen)), dtype=lengths.dtype)
    return b.cast(b.elementwise("less", places, expanded(b, lengths, -1)), dtype_named(dtype))
