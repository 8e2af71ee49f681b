"""Sizes that are known only at run time: each is measured once, and computed outside the loops that it can be."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.natives import op_type_of
from tf2ir.export.size_formulas import SizeFormulas
from tf2ir.ir import Dim, Node, TensorType, ops
from tf2ir.ir.dims import at_least, name_of, names_in

INT64 = np.dtype(np.int64)


def dims(b: OnnxLowering, op: ops.Dims, result: TensorType) -> Node:
    b = _owner(b, op.values)
    vector = b.shared(op.values, lambda: _vector(b, op.values))
    if all(at_least(value, 0) for value in op.values):
        b.facts.non_negative.add(vector)
    return b.cast(b.reshape(vector, result.shape), result.dtype)


def iota(b: OnnxLowering, op: ops.Iota, result: TensorType) -> Node:
    b = _owner(b, [op.length])
    bounds = (b.dims(bound) for bound in (0, op.length, 1))
    return b.cast(b.native("Range", TensorType(INT64, result.shape), *bounds), result.dtype)


def bind_size(b: OnnxLowering, op: ops.BindSize, result: TensorType, x: Node) -> Node:
    b.places[op.name] = [(x, None)]
    return x


def _owner(b: OnnxLowering, sizes: Sequence[Dim]) -> OnnxLowering:
    """The outermost builder that knows these sizes."""
    while b.outer and not any(name in b.places for size in sizes for name in names_in(size)):
        b = b.outer
    return b


def _vector(b: OnnxLowering, values: Sequence[Dim]) -> Node:
    """Numbers that follow each other are one part, and so are sizes that follow each other in a tensor's shape."""
    parts, start = [], 0
    while start < len(values):
        stop = start + 1
        if isinstance(values[start], int):
            while stop < len(values) and isinstance(values[stop], int):
                stop += 1
            parts.append(b.dims(values[start:stop]))
        elif (place := b.places.get(name_of(values[start]) or "")) and (axis := place[0][1]) is not None:
            x = place[0][0]
            while stop < len(values) and x.shape[axis + stop - start :][:1] == (values[stop],):
                stop += 1
            parts.append(measure(b, x, axis, stop - start))
        else:
            parts.append(size(b, values[start]))
        start = stop
    return b.concat(parts, 0)


def size(b: OnnxLowering, dim: Dim) -> Node:
    """A size as a vector of one element."""
    b = b if isinstance(dim, int) else _owner(b, [dim])
    if b.formulas is None:
        b.formulas = SizeFormulas(lambda number: b.dims([number]), partial(_named, b), partial(_combine, b))
    return b.formulas(dim)


def _named(b: OnnxLowering, name: str) -> Node:
    while b.outer and name not in b.places:
        b = b.outer
    x, axis = b.places[name][0]
    return b.cast(b.reshape(x, [1]), INT64) if axis is None else measure(b, x, axis)


def _combine(b: OnnxLowering, function: str, left: Node, right: Node) -> Node:
    if function == "floordiv":  # Div rounds toward zero
        return b.div(b.sub(left, b.elementwise("mod", left, right)), right)
    for kept, taken in ((left, right), (right, left)):
        if function == "add" and op_type_of(taken) == "Mul" and taken.operands[1] is b.dims([-1]):
            return b.sub(kept, taken.operands[0])
    return b.elementwise(function, left, right)


def measure(b: OnnxLowering, x: Node, axis: int, count: int = 1) -> Node:
    """The sizes of `count` axes of `x`."""
    if b.opset >= 15 and count < x.rank:
        return b.native("Shape", TensorType(INT64, (count,)), x, start=axis, end=axis + count)
    shape = b.native("Shape", TensorType(INT64, (x.rank,)), x)
    return shape if count == x.rank else b.gather(shape, b.dims(range(axis, axis + count)), 0)
