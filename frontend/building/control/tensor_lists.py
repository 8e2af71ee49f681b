"""TensorFlow's lists and arrays of tensors, as ordinary tensors. No list reaches the IR."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import expanded
from tf2ir.ir import ConversionError, Dim, Node, ops
from tf2ir.ir.dims import maximum, minimum
from tf2ir.ir.frozen import cached_property, frozen
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import DType, Shape

PartialShape = tuple[Dim | None, ...] | None


class FirstIterationError(ConversionError):
    """An error that may go away after a loop's first iteration, such as a read of a list with no items yet."""


class Write(NamedTuple):
    position: Node
    item: Node
    grows: bool


@dataclass
class Watch:
    """Tells a loop whether its body looked into a list, or only wrote to it."""

    was_read: bool = False


@frozen(eq=False)
class TensorList:
    """`elements` holds the items along its first axis. It is None until a write shows their shape; unset items are
    zeros.

    Where items differ in their first size, `elements` holds their rows in the order of writing, and `spans` the first
    row and the row count of each item: -1 for one that is unset. `writes` are applied only when the list is read, so
    that a loop can stack them instead.
    """

    dtype: DType
    length: Dim
    declared: PartialShape = None
    is_uniform: bool = False
    """Whether the graph promises that all items have one shape."""
    grows: bool = False
    elements: Node | None = None
    spans: Node | None = None
    writes: tuple[Write, ...] = ()
    watch: Watch | None = None

    @cached_property
    def _settled(self) -> list[TensorList]:
        """Holds this list with its writes applied, once it has been read."""
        return []

    @property
    def parts(self) -> list[Node]:
        """The tensors that make up a settled list."""
        return [part for part in (self.elements, self.spans) if part is not None]

    @property
    def item_shape(self) -> Shape:
        """The shape of a settled list's items. For a ragged one, the first size counts the rows of all."""
        if self.elements is None:
            return ()
        return self.elements.shape[1:] if self.spans is None else self.elements.shape

    def with_parts(self, parts: Sequence[Node]) -> TensorList:
        length = parts[-1].shape[0] if parts else self.length
        elements, spans, *_ = *parts, None, None
        return replace(self, length=length, elements=elements, spans=spans, writes=(), watch=None)

    @property
    def may_be_ragged(self) -> bool:
        return not self.is_uniform and (self.declared is None or self.declared[:1] == (None,))

    def written(self, index: Node, item: Node, grows: bool = False) -> TensorList:
        require(item.dtype == self.dtype, f"the list holds {self.dtype}, and the item is {item.type}")
        base = self._settled[0] if self._settled else self
        return replace(base, writes=(*base.writes, Write(index, item, grows or self.grows)))

    def settled(self, b: FoldingBuilder) -> TensorList:
        """The list with its writes applied."""
        if self.watch:
            self.watch.was_read = True
        if self.writes and not self._settled:
            self._settled.append(self._applied(b))
        return self._settled[0] if self.writes else self

    def _applied(self, b: FoldingBuilder) -> TensorList:
        result = self.with_parts(self.parts)
        indices = [None if write.position.constant is None else write.position.constant.item() for write in self.writes]
        if indices == list(range(len(indices))) and len({(w.item.shape, w.grows) for w in self.writes}) == 1:
            items = b.concat([expanded(b, write.item, 0) for write in self.writes], 0)
            return result.scattered(b, b.constant(np.arange(len(indices))), items, self.writes[0].grows)
        for index, item, grows in self.writes:
            result = result.scattered(b, b.reshape(index, [1]), expanded(b, item, 0), grows)
        return result

    def shaped(self, b: FoldingBuilder, shape: Shape, is_ragged: bool = False) -> TensorList:
        """A settled list with tensors to hold it: for items of this shape, unless it has them already."""
        if self.spans is not None or (self.elements is not None and not is_ragged):
            return self
        if self.elements is None:
            elements = b.filled(0, self.dtype, (0, *shape[1:]) if is_ragged else (self.length, *shape))
            return self.with_parts([elements, _unset_spans(b, self.length)] if is_ragged else [elements])
        return self.with_parts([_rows(b, self.elements), _spans(b, 0, self.elements)])

    def read(self, b: FoldingBuilder, index: Node, shape: PartialShape) -> Node:
        for write in reversed(self.writes):
            if index.constant is None or write.position.constant is None:
                break
            if write.position.constant == index.constant:
                return write.item
        elements, spans = self._tensors(b, shape)
        if spans is None:
            return b.gather(elements, index, 0)
        start, count = _columns(b, b.gather(spans, b.reshape(index, [1]), 0))
        return b.gather(elements, b.add(start, b.positions(size_of(b, count))), 0)

    def gathered(self, b: FoldingBuilder, indices: Node | None, shape: PartialShape) -> Node:
        """The items at these indices, or all of them, along a new first axis."""
        elements, spans = self._tensors(b, shape)
        if indices is not None:
            elements, spans = (
                (rows_at(b, elements, indices), None) if spans is None else (elements, rows_at(b, spans, indices))
            )
        if spans is None:
            return elements
        rows, longest = _joined(b, elements, spans)
        return b.reshape(rows, (spans.shape[0], longest, *rows.shape[1:]))

    def concatenated(self, b: FoldingBuilder, shape: PartialShape) -> tuple[Node, Node]:
        """The items joined along their first axis, and their sizes on it."""
        known = self.declared if shape is None else shape
        if self.length == 0 and known:
            shape = (known[0] or 0, *known[1:])
        elements, spans = self._tensors(b, shape)
        if spans is None:
            return _rows(b, elements), b.broadcast(b.dims(elements.shape[1]), elements.shape[:1])
        return _joined(b, elements, spans)[0], _columns(b, spans)[1]

    def scattered(self, b: FoldingBuilder, indices: Node, items: Node, grows: bool = False) -> TensorList:
        require(items.dtype == self.dtype and items.rank > 0, f"a list of {self.dtype} cannot take {items.type}")
        require(indices.rank == 1 and indices.dtype.kind == "i", f"the indices must be a vector, not {indices.type}")
        count = b.guards.equal(indices.shape[0], items.shape[0], "the count of indices and of items")
        base, is_range = self.settled(b), _is_range(indices)
        if grows or self.grows:
            length = maximum(base.length, count) if is_range else _length_to_hold(b, base.length, indices)
            base = base.resized(b, length)
        if is_range and (base.length == count or base.elements is None):
            b.guards.at_least(base.length, count, "the list must hold its items")
            return base.with_parts([b.pad_axis(items, 0, (0, base.length - count))])
        differs = base.elements is not None and base.may_be_ragged and _differ_in_rows(b, base.elements, items)
        elements, *spans = base.shaped(b, items.shape[1:], differs).parts
        if not spans:
            return base.with_parts([b.apply(ops.Scatter(0, "replace"), elements, indices, items)])
        written = b.apply(ops.Scatter(0, "replace"), spans[0], indices, _spans(b, elements.shape[0], items))
        return base.with_parts([b.concat([elements, _rows(b, items)], 0), written])

    def split(self, b: FoldingBuilder, rows: Node, counts: Node) -> TensorList:
        """The list whose items are runs of these rows."""
        require(rows.rank > 0 and counts.rank == 1, f"{rows.type} cannot be split by {counts.type}")
        if counts.constant is not None and len(sizes := set(counts.constant.tolist())) == 1:
            return self.with_parts([b.reshape(rows, (counts.shape[0], *sizes, *rows.shape[1:]))])
        counts = expanded(b, b.cast(counts, np.int64), 1)
        return self.with_parts([rows, b.concat([b.sub(b.apply(ops.Cumulate(0, "sum"), counts), counts), counts], 1)])

    def resized(self, b: FoldingBuilder, length: Dim) -> TensorList:
        base = self.settled(b)
        if base.elements is None:
            return replace(base, length=length)
        kept, (*rows, items) = minimum(length, base.length), base.parts
        items = b.slice_axis(items, 0, 0, kept)
        if rows and length != kept:
            return base.with_parts([*rows, b.concat([items, _unset_spans(b, length - kept)], 0)])
        return base.with_parts([*rows, b.pad_axis(items, 0, (0, length - kept))])

    def _tensors(self, b: FoldingBuilder, shape: PartialShape) -> tuple[Node, Node | None]:
        base = self.settled(b)
        if base.elements is not None:
            return base.elements, base.spans
        stated = [known for known in (shape, self.declared) if known is not None]
        sizes = [next((size for size in both if size is not None), None) for both in zip(*stated, strict=False)]
        if not stated or None in sizes:
            raise FirstIterationError("no item of the list is set yet, and the graph does not give their shape")
        return base.shaped(b, tuple(size for size in sizes if size is not None)).parts[0], None


def size_of(b: FoldingBuilder, count: Node) -> Dim:
    """One integer as a size."""
    size = b.size(count)
    b.guards.at_least(size, 0, "a count")
    return size


def rows_at(b: FoldingBuilder, x: Node, indices: Node, axis: int = 0) -> Node:
    """A gather, or a slice where that does the same."""
    if not _is_range(indices):
        return b.gather(x, indices, axis)
    b.guards.at_least(x.shape[axis], indices.shape[0], "the axis must hold the items that are read")
    return b.slice_axis(x, axis, 0, indices.shape[0])


def _is_range(indices: Node) -> bool:
    array = indices.constant
    return isinstance(indices.op, ops.Iota) or (array is not None and np.array_equal(array, np.arange(array.size)))


def _length_to_hold(b: FoldingBuilder, length: Dim, indices: Node) -> Dim:
    if indices.shape == (1,) and (indices.constant is not None or isinstance(indices.op, ops.Dims)):
        return maximum(length, size_of(b, indices) + 1)
    end = b.add(b.cast(b.reduce("max", indices, [0]), np.int64), 1)
    return length + size_of(b, b.sub(b.elementwise("max", end, b.dims(length)), b.dims(length)))


def _differ_in_rows(b: FoldingBuilder, elements: Node, items: Node) -> bool:
    old, new = elements.shape[1:2], items.shape[1:2]
    return bool(old and new) and old != new and not b.guards.holds_equal(old[0], new[0])


def _rows(b: FoldingBuilder, items: Node) -> Node:
    require(items.rank >= 2, "scalar items have no first axis")
    return b.reshape(items, (items.shape[0] * items.shape[1], *items.shape[2:]))


def _spans(b: FoldingBuilder, start: Dim, items: Node) -> Node:
    indices = expanded(b, b.positions(items.shape[0]), 1)
    return b.add(b.mul(indices, b.dims([items.shape[1], 0])), b.dims([start, items.shape[1]]))


def _unset_spans(b: FoldingBuilder, count: Dim) -> Node:
    return b.broadcast(b.dims([0, -1]), (count, 2))


def _columns(b: FoldingBuilder, spans: Node) -> list[Node]:
    return [b.reshape(b.slice_axis(spans, 1, column, 1), spans.shape[:1]) for column in (0, 1)]


def _joined(b: FoldingBuilder, rows: Node, spans: Node) -> tuple[Node, Dim]:
    """The rows in the order of the items, and the size of the longest item. An unset item makes that size fail."""
    starts, counts = (expanded(b, column, 1) for column in _columns(b, spans))
    is_unset = b.elementwise("less", b.reduce("min", counts, [0]), 0)
    longest = size_of(b, b.elementwise("select", is_unset, -1, b.elementwise("max", b.reduce("max", counts, [0]), 0)))
    steps, size = b.positions(longest), spans.shape[0] * longest
    kept = b.non_zero(b.reshape(b.elementwise("less", steps, counts), [size]))
    order = b.gather(b.reshape(b.add(starts, steps), [size]), b.reshape(kept, kept.shape[:1]), 0)
    return b.gather(rows, order, 0), longest
