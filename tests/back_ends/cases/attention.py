"""Attention and RMS norm."""

from tests.back_ends.cases.table import FLOATS, case
from tf2ir.ir import ops


def operands(c, dtype, *heads):
    """A query, a key and a value. The last axis of heads shares its keys and values."""
    shared = [*heads[:-1], 1]
    shapes = [["n", *heads, "h", 4], ["n", *shared, 4, "w"], ["n", *shared, "w", 3]]
    return [c.fed(dtype, shape) for shape in shapes]


@case(FLOATS)
def attention(c, dtype):
    return c.apply(ops.Attention(0.5), *operands(c, dtype, 2), c.fed(dtype, [1, 2, "h", "w"]))


@case()
def causal_attention_in_groups(c, dtype):
    return c.apply(ops.Attention(0.25, causal=True), *operands(c, dtype, 2, 3))


@case(essential="")  # IREE takes a minute to compile it.
def attention_with_wholly_masked_rows(c, dtype):
    masks = c.fed(bool, ["n", 1, 1, "w"]), c.fed(bool, ["n", 1, "h", 1])
    kinds = [{"fill": -3.0}, {"fill": -3.0, "additive": True}, {"fill": -1e9}, {"fill": -1e9, "zero_masked": True}]
    return [c.apply(ops.Attention(0.5, True, -1, **kind), *operands(c, dtype, 2), *masks) for kind in kinds]


@case(FLOATS)
def rms_normalize(c, dtype):
    return [c.apply(ops.RmsNormalize(axes, 1e-3), c.fed(dtype, ["n", "h", 6])) for axes in [(2,), (1,)]]
