"""Sizes that are known only at run time, and the nodes that make the file fail where they break a condition.

Each size is measured once, and computed outside the loops that it can be.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.size_formulas import SizeFormulas
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Dim, Guard, Node, Origin, Symbolic, TensorType, ops, symbol
from tf2ir.ir.dims import at_least, name_of, names_in

INT64 = np.dtype(np.int64)
_BROKEN = -3  # no index into one element, and no size even with 1 added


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
    b.locate(op.name, x, None)
    return x


def _owner(b: OnnxLowering, sizes: Sequence[Dim]) -> OnnxLowering:
    """The outermost builder that knows these sizes."""
    while b.outer and not any(name in b.size_sources for size in sizes for name in names_in(size)):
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
        elif (place := b.size_sources.get(name_of(values[start]) or "")) and (axis := place[0][1]) is not None:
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
    while b.outer and name not in b.size_sources:
        b = b.outer
    x, axis = b.size_sources[name][0]
    return b.cast(b.reshape(x, [1]), INT64) if axis is None else measure(b, x, axis)


def _combine(b: OnnxLowering, function: str, left: Node, right: Node) -> Node:
    if function == "floordiv":  # Div rounds toward zero
        return b.div(b.sub(left, b.elementwise("mod", left, right)), right)
    for kept, taken in ((left, right), (right, left)):
        if function == "add" and op_name(taken) == "Mul" and taken.operands[1] is b.dims([-1]):
            return b.sub(kept, taken.operands[0])
    return b.elementwise(function, left, right)


def measure(b: OnnxLowering, x: Node, axis: int, count: int = 1) -> Node:
    """The sizes of `count` axes of `x`."""
    if b.opset >= 15 and count < x.rank:
        return b.native("Shape", TensorType(INT64, (count,)), x, start=axis, end=axis + count)
    shape = b.native("Shape", TensorType(INT64, (x.rank,)), x)
    return shape if count == x.rank else b.gather(shape, b.dims(range(axis, axis + count)), 0)


def check_guards(b: OnnxLowering, guards: Sequence[Guard]) -> Node | None:
    """Emit nodes that fail unless every guard holds and each size name has one value. They give the vector [0].

    A broken condition makes a Gather read out of bounds. ONNX Runtime's error names that node, which is named after
    the condition. Where the index is added to the verdict, `after` fails too.
    """
    verdict = index = zero = b.dims([0])
    for text, relation, left, right in _conditions(b, guards):
        if relation == ">=":
            index = b.elementwise("select", b.elementwise("less", left, right), _BROKEN, index)
        else:
            holds = b.elementwise("equal", left, right)
            if relation == "broadcasts":
                holds = b.elementwise("or", holds, b.elementwise("equal", left, 1))
            index = b.elementwise("select", holds, index, _BROKEN)
        b.origin = Origin((f"the model needs {text}",))
        verdict = b.native("Gather", zero.type, verdict, index)
        b.origin = Origin()
    if verdict is zero:
        return None
    return b.add(verdict, index) if b.works_around("fail_in_expand") else verdict


def _conditions(b: OnnxLowering, guards: Sequence[Guard]) -> Iterator[tuple[str, str, Node, Node]]:
    for guard in (*guards, *(Guard(dim, ">=", least, "a pool's window") for dim, least in b.least_sizes)):
        reason = f" ({guard.reason})" if guard.reason else ""
        left, right = guard.broadcast or (guard.left, guard.right)
        relation = "broadcasts" if guard.broadcast else guard.relation
        yield f"{guard.text}{reason}", relation, size(b, left), size(b, right)
    for name, ((first, axis), *others) in b.size_sources.items():
        dim = symbol(name)
        if axis is None and not b.facts.are_non_negative(first):
            yield f"{dim} >= 0 (a size that the data decides)", ">=", size(b, dim), size(b, 0)
        for x, axis in others:
            yield f"the same {dim} in all its inputs", "==", size(b, dim), measure(b, x, axis or 0)


def after(b: OnnxLowering, verdict: Node, x: Node) -> Node:
    """Make `x` depend on the checks, through a size of unknown value, which no optimizer can drop."""
    axis = next((axis for axis, size in enumerate(x.shape) if isinstance(size, Symbolic)), None)
    if axis is not None and b.works_around("inferable_shapes"):
        steps = [b.elementwise("max", b.add(verdict, 1), 0)] if b.works_around("fail_in_expand") else []
        return b.native("Slice", x.type, x, verdict, b.dims([np.iinfo(INT64).max]), b.dims([axis]), *steps)
    ones = b.add(verdict, b.dims([1] * (x.rank + 1)))
    return b.along_axes("Squeeze", x.type, b.native("Expand", TensorType(x.dtype, (1, *x.shape)), x, ones), [0])


def checked_indices(b: OnnxLowering, indices: Node, length: Dim) -> Node:
    """ONNX counts a negative index from the end. Here it goes so far out of range that the op fails."""
    # The last element of an empty axis is negative, but that index fails as it is.
    is_capped = op_name(indices) == "Min" and indices.operands[1] is b.dims([length - 1])
    if b.facts.are_non_negative(indices.operands[0] if is_capped else indices):
        return indices
    return b.elementwise("select", b.elementwise("less", indices, 0), np.iinfo(indices.dtype).max, indices)
