"""ONNX Runtime has its fast convs only in two dimensions, so a volume becomes a tall image of all its slices.

Rows of zeros part the slices. A dilated 2-D conv then reaches across them, and one is needed for each row of taps.
"""

from functools import reduce

from tf2ir.export.onnx_format.convs import are_static_pads
from tf2ir.export.onnx_format.tuning.narrow_convs import BLOCK, is_plain_conv
from tf2ir.ir import Graph, Node, Window, ops, rewrite
from tf2ir.ir.dims import product
from tf2ir.ir.rewriting import Rewriter, inside_bodies, merged_origin
from tf2ir.ir.tensor_type import Array, static, static_shape
from tf2ir.passes.affine import with_bias
from tf2ir.passes.layout.choices import typical
from tf2ir.passes.rounding import is_trained

_FEWEST_MULTIPLICATIONS, _FEWEST_ROWS = 1 << 20, 6


@inside_bodies
def as_tall_images(graph: Graph) -> Graph:
    layers = {steps[-1]: steps for node in graph.nodes if _gains(node) and (steps := _layer(graph, node))}
    return rewrite(graph, lambda b, node, _: _rebuilt(b, *layers[node]), layers.__contains__)


def _gains(node: Node) -> bool:
    if not isinstance(op := node.op, ops.Conv) or node.rank != 5 or not is_plain_conv(op, node.type, node.operands[1]):
        return False
    (data, kernel), window = node.operands, op.window
    if window.strides[:2] != (1, 1) or not all(map(are_static_pads, window.pads)) or node.type.is_empty:
        return False
    height, reach = data.shape[3], (static(kernel.shape[3]) - 1) * window.dilations[1]
    if not isinstance(height, int) or height < max(_FEWEST_ROWS, reach) or node.shape[3] != height:
        return False
    # The pads of the depth make room for the shifts between the rows of taps.
    has_room = min(static_shape(window.pads[0])) > 0 or reach == 0 or kernel.shape[2] == 1
    is_depthwise = op.groups == data.shape[1] == node.shape[1] != 1
    fills_blocks = is_depthwise or (op.groups == 1 and static(kernel.shape[1]) >= BLOCK)
    is_large = typical(product(node.shape[2:]) * kernel.type.size) >= _FEWEST_MULTIPLICATIONS
    return has_room and fills_blocks and is_large and is_trained(node)


def _layer(graph: Graph, conv: Node) -> list[Node]:
    """The conv, and then the bias and the relu that ONNX Runtime would fuse with it."""
    steps = [conv] if (biased := with_bias(graph, conv)) is conv else [conv, biased]
    user = graph.sole_user(biased)
    return [*steps, user] if user and user.kind == "relu" else steps


def _rebuilt(b: Rewriter, conv: Node, *steps: Node) -> Node:
    op, (data, kernel) = conv.op, conv.operands
    assert isinstance(op, ops.Conv) and kernel.constant is not None
    b.origin = merged_origin([conv, *steps])
    b.guards.at_least(conv.shape[2], 0, "the kernel must fit the data")
    batch, channels, depth, height, width = data.shape
    pitch = static(height) + max(static_shape(op.window.pads[1]))
    image = b.reshape(b.pad_axis(b.rebuilt[data], 3, (0, pitch - height)), (batch, channels, depth * pitch, width))
    terms = [
        b.conv(image, b.constant(taps), window, "NCHW", "OIHW", op.groups)
        for taps, window in _flat_convs(kernel.constant, op.window, pitch)
    ]
    if steps and steps[0].kind == "add" and (bias := steps[0].operands[1].constant) is not None:
        terms[0] = b.add(terms[0], b.constant(bias.reshape(1, -1, 1, 1)))
    total = reduce(b.add, terms)
    total = b.elementwise("relu", total) if steps and steps[-1].kind == "relu" else total
    return b.slice_axis(b.reshape(total, (*conv.shape[:3], pitch, conv.shape[4])), 3, 0, height)


def _flat_convs(kernel: Array, window: Window, pitch: int) -> list[tuple[Array, Window]]:
    """The 2-D convs whose sum is the 3-D one, on an image whose slices start `pitch` rows apart."""
    (front, back), (top, bottom), sides = window.pads
    across, down, along = window.dilations

    def flat(dilation: int, above: int, below: int) -> Window:
        pads = (front * pitch + above, back * pitch + below), sides
        return Window.of(2, (1, window.strides[2]), pads, (dilation, along))

    if kernel.shape[2] == 1:
        return [(kernel[:, :, 0], flat(down, static(top), static(bottom)))]
    shifts = (static(top) - row * down for row in range(kernel.shape[3]))
    return [(kernel[:, :, :, row], flat(across * pitch, shift, -shift)) for row, shift in enumerate(shifts)]
