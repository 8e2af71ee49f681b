"""Chooses which images of a plan have planar rows.

Those pay where rows are long and channels few, and a network gains channels as its images shrink. So the choice is one
width: layers that touch an image at least so wide work on planar rows, and the others on channels last.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.tensor_type import static, static_shape
from tf2ir.runtime.fast.kernels import conv
from tf2ir.runtime.fast.planner.layers import has_fast_kernel, is_pointwise

MIN_WIDTH = 16
TRANSPOSE_NANOSECONDS = 0.5
LAYER_NANOSECONDS = 3000
"""What the further calls of a planar layer cost, which also keeps small networks as they are."""


class Planar(NamedTuple):
    layers: set[Node]
    """The first nodes of the layers that work on planar rows."""
    values: set[Node]


def choose(graph: Graph, layers: Sequence[list[Node]], may_approximate: Callable[[Node], bool]) -> Planar:
    gains = _gains(layers, may_approximate)
    if not any(gain > 0 for gain in gains.values()):
        return Planar(set(), set())
    by_width: dict[int, float] = defaultdict(float)
    widths = {head: max(_width(head), _width(head.operands[0])) for head in gains}
    makers = {layer[-1]: layer[0] for layer in layers}
    readers: dict[Node, list[int]] = defaultdict(list)
    for head, gain in gains.items():
        by_width[widths[head]] += gain
    for layer in layers:
        for x in {x for node in layer for x in node.operands if x in makers and x.rank == 4 and x.constant is None}:
            readers[x].append(0 if _takes_any_order(layer[0]) else widths.get(layer[0], -1))
    for x in graph.outputs.values():
        readers[x].append(-1)
    for x, others in readers.items():
        # The value is transposed for the widths at which some of the layers that meet in it are planar, and some not.
        meeting = [widths.get(makers[x], -1), *filter(None, others)]
        if max(meeting) > 0:
            by_width[max(meeting)] -= static(x.type.size) * TRANSPOSE_NANOSECONDS
            by_width[min(meeting)] += static(x.type.size) * TRANSPOSE_NANOSECONDS
    total, best = 0.0, (0.0, max(by_width) + 1)
    for width in sorted((width for width in by_width if width >= MIN_WIDTH), reverse=True):
        total += by_width[width]
        best = max(best, (total, width))
    heads = {head for head, width in widths.items() if width >= best[1]}
    wanted = {x for x, others in readers.items() if max(others) >= best[1] or not any(others)}
    return Planar(heads, {x for x in wanted if makers[x] in heads})


def _gains(layers: Sequence[list[Node]], may_approximate: Callable[[Node], bool]) -> dict[Node, float]:
    """The nanoseconds that each layer would save, of those that can work on planar rows."""
    gains: dict[Node, float] = {}
    images: set[Node] = set()
    for layer in layers:
        head, op = layer[0], layer[0].op
        if not head.operands or head.rank != 4 or not (has_fast_kernel(head) or isinstance(op, ops.Concat)):
            continue
        if isinstance(op, ops.Conv) and max(_width(head), _width(head.operands[0])) < MIN_WIDTH:
            gains[head] = 0  # It is never chosen, but a wider layer may follow it.
        elif isinstance(op, ops.Conv):
            kernel, shape = static_shape(head.operands[1].shape), static_shape(head.shape)
            gain = conv.planar_gain(op, kernel, shape, may_approximate(head)) - LAYER_NANOSECONDS
            if gain < -TRANSPOSE_NANOSECONDS * static(head.type.size + head.operands[0].type.size) - LAYER_NANOSECONDS:
                continue
            gains[head] = gain
        elif _follows_its_operands(op) and not images.isdisjoint(head.operands):
            gains[head] = 0
        else:
            continue
        images.add(layer[-1])
    return gains


def _follows_its_operands(op: ops.Op) -> bool:
    if isinstance(op, ops.Pool | ops.Resize):
        return op.layout == "NHWC"
    return isinstance(op, ops.Concat | ops.Pad) or is_pointwise(op)


def _takes_any_order(node: Node) -> bool:
    return isinstance(node.op, ops.Reduce) and node.op.kind in ("sum", "mean")


def _width(image: Node) -> int:
    return static(image.shape[2])
