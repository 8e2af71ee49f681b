"""MediaPipe's custom ops."""

import functools

import numpy as np

from tf2ir.frontend.building import conv, gather
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import along, even_share, expanded, limit_pieces, require_rank
from tf2ir.frontend.tflite.translators.custom_options import FlexOptions, struct_options
from tf2ir.frontend.tflite.translators.layers import filter_shape, read_window
from tf2ir.frontend.tflite.translators.table import LiteNode, limited, translates
from tf2ir.ir import Node, Window, ops
from tf2ir.ir.dims import maximum
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term
from tf2ir.wire.tflite_schema import LIMITS

_POOL = "stride_w stride_h filter_w filter_h activation"
_FLOAT32 = np.dtype(np.float32)


@translates("Convolution2DTransposeBias")
def transposed_conv(b: FoldingBuilder, node: LiteNode, x: Node, kernel: Node, bias: Node) -> Node:
    options, size = struct_options(node.operator, "stride_w stride_h"), filter_shape(x, kernel, 4)[1:3]
    strides, lengths, pads = (options["stride_h"], options["stride_w"]), [], []
    require(min(strides) >= 1, f"the strides {list(strides)} must be positive")
    for length, taps, stride in zip(x.shape[1:3], size, strides, strict=True):
        total = maximum(taps - (length - 1) % stride - 1, 0) if options["padding"] == "SAME" else 0
        lengths.append((length - 1) * stride + taps - total)
        pads.append((total // 2, total - total // 2))
    y = conv.transposed_conv(b, x, b.transpose(kernel, (1, 2, 0, 3)), Window.of(2, strides, pads), lengths, "NHWC")
    return b.add(y, along(b, bias, y, -1, "the bias"))


@translates("MaxPoolingWithArgmax2D")
def max_pool_with_argmax(b: FoldingBuilder, node: LiteNode, x: Node) -> list[Node]:
    """The second result is the index within the window, plus 0.1."""
    require_rank(x, 4, "the input")
    options = struct_options(node.operator, _POOL)
    height, width = size = options["filter_h"], options["filter_w"]
    window = read_window(options, x.shape[1:3], size)
    y = b.apply(ops.Pool("max", size, window, "NHWC"), x)
    padded, steps = b.pad(x, [(0, 0), *window.pads, (0, 0)], value=-np.inf), (1, *window.strides, 1)
    offsets = [divmod(tap, width) for tap in range(limit_pieces(height * width, "the window's area"))]
    taps = b.concat([expanded(b, b.slice(padded, (0, *offset, 0), y.shape, steps), 0) for offset in offsets], 0)
    limits = LIMITS.get({1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6"}.get(options["activation"], ""), LIMITS["NONE"])
    return [limited(b, y, *limits), b.add(b.cast(b.reduce("argmax", taps, [0], keep_dims=False), x.dtype), 0.1)]


@translates("MaxUnpooling2D")
def max_unpool(b: FoldingBuilder, node: LiteNode, x: Node, indices: Node) -> Node:
    require_rank(x, 4, "the input")
    options, (batch, rows, columns, channels) = struct_options(node.operator, _POOL), x.shape
    height, width = options["filter_h"], options["filter_w"]
    is_tiled = (options["stride_h"], options["stride_w"]) == (height, width) and min(height, width) >= 1
    require(is_tiled, "only windows that are as large as their strides are supported")
    taps = np.arange(limit_pieces(height * width, "the window's area"), dtype=np.int32).reshape(height, 1, width, 1)
    values, chosen = (b.reshape(z, (batch, rows, 1, columns, 1, channels)) for z in (x, b.cast(indices, np.int32)))
    spread = b.elementwise("select", b.elementwise("equal", chosen, b.constant(taps)), values, 0)
    return b.reshape(spread, (batch, rows * height, columns * width, channels))


@translates("Landmarks2TransformMatrix")
def crop_matrix(b: FoldingBuilder, node: LiteNode, landmarks: Node) -> Node:
    """Map a crop's pixels to the image. The crop encloses some landmarks, and two of them set its angle."""
    options = FlexOptions(node.operator)
    points = b.reshape(landmarks, (even_share(b, landmarks.type.size, 3, "the count of coordinates"), 3))

    def picked(indices: list[int]) -> list[Term]:
        return Term(b, b.gather(points, b.constant(indices, np.int64), 0)).columns(3, "the landmarks")[:2]

    (left_x, left_y), (right_x, right_y) = (
        picked([options.integer(f"{side}_rotation_idx")]) for side in ("left", "right")
    )
    angle = options.number("target_rotation_radians") - (right_y - left_y).apply("atan2", right_x - left_x)
    cos, sin, (x, y) = angle.apply("cos"), angle.apply("sin"), picked(options.integers("subset_idxs"))
    extents = [(turned.reduce("min", 0), turned.reduce("max", 0)) for turned in (cos * x - sin * y, sin * x + cos * y)]
    width, height = options.integer("output_width"), options.integer("output_height")
    u, v = ((low + high) / 2 for low, high in extents)
    step_x = (extents[0][1] - extents[0][0]) * options.number("scale_x") / width
    step_y = (extents[1][1] - extents[1][0]) * options.number("scale_y") / height
    rows = []
    for across, down, centre in (
        (cos * step_x, sin * step_y, cos * u + sin * v),
        (-sin * step_x, cos * step_y, cos * v - sin * u),
    ):
        shift = centre - across * (width / 2) - down * (height / 2)
        rows.append(b.concat([across.node, down.node, b.constant([[0]], _FLOAT32), shift.node], 1))
    return b.with_rank(b.concat([*rows, b.constant(np.eye(4, dtype=_FLOAT32)[2:])], 0), 3)


def _affine(b: FoldingBuilder, matrix: Node, x: Term, y: Term) -> list[Term]:
    """Transform points by the first two rows of a matrix of 4 by 4."""
    entries = Term(b, b.reshape(matrix, [16])).columns(16, "the matrix")
    return [entries[row] * x + entries[row + 1] * y + entries[row + 3] for row in (0, 4)]


@translates("TransformLandmarks")
def transform_landmarks(b: FoldingBuilder, node: LiteNode, landmarks: Node, matrix: Node) -> Node:
    require_rank(landmarks, 3, "the landmarks, as version 2 of the op takes them,")
    x, y, *depth = Term(b, landmarks).columns(2 if landmarks.shape[2] == 2 else 3, "the landmarks")
    return b.concat([part.node for part in (*_affine(b, matrix, x, y), *depth)], 2)


@translates("TransformTensorBilinear")
def transform_tensor(b: FoldingBuilder, node: LiteNode, image: Node, matrix: Node) -> Node:
    """The matrix maps the centres of pixels. A point past the image's outer centres gives 0."""
    require_rank(image, 4, "the image")
    options = FlexOptions(node.operator)
    columns, rows = (
        Term(b, b.positions(options.integer(f"output_{name}"), axis, 3, _FLOAT32)) + 0.5
        for name, axis in (("width", 2), ("height", 1))
    )
    x, y = (point - 0.5 for point in _affine(b, matrix, columns, rows))
    last_y, last_x = (Term.of_size(b, size - 1, _FLOAT32) for size in image.shape[1:3])
    is_inside = (x >= 0) & (x <= last_x) & (y >= 0) & (y <= last_y)
    return _sampled(b, image, is_inside.choose(x, -2), y)


@translates("Resampler")
def resample(b: FoldingBuilder, node: LiteNode, image: Node, points: Node) -> Node:
    require_rank(image, 4, "the image")
    x, y = (part.reshape(image.shape[:3]) for part in Term(b, points).columns(2, "the points"))
    return _sampled(b, image, x, y)


def _sampled(b: FoldingBuilder, image: Node, x: Term, y: Term) -> Node:
    """Sample bilinearly at points [batch, rows, columns], from an image that has zeros around it."""
    framed, sides = b.pad(image, [(0, 0), (1, 2), (1, 2), (0, 0)]), []
    for point, size in zip((y, x), image.shape[1:3], strict=True):
        point = point.apply("clip", -1, Term.of_size(b, size, _FLOAT32))
        below = point.apply("floor")
        pixel, share = below.astype(np.int64) + 1, Term(b, expanded(b, (point - below).node, 3))
        sides.append([(pixel, 1 - share), (pixel + 1, share)])
    images = b.positions(image.shape[0], 0, 3)
    terms = [
        (down * across * gather.pick(b, framed, [images, row.node, column.node])).node
        for row, down in sides[0]
        for column, across in sides[1]
    ]
    return functools.reduce(b.add, terms)
