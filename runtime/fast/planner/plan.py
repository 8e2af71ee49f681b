"""A graph of known sizes, turned into buffers and a schedule of NumPy calls on them."""

from collections import Counter, deque
from collections.abc import Container, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tf2ir.ir import ConversionError, Graph, Node, ops
from tf2ir.ir.errors import blaming
from tf2ir.ir.tensor_type import Array, static_shape
from tf2ir.runtime.fast.execution.memory import Arena, Block, broadcast_view, bytes_for, reshaped
from tf2ir.runtime.fast.execution.schedule import Schedule
from tf2ir.runtime.fast.execution.step import Step, WeightCache
from tf2ir.runtime.fast.kernels import lists, unplanned
from tf2ir.runtime.fast.kernels.epilogue import Epilogue, Link, elementwise
from tf2ir.runtime.fast.kernels.planar import memory_order, stored_shape
from tf2ir.runtime.fast.planner import forks, layers, orders
from tf2ir.runtime.reference import KERNELS
from tf2ir.runtime.reference.selection import scatter_in_place

REUSE_DELAY = 2
"""With several threads, a dead buffer rests for this many steps, so that a writer need not wait for its readers."""


class PlannedLayer(NamedTuple):
    position: int
    kernel: str


class Plan:
    """Serves one call at a time: fill its inputs, run it, and read its outputs.

    `noisy` holds the positions of the convs that may approximate. A run keeps all but the first `donated` inputs.
    """

    def __init__(self, graph: Graph, threads: int, cache: WeightCache, noisy: Container[int], donated: int) -> None:
        self.schedule = Schedule(threads)
        self.layers: list[PlannedLayer] = []
        self._weights: list[Array] = []
        positions = {node: position for position, node in enumerate(graph.nodes)}
        fused, fork = layers.fuse(graph), None
        planar = orders.choose(graph, fused, lambda node: positions[node] in noisy)
        fixed = layers.fixed_values(fused)
        buffers = _Buffers(graph, REUSE_DELAY if threads > 1 else 0, planar.values, fixed)
        self.inputs = [buffers.allocate_input(node, k < donated) for k, node in enumerate(graph.inputs.values())]
        for layer in fused:
            if (head := layer[0]) in fixed and not head.operands:
                buffers.view(head, KERNELS[type(head.op)](head.op), None)
            elif head in fixed:
                _run_once(layer, buffers, head in planar.layers)
        fused = [layer for layer in fused if layer[0].operands and layer[0] not in fixed]
        for layer, side in zip(fused, forks.sides(fused, threads), strict=True):
            if side and side.fork != fork:
                fork = side.fork
                buffers.end_step()
            head = layer[0]
            step = Step(self.schedule.lanes_of(side), positions[head], cache, positions[head] in noisy, len(layer))
            kernel = _plan_layer(step, layer, buffers, head in planar.layers)
            if kernel is not None:
                self.schedule.end_step(side)
                self.layers.append(PlannedLayer(positions[head], kernel))
                self._weights += step.weights
                if side is None:  # a fork counts as one step, or one side could get a buffer that the other still reads
                    buffers.end_step()
            buffers.release_operands(layer)
        self.outputs = [buffers.arrays[node] for node in graph.outputs.values()]
        self.calls = self.schedule.calls()
        self.size = (
            buffers.arena.size
            + buffers.kept.size
            + sum(x.nbytes for lane in self.schedule.lanes for x in lane.frames.values())
        )

    def fill(self, arrays: Sequence[Array]) -> None:
        for buffer, array in zip(self.inputs, arrays):  # noqa: B905 (A strict `zip` takes twice as long to start.)
            buffer[...] = array

    def run(self) -> None:
        for call in self.calls:
            call()


class _Buffers:
    """The array of each node, and the blocks of the arena that live nodes hold."""

    def __init__(self, graph: Graph, delay: int, planar: Container[Node], fixed: Container[Node]) -> None:
        self.arena = Arena(sum(bytes_for(static_shape(x.shape), x.dtype) for x in graph.nodes if x.constant is None))
        self.arrays: dict[Node, Array] = {}
        self.kept = Arena(0)
        """For the values that are the same in every run."""
        self.homes = {part: home for part, home in layers.find_homes(graph).items() if part not in fixed}
        self._graph, self._planar, self._fixed = graph, planar, fixed
        self._blocks: dict[Node, Block | None] = {}
        self._reads = Counter(operand for node in graph.nodes for operand in node.operands)
        self._reads.update(graph.outputs.values())
        self._donated: set[Block] = set()
        self._resting: deque[list[Block]] = deque([] for _ in range(delay + 1))

    def allocate_input(self, node: Node, is_donated: bool) -> Array:
        """The plan itself holds the block, so that it is never used for another value."""
        array, block = self.arena.allocate(static_shape(node.shape), node.dtype)
        block.holders += 1
        self._hold(node, array, block)
        if is_donated:
            self._donated.add(block)
        return array

    def allocate(self, node: Node) -> Array:
        """The node's buffer, which may be a part of a concat's."""
        nested = [node]
        while nested[-1] not in self.arrays and nested[-1] in self.homes:
            nested.append(self.homes[nested[-1]].concat)
        outermost = nested.pop()
        if outermost not in self.arrays:
            is_fixed = outermost in self._fixed
            array, block = self._new_buffer(outermost, self.kept if is_fixed else self.arena)
            self._hold(outermost, array, None if is_fixed else block)
        for part in reversed(nested):
            concat, region = self.homes[part]
            self.view(part, self.arrays[concat][region], concat)
        return self.arrays[node]

    def _new_buffer(self, node: Node, arena: Arena) -> tuple[Array, Block]:
        """Attention stores its heads side by side, as its reader wants them, which saves a copy."""
        user = self._graph.sole_user(node) if isinstance(node.op, ops.Attention) else None
        if user and isinstance(user.op, ops.Transpose) and user.op.order[-1] == node.rank - 1:
            array, block = arena.allocate(static_shape(user.shape), node.dtype)
            return array.transpose(np.argsort(user.op.order)), block
        is_planar = node in self._planar
        array, block = arena.allocate(stored_shape(static_shape(node.shape), is_planar), node.dtype)
        return memory_order(array, is_planar), block

    def view(self, node: Node, array: Array, of: Node | None) -> None:
        self._hold(node, array, None if of is None else self._blocks[of])

    def _hold(self, node: Node, array: Array, block: Block | None) -> None:
        self.arrays[node], self._blocks[node] = array, block
        if block:
            block.holders += 1

    def can_overwrite(self, node: Node) -> bool:
        """Whether it has one reader left, and is the last value that lives in a donated input's block."""
        block = self._blocks[node]
        is_last = block is not None and block in self._donated and block.holders == 2
        return is_last and self._reads[node] == 1 and self.arrays[node].flags.c_contiguous

    def release_operands(self, layer: list[Node]) -> None:
        for node in layer:
            for operand in node.operands:
                self._reads[operand] -= 1
                if (block := self._blocks.get(operand)) and not self._reads[operand]:
                    block.holders -= 1
                    if not block.holders:
                        self._resting[-1].append(block)
        self._free(self._resting[0])

    def end_step(self) -> None:
        self._resting.rotate(-1)

    def _free(self, blocks: list[Block]) -> None:
        while blocks:
            self.arena.free(blocks.pop())


def _run_once(layer: list[Node], buffers: _Buffers, is_planar: bool) -> None:
    schedule = Schedule(1)
    _plan_layer(Step(schedule.lanes, None, WeightCache(), False), layer, buffers, is_planar)
    schedule.end_step()
    for call in schedule.calls():
        call()


def _plan_layer(step: Step, layer: list[Node], buffers: _Buffers, is_planar: bool) -> str | None:
    """Plan a layer's calls, and name its kernel. A layer that is a view has neither."""
    head, op = layer[0], layer[0].op
    operands = [buffers.arrays[operand] for operand in head.operands]
    if layers.is_view(op):
        return _plan_view(step, head, operands[0], buffers)
    if lists.is_write(head) and head not in buffers.homes and buffers.can_overwrite(head.operands[0]):
        # Or a loop that fills a list would copy it on each iteration.
        buffers.view(head, step.lanes[0].call(_put, head, *operands[1:], out=operands[0]), head.operands[0])
        return "scatter in place"
    out = np.atleast_1d(buffers.allocate(layer[-1]))  # since kernels take any scalar for a constant
    if isinstance(op, ops.Concat):
        for part, array, region in zip(head.operands, operands, layers.concat_regions(head), strict=True):
            if array.size and buffers.homes.get(part) != (head, region):
                elementwise(step, Epilogue(out[region], []), array)
        return "concat" if any(lane.share.calls for lane in step.lanes) else None
    if not layers.has_fast_kernel(head):
        step.lanes[0].call(_run_unplanned, head, unplanned.kernel_for(head, op), *operands, out=out)
        return f"plain {head.kind}"
    if layers.is_pointwise(op):
        source = head.operands[-1 if head.kind == "select" else 0]
        epilogue = _epilogue(out, [source, *layer], buffers, is_planar)
        elementwise(step, epilogue, broadcast_view(buffers.arrays[source], out.shape))
        return "+".join(node.kind for node in layer)
    kernel = layers.KERNELS[type(op)](step, _epilogue(out, layer, buffers, is_planar), op, *operands)
    return "+".join([kernel, *(node.kind for node in layer[1:])])


def _plan_view(step: Step, node: Node, x: Array, buffers: _Buffers) -> str | None:
    view: Array | None
    match op := node.op:
        case ops.Reshape():
            view = reshaped(x, static_shape(op.shape))
        case ops.Broadcast():
            view = broadcast_view(x, static_shape(op.shape))
        case _:
            view = unplanned.kernel_for(node, op)(x)
    if view is not None:
        buffers.view(node, view, node.operands[0])
        return None
    elementwise(step, Epilogue(buffers.allocate(node).reshape(x.shape), []), x)
    return "copy"


def _epilogue(out: Array, chain: list[Node], buffers: _Buffers, is_planar: bool) -> Epilogue:
    """The epilogue that takes the first node's value through the others."""

    def operand(node: Node) -> Array:
        array = buffers.arrays[node]
        return array.reshape(()) if array.size == 1 and not array.flags.writeable else broadcast_view(array, out.shape)

    def link(source: Node, node: Node) -> Link:
        return Link(node.op, [None if x is source else operand(x) for x in node.operands], source.dtype)

    return Epilogue(out, [link(*pair) for pair in pairwise(chain)], is_planar)


def _put(node: Node, indices: Array, items: Array, out: Array) -> None:
    assert isinstance(node.op, ops.Scatter)
    with blaming(node.label):
        scatter_in_place(node.op, out, indices, items)


def _run_unplanned(node: Node, kernel: unplanned.Kernel, *operands: Array, out: Array) -> None:
    try:
        out[...] = kernel(*operands)
    except ConversionError as error:
        raise error.at(node.label) from None
