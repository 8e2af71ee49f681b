"""Layers that join several tensors. Keras 3.4 changed how they treat masks."""

import functools
from collections.abc import Sequence

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import expanded
from tf2ir.frontend.keras.layers.call import Call, Tensor
from tf2ir.frontend.keras.layers.normalization import l2_normalize
from tf2ir.frontend.keras.layers.table import translates
from tf2ir.ir import Node
from tf2ir.ir.builder import axis_in
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import require

_FUNCTIONS = {"Add": "add", "Average": "add", "Subtract": "sub", "Multiply": "mul", "Maximum": "max", "Minimum": "min"}


def _operands(call: Call) -> list[Node]:
    """Integers become floats beside floats."""
    nodes = [x.node for x in call.inputs]
    return list(map(call.floats, nodes)) if len({x.dtype for x in nodes}) > 1 else nodes


def _masks(call: Call) -> list[Node | None] | None:
    """None where the result has no mask. Before 3.4, Keras 3 did not look for masks inside a list."""
    masks = [x.mask for x in call.inputs]
    if not any(masks) or (call.writer.major == 3 and not call.writer.since(3, 4)):
        return None
    require(not call.writer.is_tfjs, "TensorFlow.js gives no usable mask for merged tensors; remove the masking")
    return masks


def _combined(b: FoldingBuilder, function: str, nodes: Sequence[Node | None]) -> Node:
    return functools.reduce(functools.partial(b.elementwise, function), filter(None, nodes))


@translates(*_FUNCTIONS)
def merge(b: FoldingBuilder, call: Call, parts: list[Node]) -> Tensor:
    kind, parts, masks = call.layer.class_name, _operands(call), _masks(call)
    require(len(parts) == 2 or kind != "Subtract", f"it takes 2 inputs, not {len(parts)}")
    rank = max(x.rank for x in parts)
    # Missing axes go after the batch. That makes a new tensor, which has no mask for the arithmetic to see.
    seen = [mask if x.rank == rank else None for x, mask in zip(parts, masks or [None] * len(parts), strict=True)]
    parts = [b.reshape(x, (*x.shape[:1], *[1] * (rank - x.rank), *x.shape[1:])) for x in parts]
    if call.writer.major == 3 and any(seen) and kind in ("Multiply", "Maximum", "Minimum"):
        y = _skipping_masked(b, _FUNCTIONS[kind], parts, [mask and expanded(b, mask, -1) for mask in seen])
    else:
        y = _combined(b, _FUNCTIONS[kind], parts)
    y = b.div(call.floats(y), len(parts)) if kind == "Average" else y
    if masks and call.writer.major < 3:
        return Tensor(y, _combined(b, "and", masks))
    return Tensor(y, _combined(b, "or", masks) if masks and all(masks) else None)


def _skipping_masked(b: FoldingBuilder, function: str, parts: list[Node], masks: list[Node | None]) -> Node:
    """In Keras 3, a masked operand takes no part."""
    if function == "mul":
        factors = [b.elementwise("select", mask, x, 1) if mask else x for x, mask in zip(parts, masks, strict=True)]
        y = _combined(b, "mul", factors)
        return b.elementwise("select", _combined(b, "or", masks), y, 0) if all(masks) else y
    y, live = parts[0], masks[0]
    for x, mask in zip(parts[1:], masks[1:], strict=True):
        x = b.elementwise("select", mask, x, y) if mask else x
        y = b.elementwise(function, b.elementwise("select", live, y, x) if live else y, x)
        live = live and mask and b.elementwise("or", live, mask)
    return y


@translates("Concatenate")
def concatenate(b: FoldingBuilder, call: Call, parts: list[Node]) -> Tensor:
    parts, masks = _operands(call), _masks(call)
    axis = call.integer("axis", -1)  # A negative one counts from the end of the masks too, whatever their rank.
    y = b.concat(parts, axis)
    if masks is None:
        return Tensor(y)
    kind = "any" if call.writer.major == 3 else "all"
    columns = [
        b.filled(True, bool, (*x.shape[:-1], 1))
        if mask is None
        else b.reduce(kind, mask, [-1]) if mask.rank == x.rank else expanded(b, mask, -1)
        for x, mask in zip(parts, masks, strict=True)
    ]  # fmt: skip
    return Tensor(y, b.reduce(kind, b.concat(columns, axis), [-1], keep_dims=False))


@translates("Dot")
def dot(b: FoldingBuilder, call: Call, pair: list[Node]) -> Node:
    x, y = _operands(call)
    first, second = (axis_in(z.rank, axis) for z, axis in zip((x, y), call.integers("axes", 2), strict=True))
    require(0 not in (first, second), "it cannot sum over the batch")
    if call.flag("normalize", False):
        least_square = 1e-14 if call.writer.major == 3 else 1e-12
        x, y = l2_normalize(b, x, [first], least_square), l2_normalize(b, y, [second], least_square)
    x = b.transpose(x, [*(axis for axis in range(x.rank) if axis != first), first])
    y = b.transpose(y, [0, second, *(axis for axis in range(1, y.rank) if axis != second)])
    rows, columns = x.shape[1:-1], y.shape[2:]
    z = b.dot(b.reshape(x, (x.shape[0], product(rows), x.shape[-1])), b.reshape(y, (*y.shape[:2], product(columns))))
    return b.reshape(z, (z.shape[0], *((*rows, *columns) or (1,))))
