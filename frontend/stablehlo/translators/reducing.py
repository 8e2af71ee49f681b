"""Ops that reduce or sort along whole axes."""

from collections.abc import Sequence

import numpy as np

from tf2ir.frontend.building import gather
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.selecting import top_k
from tf2ir.frontend.stablehlo.idioms import reduction_kind
from tf2ir.frontend.stablehlo.operation import Body, Operation, matched
from tf2ir.frontend.stablehlo.translation import run, split, translates
from tf2ir.ir import ConversionError, Node
from tf2ir.ir.builder import axis_in
from tf2ir.ir.ops.base import inverse, require
from tf2ir.ir.tensor_type import DType
from tf2ir.runtime.reference.arithmetic import extreme

_PICKS_VALUE = "or_({}(x, y), NE(x, x))"
_PICKS_INDEX = "select(or_(first, and_(EQ(x, y), LT(i, j))), i, j)"


def is_neutral(start: Node, kind: str) -> bool:
    return start.scalar == _neutral(kind, start.dtype)


def _neutral(kind: str, dtype: DType) -> float:
    is_low = kind in ("sum", "max")
    return extreme(dtype, lowest=is_low) if kind in ("max", "min") and dtype.kind != "b" else int(not is_low)


@translates("softmax")
def _softmax(b: FoldingBuilder, op: Operation, x: Node) -> Node:
    return b.softmax(x, op["axis"])


@translates("reduce")
def _reduce(b: FoldingBuilder, op: Operation, *operands: Node) -> list[Node]:
    (x, *rest), outside = split(op, operands)
    (body,), axes = op.bodies, op.axes("dimensions")
    if (kind := reduction_kind(body)) is not None:
        named = {"max": "any", "min": "all"}[kind] if x.dtype == bool else kind
        result = b.reduce(named, b.cast(x, op.type.dtype), axes, keep_dims=False)
        return [result] if is_neutral(rest[0], kind) else run(b, body, [rest[0], result], outside, check_types=False)
    if (kind := _arg_extreme(op)) is None:
        raise ConversionError("it joins elements otherwise than by a sum, product, extreme, or the index of an extreme")
    numbers = b.cast(x, np.int32) if x.dtype == bool else x
    results = (b.reduce(name, numbers, axes, keep_dims=False) for name in (kind, f"arg{kind}"))
    return [b.cast(result, declared.dtype) for result, declared in zip(results, op.types, strict=True)]


def _arg_extreme(op: Operation) -> str | None:
    """Recognise JAX's form of argmax and argmin, and return `max` or `min`."""
    (body,), axes = op.bodies, op.axes("dimensions")
    if len(body.results) != 2 or not op.operands[1].name.endswith("iota") or [op.operands[1]["iota_dimension"]] != axes:
        return None
    (x, i, y, j), (value, index) = body.parameters, body.results
    for kind, direction in (("max", "GT"), ("min", "LT")):
        found = matched(f"select(first := {_PICKS_VALUE.format(direction)}, x, y)", value, x=x, y=y)
        dtype, (start, first_index) = x.type.dtype, (z.number for z in op.operands[2:4])
        is_from_edge = first_index == 0 and start == _neutral(kind, dtype)
        if found and matched(_PICKS_INDEX, index, **found, i=i, j=j) and is_from_edge:
            return kind
    return None


@translates("chlo.top_k", "@mhlo.topk", "@stablehlo.dynamic_top_k")
def _top_k(b: FoldingBuilder, op: Operation, x: Node, *k: Node) -> list[Node]:
    require(len(op.types) == 2 and (bool(k) or isinstance(op.attributes.get("k"), int)), "it needs k and two results")
    require(op.attributes.get("largest", True) is True, "it must pick the largest elements")
    results = top_k(b, b.cast(x, np.int32) if x.dtype == bool else x, k[0] if k else op["k"])
    return [b.cast(result, declared.dtype) for result, declared in zip(results, op.types, strict=True)]


@translates("sort")
def _sort(b: FoldingBuilder, op: Operation, *operands: Node) -> list[Node]:
    """Sort by one key after another, the last one first. Each of these sorts is stable."""
    own, _ = split(op, operands)
    axis = axis_in(own[0].rank, op.attributes.get("dimension", -1))
    order = [*range(axis), *range(axis + 1, own[0].rank), axis]
    rows = [b.transpose(x, order) for x in own]
    for index, is_rising in reversed(_sort_keys(op.bodies[0])):
        key = b.cast(rows[index], np.int32) if rows[index].dtype == bool else rows[index]
        # A rising order is the falling one of the reversed elements, reversed.
        flipped = [-1] if is_rising else []
        indices = b.reverse(top_k(b, b.reverse(key, flipped), key.shape[-1])[1], flipped)
        indices = b.sub(b.dims(key.shape[-1] - 1), indices) if is_rising else indices
        rows = [gather.gather(b, x, indices, -1, x.rank - 1) for x in rows]
    return [b.transpose(x, inverse(order)) for x in rows]


def _sort_keys(body: Body) -> list[tuple[int, bool]]:
    """List each operand that a comparator looks at, and whether its order is ascending."""
    keys, rest = [], body.results[0]
    while found := matched("or_(first, and_(EQ(x, y), rest))", rest):
        if found["first"].operands != (found["x"], found["y"]):
            break
        keys.append(_sort_key(found["first"], body.parameters))
        rest = found["rest"]
    return [*keys, _sort_key(rest, body.parameters)]


def _sort_key(comparison: Operation, parameters: Sequence[Operation]) -> tuple[int, bool]:
    sides = []
    for x in comparison.operands:
        # JAX first makes all zeros alike, and all NaNs, which is how the IR's top_k sees them.
        found = matched("select(NE(x, x), nan, select(EQ(x, 0), 0, x))", x)
        is_alike = found is not None and str(found["nan"].number) == "nan"
        if is_alike or comparison.attributes.get("compare_type") != "TOTALORDER":
            sides.append(found["x"] if found and is_alike else x)
    for index in range(len(parameters) // 2):
        if comparison.name in ("LT", "GT") and sides == list(parameters[2 * index : 2 * index + 2]):
            return index, comparison.name == "LT"
    raise ConversionError("it compares otherwise than jax.lax.sort does")
