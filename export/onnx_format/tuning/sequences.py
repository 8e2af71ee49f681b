"""ONNX Runtime has its fast convs and pools only in two dimensions, and they work on several pixels of a row at once.

So a sequence becomes an image of one row, and so does an image of one column.
"""

from dataclasses import replace

from tf2ir.export.onnx_format.tuning.narrow_convs import is_plain_conv
from tf2ir.ir import Graph, Node, TensorType, Window, ops
from tf2ir.ir.rewriting import Rewriter, inside_bodies
from tf2ir.ir.tensor_type import Shape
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


def _is_sequence(x: Node | TensorType) -> bool:
    return x.rank == 3 or x.shape[3:] == (1,)


def _row_shape(x: Node) -> Shape:
    return (*x.shape[:2], 1, x.shape[2])


def _is_along_sequence(layer: Node) -> bool:
    if not isinstance(op := layer.op, ops.Conv | ops.Pool) or not all(map(_is_sequence, layer.operands)):
        return False
    is_plain = (
        op.size[1:] in ((), (1,)) if isinstance(op, ops.Pool) else is_plain_conv(op, layer.type, layer.operands[1])
    )
    return is_plain and (layer.rank == 3 or (op.window.pads[1] == (0, 0) and layer.operands[0].shape[2] != 1))


def _is_large_conv(node: Node) -> bool:
    if not isinstance(node.op, ops.Conv) or not _is_along_sequence(node):
        return False
    return typical(node.operands[1].type.size * node.shape[2]) >= _FEWEST_MULTIPLICATIONS


def _is_a_row(x: Node) -> bool:
    """Whether a sequence is an image of one row, reshaped."""
    return isinstance(x.op, ops.Reshape) and _is_sequence(x) and x.operands[0].shape == _row_shape(x)


def _layer(b: Rewriter, op: ops.Conv | ops.Pool, result: TensorType, x: Node, *kernel: Node) -> Node | None:
    if not ((_is_a_row(x) and _is_along_sequence(b.source)) or _is_large_conv(b.source)):
        return None
    if x.rank == 3:
        return with_unit_axis(b, op, x, *kernel)
    # A stride across the one row would change nothing, but tract fails on it.
    down = op.window
    op = replace(op, window=Window.of(2, (1, down.strides[0]), down.pads[::-1], (1, down.dilations[0])))
    return _on_rows(b, replace(op, size=op.size[::-1]) if isinstance(op, ops.Pool) else op, result, x, *kernel)


def _follower(b: Rewriter, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    if not any(map(_is_a_row, operands)) or not _is_sequence(result) or (isinstance(op, ops.Concat) and op.axis != 1):
        return None
    return _on_rows(b, op, result, *operands)


def _on_rows(b: Rewriter, op: ops.Op, result: TensorType, *operands: Node) -> Node:
    return b.reshape(b.apply(op, *(b.reshape(x, _row_shape(x)) for x in operands)), result.shape)


def _image_of_row(b: Rewriter, op: ops.Reshape, result: TensorType, x: Node) -> Node | None:
    """`simplify` would drop these reshapes too, but it would also make the layers 1-D again."""
    return x.operands[0] if _is_a_row(x) and x.operands[0].type == result else None
