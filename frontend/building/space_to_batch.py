"""SpaceToBatchND and BatchToSpaceND, which TensorFlow puts around a conv to dilate it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import dim_pairs, even_share, int_list
from tf2ir.ir import Dim, Node, Origin, ops
from tf2ir.ir.ops.base import require
from tf2ir.ir.window import layout_axes

MAX_STEPS_BETWEEN = 64

Pairs = list[tuple[Dim, Dim]]
AxisPositions = dict[int, int]
"""For each axis that is blocked, padded or cropped: where it stands in a value between the two ops."""


def space_to_batch(b: FoldingBuilder, x: Node, block_shape: Node, paddings: Node) -> Node:
    blocks, pads = _per_axis(b, x, block_shape, paddings, "paddings")
    results: list[Node] = []
    with b.guards_only_for(results):  # a dilated conv takes any size
        padded = b.pad(x, pads)
        sizes = [even_share(b, size, block, "a padded size") for size, block in zip(padded.shape, blocks, strict=True)]
        split = [part for size, block in zip(sizes, blocks, strict=True) for part in (size, block)]
        order = [*range(1, 2 * x.rank, 2), *range(0, 2 * x.rank, 2)]
        result = _regrouped(b, padded, split, order, [sizes[0] * math.prod(blocks), *sizes[1:]])
        results.append(result)
    if math.prod(blocks) > 1:
        b.batched[result] = x, blocks, pads
    return result


def batch_to_space(b: FoldingBuilder, x: Node, block_shape: Node, crops: Node) -> Node:
    blocks, cuts = _per_axis(b, x, block_shape, crops, "crops")
    if dilated := _as_dilated_convs(b, x, blocks, cuts):
        return dilated
    sizes = [even_share(b, x.shape[0], math.prod(blocks), "the batch"), *x.shape[1:]]
    order = [position for axis in range(x.rank) for position in (x.rank + axis, axis)]
    whole = _regrouped(b, x, [*blocks, *sizes], order, [n * block for n, block in zip(sizes, blocks, strict=True)])
    kept = [size - low - high for size, (low, high) in zip(whole.shape, cuts, strict=True)]
    return b.slice(whole, [low for low, _ in cuts], kept)


def _per_axis(b: FoldingBuilder, x: Node, block_shape: Node, amounts: Node, what: str) -> tuple[list[int], Pairs]:
    blocks = int_list(b, block_shape, "block_shape")
    rest = x.rank - 1 - len(blocks)
    require(rest >= 0 and min(blocks, default=1) >= 1, f"block_shape {blocks} does not fit {x.type}")
    return [1, *blocks, *[1] * rest], [(0, 0), *dim_pairs(b, amounts, what, len(blocks)), *[(0, 0)] * rest]


def _regrouped(b: FoldingBuilder, x: Node, split: Sequence[Dim], order: Sequence[int], shape: Sequence[Dim]) -> Node:
    """Reshape, transpose and reshape, without the axes of size 1 in the middle."""
    kept = [axis for axis, size in enumerate(split) if size != 1]
    parts = b.reshape(x, [split[axis] for axis in kept])
    return b.reshape(b.transpose(parts, [kept.index(axis) for axis in order if axis in kept]), shape)


def _as_dilated_convs(b: FoldingBuilder, end: Node, blocks: list[int], crops: Pairs) -> Node | None:
    """The steps from a SpaceToBatchND to `end`, redone on its input with dilated convs, if that is the same."""
    steps = [end]
    while steps[0] not in b.batched and steps[0].operands and len(steps) <= MAX_STEPS_BETWEEN:
        steps.insert(0, _main_operand(steps[0]))
    if steps[0] not in b.batched or b.batched[steps[0]][1] != blocks:
        return None
    x, _, pads = b.batched[steps[0]]
    positions = [{k: k for k in range(end.rank) if (blocks[k], *pads[k], *crops[k]) != (1, 0, 0, 0, 0)}]
    for step in steps[1:]:
        moved = _positions_after(step, positions[-1])
        if moved is None:
            return None
        positions.append(moved)
    convs = [step for step in steps[1:] if isinstance(step.op, ops.Conv)]
    if not convs or positions[-1] != positions[0]:
        return None
    # The first conv takes over the padding, which must still be zeros by then.
    if not all(isinstance(s.op, ops.Reshape | ops.Transpose | ops.Cast) for s in steps[1 : steps.index(convs[0])]):
        return None

    outer = b.origin
    none: Pairs = [(0, 0)] * end.rank
    for step, before, after in zip(steps[1:], positions, positions[1:], strict=False):
        b.origin = Origin(tuple(dict.fromkeys((*step.origin.nodes, *steps[0].origin.nodes, *outer.nodes))))
        if isinstance(step.op, ops.Conv):
            added, removed = pads if step is convs[0] else none, crops if step is convs[-1] else none
            extra = [(low - head, high - tail) for (low, high), (head, tail) in zip(added, removed, strict=True)]
            x = b.apply(_dilated(step.op, before, blocks, extra), x, step.operands[1])
        elif isinstance(step.op, ops.Reshape):
            whole = {after[axis]: x.shape[before[axis]] for axis in before} | {0: x.shape[0]}
            x = b.reshape(x, [whole.get(axis, size) for axis, size in enumerate(step.shape)])
        else:
            x = b.apply(step.op, *(x if operand is _main_operand(step) else operand for operand in step.operands))
    return x


def _main_operand(step: Node) -> Node:
    return next((operand for operand in step.operands if operand.constant is None), step.operands[0])


def _positions_after(step: Node, positions: AxisPositions) -> AxisPositions | None:
    """Where a step leaves the blocked axes; None if it does not treat each block's elements as a dilated op would."""
    main = _main_operand(step)
    match step.op:
        case ops.Conv(window, layout, _, result_layout, _, 1) if layout == result_layout and layout[0] == "N":
            is_dense = {*window.strides, *window.input_dilations} == {1}
            if is_dense and main is step.operands[0] and layout.index("C") not in positions.values():
                return positions
        case ops.Elementwise() | ops.Cast() | ops.FakeQuantize():
            others = [operand for operand in step.operands if operand is not main]
            return positions if all(x.shape[axis] == 1 for x in others for axis in (0, *positions.values())) else None
        case ops.Transpose(order) if order[0] == 0:
            return {axis: order.index(position) for axis, position in positions.items()}
        case ops.Reshape(shape) if shape[:1] == main.shape[:1]:
            moves = _moves_of_squeeze(main.shape, shape)
            if moves.keys() >= {*positions.values()}:
                return {axis: moves[position] for axis, position in positions.items()}
    return None


def _moves_of_squeeze(old: Sequence[Dim], new: Sequence[Dim]) -> dict[int, int]:
    """Where each axis after the batch goes, if a reshape only adds and drops axes of size 1."""
    moves, source, target = {}, len(old) - 1, len(new) - 1
    while source or target:
        if source and target and old[source] == new[target]:
            moves[source] = target
            source, target = source - 1, target - 1
        elif source and old[source] == 1:
            source -= 1
        elif target and new[target] == 1:
            target -= 1
        else:
            return {}
    return moves


def _dilated(conv: ops.Conv, positions: AxisPositions, blocks: list[int], extra: Pairs) -> ops.Conv:
    pads, dilations = list(conv.window.pads), list(conv.window.dilations)
    for axis, position in positions.items():
        spatial = layout_axes(conv.layout)[2:].index(position)
        dilations[spatial] *= blocks[axis]
        (low, high), (more_low, more_high) = pads[spatial], extra[axis]
        pads[spatial] = low * blocks[axis] + more_low, high * blocks[axis] + more_high
    return replace(conv, window=replace(conv.window, pads=tuple(pads), dilations=tuple(dilations)))
