"""Evaluates an op on constants, where that is worth it."""

import math
from collections.abc import Sequence

from tf2ir.ir import ConversionError, Node, ops
from tf2ir.ir.builder import infer_type
from tf2ir.ir.guards import Guards
from tf2ir.ir.tensor_type import Array, TensorType, static
from tf2ir.runtime.reference.kernels import KERNELS, evaluate

SMALL_CONSTANT_ELEMENTS = 4096
"""Folding may grow a constant up to this size, but no further."""

MAX_FOLDED_MULTIPLY_ADDS = 1 << 28


def folded_value(
    op: ops.Op, operands: Sequence[Node], result: TensorType | None = None, always_runs: bool = False
) -> Array | None:
    """The op's result, if its operands are constant, its sizes known, and it is not much larger than they are.

    `result` is its type, where the caller has that already. An op that fails on its constants is left as it is, since
    it may stand in a body that never runs. It raises only if it `always_runs`.
    """
    if isinstance(op, ops.Result):
        source = operands[0]
        results = _folded(source.op, source.operands) if isinstance(source.op, ops.TopK) else None
        return None if results is None else evaluate(op, [results])
    try:
        return None if isinstance(op, (ops.TopK, ops.Recurrent)) else _folded(op, operands, result)
    except ConversionError:
        if always_runs:
            raise
        return None


def _folded(op: ops.Op, operands: Sequence[Node], result: TensorType | None = None) -> Array | None:
    arrays = [operand.op.value for operand in operands if isinstance(operand.op, ops.Constant)]
    if len(arrays) < len(operands) or type(op) not in KERNELS or op.binds or op.symbolic_dims():
        return None
    result = result or infer_type(op, [operand.type for operand in operands], Guards())
    elements = max(static(tensor.size) for tensor in result.tensors)
    if elements > SMALL_CONSTANT_ELEMENTS and elements > sum({id(array): array.size for array in arrays}.values()):
        return None
    if elements * _reads_per_element(op, arrays) > MAX_FOLDED_MULTIPLY_ADDS:
        return None
    return evaluate(op, arrays)


def _reads_per_element(op: ops.Op, arrays: Sequence[Array]) -> int:
    match op:
        case ops.Conv():
            return arrays[1].size // max(int(arrays[1].shape[op.kernel_layout.index("O")]), 1)
        case ops.Dot():
            return int(arrays[0].shape[-1])
        case ops.Pool():
            return math.prod(op.size)
    return 0
