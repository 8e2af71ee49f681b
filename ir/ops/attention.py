"""Scaled dot-product attention."""

import math
from collections.abc import Sequence

from tf2ir.ir.dims import Dim
from tf2ir.ir.frozen import frozen
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.base import AxisMap, AxisRule, Op, broadcast_shapes, common_dtype, in_place, require
from tf2ir.ir.tensor_type import TensorType


@frozen
class Attention(Op):
    """`softmax(scale * query @ key) @ value`, for `[..., S, D]`, `[..., D, T]` and `[..., T, E]`.

    Any further operands broadcast to the scores, `[..., S, T]`: a bool one is a mask, and a float one a bias.
    A score is masked where some mask is false or, if the op is `causal`, where its column exceeds its row plus
    `offset`. It then becomes `fill`, or has `fill` added if the op is `additive`. The biases are added after that.
    With `zero_masked`, the masked weights become 0 after the softmax.
    """

    scale: float = 1.0
    causal: bool = False
    offset: Dim = 0
    fill: float = -math.inf
    additive: bool = False
    zero_masked: bool = False
    mnemonic = "attention"
    axis_rule = AxisRule.FIXED
    arity = None

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require(len(operands) >= 3, f"it takes a query, a key and a value, not {len(operands)} operands")
        query, key, value, *modifiers = operands
        has_one_rank = all(x.rank == query.rank >= 2 for x in operands)
        require(has_one_rank, f"the operands {list(operands)} must have one rank, of 2 or more")
        require(0 < self.scale < math.inf, f"the scale must be positive, not {self.scale}")
        dtype = common_dtype([query, key, value, *(x for x in modifiers if x.dtype != bool)], "f")
        guards.equal(query.shape[-1], key.shape[-2], "the features of the queries and the keys")
        guards.equal(key.shape[-1], value.shape[-2], "the counts of keys and values")
        batch = broadcast_shapes([x.shape[:-2] for x in (query, key, value)], guards)
        for x in modifiers:
            for size, wanted in zip(x.shape, (*batch, query.shape[-2], key.shape[-1]), strict=True):
                if size != 1:
                    guards.equal(size, wanted, "a size of the scores and of their mask or bias")
        return TensorType(dtype, (*batch, query.shape[-2], value.shape[-1]))

    def axis_maps(self, operands: Sequence[TensorType]) -> tuple[AxisMap, ...]:
        rank = operands[0].rank
        batch, last_two = tuple(range(rank - 2)), frozenset([rank - 2, rank - 1])
        rows = in_place(rank, *(last_two if self.causal else [rank - 1]))
        columns = AxisMap((*batch, None, None), last_two)
        return rows, columns, columns, *[rows] * len(operands[3:])
