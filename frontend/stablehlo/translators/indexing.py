"""Ops that read or write elements at indices that may depend on the data."""

from collections.abc import Mapping, Sequence

import numpy as np

from tf2ir.frontend.building import scatters
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import dim_list, element_list, expanded, squeezed
from tf2ir.frontend.building.slices import clamped_start, dynamic_slice
from tf2ir.frontend.stablehlo.idioms import reduction_kind
from tf2ir.frontend.stablehlo.operation import Operation, matched
from tf2ir.frontend.stablehlo.translation import split, translates
from tf2ir.ir import ConversionError, Dim, Node, symbol
from tf2ir.ir.dims import at_least, names_in, product, substitute
from tf2ir.ir.ops.base import inverse, permute, require


@translates("dynamic_slice")
def _dynamic_slice(b: FoldingBuilder, op: Operation, x: Node, *starts: Node) -> Node:
    elements = [element_list(b, start, "a start")[0] for start in starts]
    return dynamic_slice(b, x, elements, op.axes("slice_sizes"), _clamped)


@translates("clamped_slice")
def _clamped_slice(b: FoldingBuilder, op: Operation, x: Node, starts: Node, sizes: Node, shape: Node) -> Node:
    for pair in zip(x.shape, dim_list(b, shape, "the shape", x.rank), strict=True):
        b.guards.equal(*pair, "the size of an axis that is sliced")
    elements = element_list(b, starts, "the starts", x.rank)
    return dynamic_slice(b, x, elements, dim_list(b, sizes, "the sizes", x.rank), _clamped)


def _clamped(b: FoldingBuilder, start: Dim, room: Dim) -> Dim:
    """Clamp a start. Where it is in range if no size is 0, as JAX assumes, a guard replaces the formula."""
    if start == 0 or room == 0:
        return 0
    from_one = {name: symbol(name) + 1 for name in names_in(start) | names_in(room)}
    if not all(at_least(substitute(margin, from_one), 0) for margin in (start, room - start)):
        return clamped_start(b, start, room)
    for margin in start, room - start:
        b.guards.at_least(margin, 0, "a slice must stay inside its axis")
    return start


@translates("dynamic_update_slice")
def _update_slice(b: FoldingBuilder, op: Operation, x: Node, update: Node, *starts: Node) -> Node:
    return scatters.dynamic_update_slice(b, x, update, starts)


@translates("gather", "dynamic_gather")
def _gather(b: FoldingBuilder, op: Operation, x: Node, indices: Node, *given: Node) -> Node:
    sizes: Sequence[Dim] = dim_list(b, given[0], "the slice sizes", x.rank) if given else op.axes("slice_sizes")
    mapped, own_batch = op.axes("start_index_map"), op.axes("operand_batching_dims")
    batch, starts = _starts(b, op, indices, mapped, own_batch, op.axes("start_indices_batching_dims"))
    kept = [axis for axis in range(x.rank) if axis not in own_batch + op.axes("collapsed_slice_dims")]
    wanted = _interleaved(op.axes("offset_dims"), kept, len(batch))
    if product(batch) == 1:
        elements = dict(zip(mapped, b.elements(indices, "the indices").flat, strict=True))
        window = dynamic_slice(b, x, [elements.get(axis, 0) for axis in range(x.rank)], sizes, _clamped)
        return b.reshape(window, [sizes[label] if label >= 0 else 1 for label in wanted])
    for axis in mapped:
        b.guards.at_least(x.shape[axis], sizes[axis], f"axis {axis} must hold a slice")
        starts[axis] = b.elementwise("clip", starts[axis], 0, b.dims(x.shape[axis] - sizes[axis]))
    moving = [axis for axis in sorted(starts) if sizes[axis] != x.shape[axis]] or sorted(starts)[:1]
    if not moving:  # No index moves the window, so a new axis stands in.
        x, sizes, moving = expanded(b, x, -1), [*sizes, 1], [x.rank]
        starts[moving[0]] = b.dims(0)
    x = b.slice(x, [0] * x.rank, [x.shape[axis] if axis in moving else sizes[axis] for axis in range(x.rank)])
    before, after = list(range(moving[0])), [axis for axis in range(moving[0], x.rank) if axis not in moving]
    spans = {axis: sizes[axis] for axis in moving if axis in kept}
    flat = _flat_indices(b, x, {axis: starts[axis] for axis in moving}, spans, batch)
    before_sizes, after_sizes = ([x.shape[axis] for axis in part if axis in kept] for part in (before, after))
    rows = b.reshape(
        b.transpose(x, before + moving + after), (*before_sizes, product(permute(x.shape, moving)), *after_sizes)
    )
    labels = [label for label in (*before, *range(-len(batch), 0), *spans, *after) if label < 0 or label in kept]
    return b.transpose(b.gather(rows, flat, len(before_sizes)), [labels.index(label) for label in wanted])


@translates("scatter")
def _scatter(b: FoldingBuilder, op: Operation, *operands: Node) -> Node:
    """A window that does not fit whole goes to a spare row. With `drops_elements`, only its elements outside do."""
    require(len(op.types) == 1, "it must update one tensor")
    (x, indices, updates), _ = split(op, operands)
    mapped, own_batch = op.axes("scatter_dims_to_operand_dims"), op.axes("input_batching_dims")
    batch, starts = _starts(b, op, indices, mapped, own_batch, op.axes("scatter_indices_batching_dims"))
    kept = [axis for axis in range(x.rank) if axis not in own_batch + op.axes("inserted_window_dims")]
    labels = _interleaved(op.axes("update_window_dims"), kept, len(batch))
    sizes = [updates.shape[labels.index(axis)] if axis in kept else 1 for axis in range(x.rank)]
    moving = [axis for axis in range(x.rank) if axis in starts or sizes[axis] != x.shape[axis] or axis not in kept]
    whole, spans = [axis for axis in range(x.rank) if axis not in moving], {k: sizes[k] for k in moving if k in kept}
    fits = b.constant(True)
    for axis in mapped:
        is_by_element = op.attributes.get("drops_elements", False) and spans.get(axis, 1) != 1
        index = _flat_indices(b, x, {axis: starts[axis]}, spans, batch) if is_by_element else starts[axis]
        nearest = b.elementwise("clip", index, 0, b.dims(x.shape[axis] - (1 if is_by_element else sizes[axis])))
        is_inside = b.elementwise("equal", nearest, index)
        if not is_by_element:
            is_inside = b.reshape(is_inside, (*is_inside.shape, *[1] * len(spans)))
        fits = b.elementwise("and", fits, is_inside)
    flat = _flat_indices(b, x, {axis: starts.get(axis) or b.dims(0) for axis in moving}, spans, batch)
    count, spare = product(permute(x.shape, moving)), int(fits.constant is None or not fits.constant.all())
    flat = b.elementwise("select", fits, flat, b.dims(count))
    updates = b.transpose(updates, [labels.index(label) for label in (*range(-len(batch), 0), *spans, *whole)])
    combine = _combination(op)
    if combine == "sub":
        combine, updates = "add", b.elementwise("neg", updates)
    ordered = b.transpose(x, moving + whole)
    rows = b.pad_axis(b.reshape(ordered, (count, *permute(x.shape, whole))), 0, (0, spare))
    rows = b.slice_axis(scatters.scatter_rows(b, rows, flat, updates, combine), 0, 0, count)
    return b.transpose(b.reshape(rows, ordered.shape), inverse(moving + whole))


def _combination(op: Operation) -> str:
    (body,) = op.bodies
    (old, new), (result,) = body.parameters, body.results
    if result is new or matched("subtract(old, new)", result, old=old, new=new):
        return "replace" if result is new else "sub"
    if (kind := reduction_kind(body)) is None:
        raise ConversionError("it combines elements otherwise than by replacing, a sum, a product or an extreme")
    return {"sum": "add", "prod": "mul"}.get(kind, kind)


def _starts(
    b: FoldingBuilder, op: Operation, indices: Node, mapped: list[int], own_batch: list[int], index_batch: list[int]
) -> tuple[tuple[Dim, ...], dict[int, Node]]:
    """Give the shape of the batch of windows, and their starts on each axis that the indices or the batch decide."""
    vector = op.attributes.get("index_vector_dim", 0)
    indices = b.cast(expanded(b, indices, -1) if vector == indices.rank else indices, np.int64)
    batch = indices.shape[:vector] + indices.shape[vector + 1 :]
    starts = {axis: squeezed(b, b.slice_axis(indices, vector, k, 1), [vector]) for k, axis in enumerate(mapped)}
    for axis, paired in zip(own_batch, index_batch, strict=True):
        starts[axis] = b.positions(indices.shape[paired], paired - 1 if paired > vector else paired, len(batch))
    return batch, starts


def _interleaved(window_axes: Sequence[int], kept: Sequence[int], batch_rank: int) -> list[int]:
    """Label each axis of the gathered elements with an axis of the operand, or a negative one of the batch."""
    windows, batches = iter(kept), iter(range(-batch_rank, 0))
    return [next(windows if axis in window_axes else batches) for axis in range(len(kept) + batch_rank)]


def _flat_indices(
    b: FoldingBuilder, x: Node, starts: Mapping[int, Node], spans: Mapping[int, Dim], batch: Sequence[Dim]
) -> Node:
    """Index each element of each window in the flattened axes of `starts`. The shape is [*batch, *spans]."""
    rank, flat = len(batch) + len(spans), None
    for axis, start in starts.items():
        start = b.with_rank(start, len(batch))
        index = b.reshape(start, (*start.shape, *[1] * len(spans)))
        if spans.get(axis, 1) != 1:
            index = b.add(index, b.positions(spans[axis], len(batch) + list(spans).index(axis), rank))
        flat = index if flat is None else b.add(b.mul(flat, b.dims(x.shape[axis])), index)
    return b.broadcast(flat or b.dims(0), (*batch, *spans.values()))
