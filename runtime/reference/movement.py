"""Kernels that move elements. Those that take `Values` also run on terms, as decompositions."""

from typing import Any

import numpy as np

from tf2ir.ir import ConversionError, ops
from tf2ir.ir.tensor_type import Array, static, static_shape
from tf2ir.ir.terms import Values
from tf2ir.ir.window import reorder


def python_slice(start: int, size: int, step: int) -> slice:
    stop = start + size * step
    return slice(start, stop if stop >= 0 else None, step) if size else slice(0, 0)


def slice_(op: ops.Slice, x: Array) -> Array:
    return x[tuple(map(python_slice, static_shape(op.starts), static_shape(op.sizes), op.steps))]


def pad(op: ops.Pad, x: Array) -> Array:
    pads = [(static(low), static(high)) for low, high in op.pads]
    if op.mode != "constant":
        return np.pad(x, pads, "reflect" if op.mode == "reflect" else "symmetric")
    result = np.full([low + n + high for n, (low, high) in zip(x.shape, pads, strict=True)], op.value, x.dtype)
    result[tuple(slice(low, low + n) for n, (low, _) in zip(x.shape, pads, strict=True))] = x
    return result


def require_inside(indices: Array, length: int) -> None:
    # On few indices, `argmin` takes a fifth of the time of `min`.
    if indices.size and not 0 <= indices.item(indices.argmin()) <= indices.item(indices.argmax()) < length:
        outside = indices[(indices < 0) | (indices >= length)]
        raise ConversionError(f"the index {outside[0]} is outside an axis of size {length}")


def gather(op: ops.Gather, x: Array, indices: Array) -> Any:
    require_inside(indices, x.shape[op.axis])
    return x.take(indices, op.axis)


def depth_to_space(op: ops.DepthToSpace, x: Values) -> Values:
    image, block = x.transpose(reorder(op.layout, "NHWC")), op.block
    batch, height, width, depth = image.shape
    channels = depth // block**2
    blocks = image.reshape((batch, height, width, block, block, channels)).transpose((0, 1, 3, 2, 4, 5))
    return blocks.reshape((batch, height * block, width * block, channels)).transpose(reorder("NHWC", op.layout))


def space_to_depth(op: ops.SpaceToDepth, x: Values) -> Values:
    image, block = x.transpose(reorder(op.layout, "NHWC")), op.block
    batch, height, width, channels = image.shape
    rows, columns = height // block, width // block
    blocks = image.reshape((batch, rows, block, columns, block, channels)).transpose((0, 1, 3, 2, 4, 5))
    return blocks.reshape((batch, rows, columns, channels * block**2)).transpose(reorder("NHWC", op.layout))
