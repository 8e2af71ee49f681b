"""Writes and lengthens what a loop carries where it lies. A copy on each iteration would make the loop's time
quadratic.

Only memory that this module allocated is changed, and only through a writeable view. So whoever runs one of these
updates, a loop or a branch passes its operands through `protected` first.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.buffer_donation import owner_of
from tf2ir.ir.tensor_type import Array, static
from tf2ir.runtime.reference.selection import scatter_in_place


class _Room(np.ndarray[Any, np.dtype[np.uint8]]):
    """The memory of one list, perhaps with space for more items."""


def updates(body: Graph) -> set[Node]:
    """The nodes that write to what a body is given, or add rows at its end."""
    given, found = set(body.inputs.values()), set()
    for node in body.nodes:
        if node.operands and (isinstance(node.op, ops.Result) or node.operands[0] in given):
            if is_write(node) or _appends(node.op):
                found.add(node)
            if node in found or isinstance(node.op, ops.Result | ops.Reshape | ops.Slice):
                given.add(node)
    return found


def is_write(node: Node) -> bool:
    """Sums of half precision are left out, since they must round only once."""
    return isinstance(node.op, ops.Scatter) and (node.op.combine == "replace" or node.dtype != np.float16)


def _appends(op: ops.Op) -> bool:
    if isinstance(op, ops.Pad):
        padded = [(axis, side) for axis, pair in enumerate(op.pads) for side, pad in enumerate(pair) if pad != 0]
        return op.mode == "constant" and padded == [(0, 1)]
    return isinstance(op, ops.Concat) and op.axis == 0


def protected(operands: Sequence[Array], needed: Iterable[Array | tuple[Array, ...]]) -> list[Array]:
    """The operands, of which those that share a room with a value that is still `needed` have become read-only."""
    rooms = list(map(_writeable_room, operands))
    if all(room is None for room in rooms):
        return list(operands)
    others = [x for value in needed for x in (value if isinstance(value, tuple) else (value,))]
    return [
        _read_only(x) if room is not None and any(np.may_share_memory(room, other) for other in others) else x
        for x, room in zip(operands, rooms, strict=True)
    ]


def _writeable_room(x: Array) -> _Room | None:
    return owner if x.flags.writeable and isinstance(owner := owner_of(x), _Room) else None


def _read_only(x: Array) -> Array:
    view = x.view()
    view.setflags(write=False)
    return view


def _in_room(x: Array, added_rows: int = 0) -> Array:
    """`x` where it may be changed, followed by unset rows. A full room is replaced by one of twice the size."""
    shape = (len(x) + added_rows, *x.shape[1:])
    size, room = math.prod(shape) * x.itemsize, _writeable_room(x)
    if room is not None and size <= room.size and x.flags.c_contiguous and x.ctypes.data == room.ctypes.data:
        return np.ndarray(shape, x.dtype, room)
    moved: Array = np.ndarray(shape, x.dtype, _Room(2 * size if added_rows else size, np.uint8))
    moved[: len(x)] = x
    return moved


def _scatter(op: ops.Scatter, x: Array, indices: Array, items: Array) -> Array:
    return scatter_in_place(op, _in_room(x), indices, items)


def _pad(op: ops.Pad, x: Array) -> Array:
    result = _in_room(x, static(op.pads[0][1]))
    result[len(x) :] = op.value
    return result


def _concat(op: ops.Concat, x: Array, *parts: Array) -> Array:
    result = _in_room(x, sum(map(len, parts)))
    np.concatenate((x[:0], *parts), out=result[len(x) :])
    return result


KERNELS: dict[type[ops.Op], Callable[..., Array]] = {ops.Scatter: _scatter, ops.Pad: _pad, ops.Concat: _concat}
