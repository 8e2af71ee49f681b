"""Constant folding."""

import math
from collections.abc import Sequence

from tf2ir.ir import Builder, ConversionError, Graph, Node, ops, rewrite
from tf2ir.ir.builder import infer_type
from tf2ir.ir.guards import Guards
from tf2ir.ir.tensor_type import Array, static_shape
from tf2ir.runtime.plain import evaluate

SMALL_CONSTANT_CELLS = 4096
"""Folding may grow a constant up to this size, but no further."""

MAX_FOLDED_MULTIPLY_ADDS = 1 << 28


def fold_constants(graph: Graph, quantized: bool = False) -> Graph:
    """Evaluate the ops whose operands are all constant.

    A `fake_quantize` of constants stays whole, so that an exporter can find it, unless `quantized` is set.
    """

    def fold(builder: Builder, node: Node, operands: tuple[Node, ...]) -> Node | None:
        if isinstance(node.op, ops.Constant) or (isinstance(node.op, ops.FakeQuantize) and not quantized):
            return None
        try:
            value = folded_value(node.op, operands)
        except ConversionError as error:
            raise ConversionError(f"{node.label}: {error}") from None
        return None if value is None else builder.constant(value)

    return rewrite(graph, fold)


def folded_value(op: ops.Op, operands: Sequence[Node]) -> Array | None:
    """The op's result, if its operands are constant, its sizes known, and it is not much larger than they are."""
    arrays = [operand.op.value for operand in operands if isinstance(operand.op, ops.Constant)]
    if len(arrays) < len(operands) or isinstance(op, ops.Input) or op.symbolic_dims():
        return None
    cells = math.prod(static_shape(infer_type(op, [operand.type for operand in operands], Guards()).shape))
    distinct = {id(array): array.size for array in arrays}
    if cells > max(SMALL_CONSTANT_CELLS, sum(distinct.values())):
        return None
    if isinstance(op, ops.Conv | ops.Dot | ops.Pool) and cells * arrays[-1].size > MAX_FOLDED_MULTIPLY_ADDS:
        return None
    return evaluate(op, arrays)
