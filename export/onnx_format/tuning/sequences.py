"""ONNX Runtime has its fast convs and pools only in two dimensions, so a sequence becomes an image of one row."""

from tf2ir.export.onnx_format.tuning.narrow_convs import is_plain_conv
from tf2ir.ir import Graph, Node, TensorType, ops
from tf2ir.ir.ops.base import without_item
from tf2ir.ir.rewriting import Rewriter, inside_bodies
from tf2ir.passes.constants import fold_constants
from tf2ir.passes.decompose.convs import with_unit_axis
from tf2ir.passes.layout.choices import typical
from tf2ir.passes.rules import Rule, apply_rules

_FEWEST_MULTIPLICATIONS = 1 << 17


@inside_bodies
def as_images(graph: Graph) -> Graph:
    """The ops after such a conv follow it, so that no reshape parts it from its activation or from the next conv."""
    if not any(map(_is_large_conv, graph.nodes)):
        return graph
    rules = Rule((ops.Conv, ops.Pool), _layer), Rule((ops.Elementwise, ops.Concat), _follower)
    return fold_constants(apply_rules(apply_rules(graph, *rules), Rule(ops.Reshape, _image_of_row)))


def _is_large_conv(node: Node) -> bool:
    if not isinstance(node.op, ops.Conv) or node.rank != 3 or not is_plain_conv(node.op, node.type, node.operands[1]):
        return False
    return typical(node.operands[1].type.size * node.shape[2]) >= _FEWEST_MULTIPLICATIONS


def _is_a_row(x: Node) -> bool:
    """Whether a sequence is an image of one row, reshaped."""
    image = x.operands[0].shape if isinstance(x.op, ops.Reshape) and x.rank == 3 else ()
    return len(image) == 4 and image[2] == 1 and without_item(image, 2) == x.shape


def _layer(b: Rewriter, op: ops.Conv | ops.Pool, result: TensorType, x: Node, *kernel: Node) -> Node | None:
    follows = _is_a_row(x) and (isinstance(op, ops.Pool) or is_plain_conv(op, result, *kernel))
    return with_unit_axis(b, op, x, *kernel) if follows or _is_large_conv(b.source) else None


def _follower(b: Rewriter, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    if not any(map(_is_a_row, operands)) or (isinstance(op, ops.Concat) and op.axis != 1):
        return None
    images = (b.reshape(x, (*x.shape[:2], 1, x.shape[2])) for x in operands)
    return b.reshape(b.apply(op, *images), result.shape)


def _image_of_row(b: Rewriter, op: ops.Reshape, result: TensorType, x: Node) -> Node | None:
    """`simplify` would drop these reshapes too, but it would also make the layers 1-D again."""
    return x.operands[0] if _is_a_row(x) and x.operands[0].type == result else None
