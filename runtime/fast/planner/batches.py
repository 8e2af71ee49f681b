"""Splits a large batch into small ones, which stay in the cache and can run side by side without any waiting."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tf2ir.ir import Builder, Graph, Node, ops
from tf2ir.ir.dims import names_in, substitute, symbol
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.tensor_type import Array, Shape, TensorType, static
from tf2ir.runtime.fast.execution.step import even_parts
from tf2ir.runtime.fast.planner.layers import is_pointwise, nanoseconds

CHUNK_ELEMENTS = 1 << 20
"""A chunk holds as many items as keep its largest value to about this size."""

MIN_THREADED_NANOSECONDS = 400_000
MIN_THREADED_LAYER_NANOSECONDS = 55_000
"""Below these, in all and for the average layer, threads lose more in waiting than they gain."""


class Job(NamedTuple):
    """Some items of the batch, and the threads that share each layer of them."""

    items: slice
    threads: int
    key: Hashable
    """Equal for jobs that one plan can run."""


class Workload:
    """A graph of known sizes, and the jobs in which it runs: some of one thread side by side, then perhaps one more."""

    def __init__(self, graph: Graph, sizes: tuple[int, ...], threads: int) -> None:
        self.graph, self._sizes = graph, sizes
        self._batch = 1
        computed = [node for node in graph.nodes if node.operands]
        self._largest = max((static(node.type.size) for node in computed), default=0)
        self._nanoseconds = sum(map(nanoseconds, computed))
        self._layers = sum(not (is_pointwise(node.op) or node.kind == "reshape") for node in computed) or 1
        self.side_by_side, self.last = self._jobs(threads)

    def _job(self, items: slice, threads: int) -> Job:
        return Job(items, threads, (self._sizes, items.stop - items.start, threads))

    def _jobs(self, threads: int) -> tuple[list[Job], list[Job]]:
        if self._nanoseconds < MIN_THREADED_NANOSECONDS and self._largest <= CHUNK_ELEMENTS:
            return [], [self._job(slice(0, 1), 1)]
        batch = self._batch = _separable_batch(self.graph) or 1
        chunk = max(1, CHUNK_ELEMENTS * batch // max(self._largest, 1))
        # Where items are large, an odd one out is shared among the threads rather than left to one.
        shared = batch % threads if batch < 8 * threads else 0
        count = min(batch - shared, math.ceil((batch - shared) / (chunk * threads)) * threads)
        side_by_side = [self._job(items, 1) for items in even_parts(batch - shared, count)]
        work = self._nanoseconds * shared / batch
        pays = work > max(MIN_THREADED_NANOSECONDS, self._layers * MIN_THREADED_LAYER_NANOSECONDS)
        if len(side_by_side) == 1 and not shared:
            return [], side_by_side
        return side_by_side, [self._job(slice(batch - shared, batch), threads if pays else 1)] if shared else []

    def part(self, arrays: Sequence[Array], job: Job) -> Sequence[Array]:
        """A job's part of the inputs or the outputs."""
        if self._batch == 1:
            return arrays
        start, stop = job.items.start, job.items.stop
        return [x[len(x) // self._batch * start : len(x) // self._batch * stop] for x in arrays]

    def graph_of(self, job: Job) -> Graph:
        size = job.items.stop - job.items.start
        return self.graph if size == self._batch else _with_batch(self.graph, self._batch, size)


def _separable_batch(graph: Graph) -> int | None:
    """The length of the first axis of all inputs and outputs, if no op mixes the items along it. Sizes are known."""
    lengths = {node.shape[0] if node.rank else 0 for node in graph.inputs.values()}
    batch = static(lengths.pop()) if len(lengths) == 1 else 0
    if batch < 2:
        return None
    batched = set(graph.inputs.values())
    for node in graph.nodes:
        flags = [operand in batched for operand in node.operands]
        if any(flags):
            if not node.rank or static(node.shape[0]) % batch or not _keeps_items_apart(node, flags):
                return None
            batched.add(node)
    return batch if batched.issuperset(graph.outputs.values()) else None


def is_itemwise(graph: Graph, name: str) -> bool:
    """Whether that size counts the items on the first axis of some inputs and all outputs, and has no other effect."""
    count, batched = symbol(name), set[Node]()
    for node in graph.nodes:
        op, flags = node.op, [operand in batched for operand in node.operands]
        if not any(flags) and name not in op.named_sizes():
            continue
        if not node.rank or any(name in names_in(dim) for dim in node.shape[1:]):
            return False
        if isinstance(op, ops.Input):
            fits = node.shape[0] == count
        else:
            only_shapes = isinstance(op, ops.Reshape | ops.Broadcast) or (
                isinstance(op, ops.Slice) and not any(map(names_in, op.starts))
            )
            fits = any(flags) and (only_shapes or name not in op.named_sizes()) and _keeps_items_apart(node, flags)
        if not fits or node.shape[0] != substitute(node.shape[0], {name: 1}) * count:
            return False
        batched.add(node)
    return batched.issuperset(graph.outputs.values())


def _keeps_items_apart(node: Node, batched: list[bool]) -> bool:
    """A batched value's first axis holds equal runs of elements, one for each item. Any other is the same for all."""
    maps = node.op.axis_maps([operand.type for operand in node.operands])
    return isinstance(node.op, ops.Reshape) or all(
        axes.passes(0, 0) if flag else all(n == 1 for axis, n in enumerate(operand.shape) if axes.passes(axis, 0))
        for operand, axes, flag in zip(node.operands, maps, batched, strict=True)
    )


def _with_batch(graph: Graph, batch: int, size: int) -> Graph:
    """Node for node, the graph that takes `size` items in place of its separable `batch`."""

    def resized(shape: Shape) -> Shape:
        return with_item(shape, 0, shape[0] // batch * size)

    builder = Builder()
    rebuilt: dict[Node, Node] = {}
    for node in graph.nodes:
        op, operands = node.op, tuple(rebuilt[operand] for operand in node.operands)
        if isinstance(op, ops.Input):
            op = replace(op, type=TensorType(node.dtype, resized(node.shape)))
        elif operands == node.operands:
            rebuilt[node] = builder.adopt(node)
            continue
        elif isinstance(op, ops.Reshape | ops.Broadcast):
            op = replace(op, shape=resized(op.shape))
        elif isinstance(op, ops.Slice):
            op = replace(op, sizes=resized(op.sizes))
        builder.origin = node.origin
        rebuilt[node] = builder.apply(op, *operands)
    return builder.finish({name: rebuilt[node] for name, node in graph.outputs.items()})
