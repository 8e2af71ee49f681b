"""Where a conv's window reaches past the left or the right edge, ONNX Runtime computes one pixel at a time."""

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.records import Native
from tf2ir.ir import Node, TensorType
from tf2ir.ir.dims import product
from tf2ir.passes.layout.choices import typical

_FEWEST_TAPS, _FEWEST_MULTIPLICATIONS = 25, 1 << 20


def pad_columns_first(b: OnnxLowering, op: Native, result: TensorType, x: Node, *weights: Node) -> Node | None:
    """The copy pays for a wide kernel on a narrow image. A fence keeps the pad from being merged into the conv."""
    kernel = weights[0].constant
    if kernel is None or kernel.ndim != 4 or kernel[:1, :1].size < _FEWEST_TAPS or op.attributes["group"] != 1:
        return None
    match op.attributes.get("pads"), x.shape[3]:
        case (top, left, bottom, right), int(width) if 0 < width <= (left + right) ** 2:
            if typical(product(result.shape[2:])) * kernel.size >= _FEWEST_MULTIPLICATIONS:
                unpadded = Native(op.name, result, {**op.attributes, "pads": (top, 0, bottom, 0)}, op.absent)
                return b.written(unpadded, b.fenced(b.pad_axis(x, 3, (left, right))), *weights)
    return None
