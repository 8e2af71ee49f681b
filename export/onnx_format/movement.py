"""Rules for the ops that move or choose elements."""

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.records import Native
from tf2ir.export.onnx_format.sizes import INT64, checked_indices
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Dim, Node, Symbolic, TensorType, ops
from tf2ir.ir.dims import at_least, names_in
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.tensor_type import Shape

_FAR = 2**63 - 1
_COMBINES_FROM = {"replace": 11, "add": 16, "mul": 16, "max": 18, "min": 18}


def reshape(b: OnnxLowering, op: ops.Reshape, result: TensorType, x: Node) -> Node:
    if op_name(x) in ("Reshape", "Flatten", "Squeeze", "Unsqueeze") and x.operands[0].type.size == x.type.size:
        return b.reshape(x.operands[0], result.shape)
    old, new = x.shape, result.shape
    if old == (1,) and not new:  # Symbolic shape inference loses a size that a Reshape makes a scalar.
        return b.along_axes("Squeeze", result, x, [0])
    if len(new) == 2 < len(old) and new[0] == old[0]:
        return b.native("Flatten", result, x, axis=1)
    # To Reshape, 0 is the operand's size on that axis, and -1 is what is left.
    kept = [0 if isinstance(dim, Symbolic) and old[axis : axis + 1] == (dim,) else dim for axis, dim in enumerate(new)]
    if all(isinstance(dim, int) for dim in kept):
        return b.native("Reshape", result, x, b.dims(kept))
    if sum(isinstance(dim, Symbolic) for dim in new) == 1:
        return b.native("Reshape", result, x, b.dims([dim if isinstance(dim, int) else -1 for dim in new]))
    for op_type, axes in (("Squeeze", _added_axes(new, old)), ("Unsqueeze", _added_axes(old, new))):
        if axes:
            return b.along_axes(op_type, result, x, axes)
    if b.opset >= 14:
        return b.native("Reshape", result, x, b.dims(new), allowzero=1)
    if any(b.is_found(name) for dim in new for name in names_in(dim)):
        # A size that the data decides is often 0, so the operand is given a 0 to copy on each such axis.
        column = b.native(
            "Reshape", TensorType(x.dtype, (result.size, *[1] * (len(new) - 1))), x, b.dims([-1] + [1] * (len(new) - 1))
        )
        x = b.native("Expand", column.type, column, b.elementwise("min", b.dims(new), 1))
    return b.native("Reshape", result, x, b.dims(new))


def _added_axes(short: Shape, long: Shape) -> list[int]:
    """The axes of size 1 without which `long` is `short`; none if that is not all that sets them apart."""
    added: list[int] = []
    for axis, dim in enumerate(long):
        place = axis - len(added)
        if short[place : place + 1] != (dim,):
            added.append(axis)
    return added if len(long) - len(added) == len(short) and all(long[axis] == 1 for axis in added) else []


def transpose(b: OnnxLowering, op: ops.Transpose, result: TensorType, x: Node) -> Node:
    if isinstance(x.op, Native) and x.op.name == "Transpose" and isinstance(first := x.op.attributes["perm"], tuple):
        return b.transpose(x.operands[0], [int(first[axis]) for axis in op.order])
    moved = [axis for axis in op.order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return b.reshape(x, result.shape)
    return b.native("Transpose", result, x, perm=op.order)


def broadcast(b: OnnxLowering, op: ops.Broadcast, result: TensorType, x: Node) -> Node:
    factors = [new if old == 1 else 1 for old, new in zip(x.shape, result.shape, strict=True)]
    return b.native("Expand", result, x, b.dims(factors))


def dynamic_broadcast(b: OnnxLowering, op: ops.DynamicBroadcast, result: TensorType, x: Node) -> Node:
    shape = b.dims(op.shape)
    if not b.works_around("inferable_shapes"):
        return b.native("Expand", result, x, shape)
    # Shape inference takes no dynamic dimension for 1, so it sees the Expand change nothing, and believes the Reshape.
    wanted = b.elementwise("select", b.elementwise("equal", b.native("Shape", shape.type, x), 1), shape, 1)
    return b.native("Reshape", result, b.native("Expand", result, x, wanted), shape)


def slice_(b: OnnxLowering, op: ops.Slice, result: TensorType, x: Node) -> Node:
    cuts = []
    for axis, (length, start, size, step) in enumerate(zip(x.shape, op.starts, op.sizes, op.steps, strict=True)):
        if step < 0 and not at_least(size, 1) and start != length - 1:
            # Slice clamps a backward start into the axis, and so might take an element where none is wanted.
            forward = ops.Slice(
                with_item(op.starts, axis, start + (size - 1) * step), op.sizes, with_item(op.steps, axis, -step)
            )
            return b.reverse(b.apply(forward, x), [axis])
        if (start, size, step) != (0, length, 1):
            cuts.append((*_bounds(length, start, start + size * step, step), axis, step))
    if not cuts:
        return x
    starts, ends, axes, steps = (b.dims(column) for column in zip(*cuts, strict=True))
    return b.native("Slice", result, x, starts, ends, axes, *([steps] if set(op.steps) != {1} else []))


def _bounds(length: Dim, start: Dim, end: Dim, step: int) -> tuple[Dim, Dim]:
    """Slice's start and end, counted from the end of the axis where that makes them constant."""

    def constant(place: Dim) -> int | None:
        if isinstance(place, int) and place >= 0:
            return place
        from_end = place - length
        return from_end if isinstance(from_end, int) and from_end < 0 else None

    first, last = constant(start), constant(end)
    if last is None and (at_least(end, length) if step > 0 else at_least(-1, end)):
        last = _FAR if step > 0 else -_FAR
    if first is not None and last is not None:
        return first, last
    return (start, end) if step > 0 else (start - length, end - length)


def pad(b: OnnxLowering, op: ops.Pad, result: TensorType, x: Node) -> Node | None:
    if 0 in x.shape:
        return b.full(result, op.value)
    lows, highs = zip(*op.pads, strict=True) if op.pads else ((), ())
    if op.mode == "symmetric" and not {*lows, *highs} <= {0, 1}:
        return None
    amounts = b.dims(lows + highs)
    if op.mode != "constant":
        return b.native("Pad", result, x, amounts, mode="reflect" if op.mode == "reflect" else "edge")
    return b.native("Pad", result, x, amounts, *([b.constant(op.value, x.dtype)] if op.value else []))


def concat(b: OnnxLowering, op: ops.Concat, result: TensorType, *parts: Node) -> Node:
    filled = [part for part in parts if part.shape[op.axis] != 0]
    return filled[0] if len(filled) == 1 else b.native("Concat", result, *filled, axis=op.axis)


def blocks(b: OnnxLowering, op: ops.DepthToSpace | ops.SpaceToDepth, result: TensorType, x: Node) -> Node | None:
    """ONNX's two ops order the channels as TensorFlow's do."""
    op_type = type(op).__name__
    return b.native(op_type, result, x, blocksize=op.block) if b.runs(op_type, x.dtype) else None


def gather(b: OnnxLowering, op: ops.Gather, result: TensorType, x: Node, indices: Node) -> Node:
    indices = checked_indices(b, indices, x.shape[op.axis])
    if op.axis == x.rank - 1 >= 3 and indices.constant is None:  # four times as fast as Gather on an image's columns
        return b.native("GatherElements", result, x, b.broadcast(indices, result.shape), axis=op.axis)
    return b.native("Gather", result, x, indices, axis=op.axis)


def scatter(b: OnnxLowering, op: ops.Scatter, result: TensorType, x: Node, indices: Node, updates: Node) -> Node | None:
    if 0 in updates.shape:
        return x
    if b.opset < _COMBINES_FROM[op.combine]:
        return None
    indices = checked_indices(b, indices, x.shape[op.axis])
    if (op.combine, op.axis, indices.shape) == ("replace", 0, (1,)):
        return b.native("ScatterND", result, x, b.cast(b.reshape(indices, (1, 1)), INT64), updates)
    # ONNX Runtime's ScatterND works in threads, which lose updates where indices repeat.
    ones: tuple[Dim, ...] = (1,) * x.rank
    places = b.broadcast(b.reshape(indices, with_item(ones, op.axis, indices.shape[0])), updates.shape)
    combined = {} if op.combine == "replace" else {"reduction": op.combine}
    return b.native("ScatterElements", result, x, places, updates, axis=op.axis, **combined)


def non_zero(b: OnnxLowering, op: ops.NonZero, result: TensorType, x: Node) -> Node:
    columns = b.native("NonZero", TensorType(INT64, result.shape[::-1]), x)
    b.locate(op.name, columns, 1)
    return b.transpose(columns, (1, 0))


def cumulate(b: OnnxLowering, op: ops.Cumulate, result: TensorType, x: Node) -> Node | None:
    return b.native("CumSum", result, x, b.dims(op.axis)) if op.kind == "sum" else None
