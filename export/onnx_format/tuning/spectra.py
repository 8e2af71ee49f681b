"""ONNX Runtime's `DFT` works on one element at a time, so a spectrogram is two rounds of matrix products.

A frame of `rows * columns` samples is a matrix. The first round transforms its columns, and the second its rows.
"""

import math
from functools import partial

import numpy as np

from tf2ir.ir import Graph, Node, TensorType, ops
from tf2ir.ir.dims import product
from tf2ir.ir.rewriting import Rewriter, inside_bodies
from tf2ir.ir.tensor_type import Array, DType, static
from tf2ir.passes.rules import Rule, apply_rules

_FEWEST_COLUMNS, _LONGEST_FRAME = 8, 2048


@inside_bodies
def by_products(graph: Graph) -> Graph:
    if not any(isinstance(node.op, ops.Fft) for node in graph.nodes):
        return graph
    return apply_rules(graph, Rule(ops.Slice, partial(_part, {})))


def _windowed_frames(spectrum: Node) -> Node | None:
    """The real frames. Without a window, sums that a fast transform cancels exactly would leave rounding errors."""
    if spectrum.op != ops.Fft() or spectrum.dtype == np.float16 or spectrum.type.is_empty:
        return None
    (pairs,) = spectrum.operands
    if pairs.op != ops.Concat(pairs.rank - 1) or len(pairs.operands) != 2:
        return None
    real = _before(pairs.operands[0], ("reshape", "pad"))
    has_window = real.kind == "mul" and any(x.constant is not None and x.splat is None for x in real.operands)
    is_real = _before(pairs.operands[1], ("reshape", "broadcast")).splat == 0
    return pairs.operands[0] if has_window and is_real else None


def _before(x: Node, kinds: tuple[str, ...]) -> Node:
    while x.kind in kinds:
        x = x.operands[0]
    return x


def _part(first_rounds: dict[Node, Node], b: Rewriter, op: ops.Slice, result: TensorType, x: Node) -> Node | None:
    """The real or the imaginary part of the lowest bins."""
    if not (frames := _windowed_frames(x)) or not isinstance(length := x.shape[-2], int) or length > _LONGEST_FRAME:
        return None
    columns = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    if columns < _FEWEST_COLUMNS or not all(map(_takes_a_part, b.graph.users[b.source.operands[0]])):
        return None
    rows, count, bins = length // columns, product(x.shape[:-2]), static(result.shape[-2])
    if x not in first_rounds:
        samples = b.reshape(b.transpose(b.reshape(frames, (count, length)), (1, 0)), (rows, columns * count))
        waves = np.stack(_waves(np.outer(np.arange(rows), np.arange(rows)), rows, x.dtype), 1)
        first_rounds[x] = b.reshape(b.dot(b.constant(waves.reshape(-1, rows)), samples), (rows, 2 * columns, count))
    frequencies = np.arange(bins + -bins % rows).reshape(-1, rows).T
    cos, sin = _waves(frequencies[:, :, None] * np.arange(columns), length, x.dtype)
    weights = np.concatenate((sin, cos) if op.starts[-1] == 1 else (cos, -sin), 2)
    part = b.reshape(b.transpose(b.dot(b.constant(weights), first_rounds[x]), (1, 0, 2)), (frequencies.size, count))
    return b.reshape(b.transpose(b.slice_axis(part, 0, 0, bins), (1, 0)), result.shape)


def _takes_a_part(node: Node) -> bool:
    if not isinstance(op := node.op, ops.Slice) or node.type.is_empty:
        return False
    whole, (bins, parts) = node.operands[0].shape, node.shape[-2:]
    has_all_frames = node.shape[:-2] == whole[:-2] and set(op.starts[:-1]) == {0} and set(op.steps) == {1}
    return has_all_frames and isinstance(bins, int) and parts == 1 and op.starts[-1] in (0, 1)


def _waves(steps: Array, length: int, dtype: DType) -> tuple[Array, Array]:
    """The parts of `exp(-2 pi i steps / length)`, with their zeros exact."""
    turns = np.exp(-2j * np.pi * (steps % length) / length)
    real, imaginary = (np.where(abs(x) < 1e-9, 0, x).astype(dtype) for x in (turns.real, turns.imag))
    return real, imaginary
