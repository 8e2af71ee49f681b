"""Recognises the ops that JAX decomposes, by their form. The names of a module's functions prove nothing."""

import hashlib
import math
from dataclasses import replace

from tf2ir.frontend.stablehlo.operation import BROADCASTS, Body, Operation, matched

_ON_INTEGERS = {
    # Sizes stay formulas only if their quotients and remainders are seen whole.
    "select(and_(NE(sign(a), sign(b)), NE(remainder(a, b), 0)), subtract(q := divide(a, b), 1), q)": "floor_divide",
    "select(and_(NE(LT(r := remainder(a, b), 0), LT(b, 0)), NE(r, 0)), add(r, b), r)": "floor_remainder",
}
_ON_FLOATS = {
    "divide(1, add(1, exponential(negate(a))))": "logistic",
    "select(GE(a, 0), a, multiply(b, a))": "leaky_relu",
    "select(p := GT(a, 0), a, multiply(1, exponential_minus_one(select(p, 0, a))))": "elu",
    "select(NE(x := subtract(a, 0), x), add(a, 0), add(maximum(a, 0), log_plus_one(exponential(negate(abs(x))))))": (
        "softplus"
    ),
}
_ON_ANY = {"real_dynamic_slice(a, start := clamp(0, b, subtract(d, c)), add(start, c), 1)": "clamped_slice"}
"""In all three, the names a, b, c and d are the operands of the new op."""

ERFC_DIGESTS = {"c1420956245c6ecdab3020740f48895c"}
"""These identify the float32 polynomials that JAX 0.4.34 and 0.10 write for erfc, and so for the exact GELU.
For a JAX that writes others, add what `python -m tests.frontend.stablehlo.erfc_digest` prints."""
_MOST_OPS = 200

_KINDS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min", "or": "max", "and": "min"}
_WINDOWS = ("reduce_window", "@stablehlo.dynamic_reduce_window")


def simplified(op: Operation) -> Operation:
    """Give an operation with the same values. Its operands must already be simplified."""
    if op.name == "case" and len(op.bodies) == 2 and (found := matched("convert(x)", op.operands[0])):
        is_if = found["x"].type.element == "i1"
        return replace(op, name="if", operands=(found["x"], *op.operands[1:]), bodies=op.bodies[::-1]) if is_if else op
    if len(op.types) != 1:
        return op
    joins_floats = op.type.is_float and op.type.element != "bf16"  # Each step in bfloat16 rounds.
    typed = _ON_FLOATS if joins_floats else _ON_INTEGERS if op.type.element.startswith("i") else {}
    for pattern, name in (*typed.items(), *_ON_ANY.items()):
        if found := matched(pattern, op):
            return replace(op, name=name, operands=tuple(found[key] for key in "abcd" if key in found))
    if op.name in ("convert", "broadcast_in_dim") and op.type == op.operands[0].type and _keeps_axes(op):
        return op.operands[0]
    if op.name == "maximum" and op.operands[0].number == -math.inf:
        return op.operands[1]
    if (found := matched("shift_right_arithmetic(bitcast_convert(x), n)", op)) and _is_top_bit(found["x"], found["n"]):
        return replace(op, name="sign_mask", operands=(found["x"],))
    if (found := matched("select(LT(abs(x), 1), _, _)", op)) and digest(op, found["x"]) in ERFC_DIGESTS:
        return replace(op, name="erfc", operands=(found["x"],))
    return (op.name == "divide" and joins_floats and (_softmax(op) or _mean_of_windows(*op.operands))) or op


def digest(op: Operation, x: Operation) -> str:
    """Hash the ops and numbers that lead from `x` to `op`, unless those are more than any idiom has."""
    found, indices = [op], {x: 0, op: 1}
    for z in found:
        if z.number is None and len(found) < _MOST_OPS:
            for operand in z.operands:
                if operand not in indices:
                    indices[operand] = len(indices)
                    found.append(operand)
    rows = [
        (z.name, [*map(indices.get, z.operands)]) if z.number is None else (z.type.element, z.number) for z in found
    ]
    return hashlib.sha256(repr(rows).encode()).hexdigest()[:32]


def _keeps_axes(op: Operation) -> bool:
    return op.axes("broadcast_dimensions") == sorted(op.axes("broadcast_dimensions"))


def _is_top_bit(x: Operation, count: Operation) -> bool:
    return (x.type.element, count.number) in (("f16", 15), ("f32", 31), ("f64", 63))


def reduction_kind(body: Body) -> str | None:
    """Tell whether a body is the sum, prod, max or min of its two parameters. On bools it is a max or a min."""
    (result, *others), element = body.results, body.results[0].type.element
    if others or set(result.operands) != set(body.parameters) or (result.name in ("and", "or") and element != "i1"):
        return None
    kind = _KINDS.get(result.name)
    return {"sum": "max", "prod": "min"}.get(kind or "", kind) if element == "i1" else kind


def _softmax(op: Operation) -> Operation | None:
    found = matched("divide(powers := exponential(subtract(x, highest)), total)", op)
    if not found:
        return None
    axis = _reduced_axis(found["highest"], "max", found["x"], -math.inf)
    if axis is None or axis != _reduced_axis(found["total"], "sum", found["powers"], 0):
        return None
    return replace(op, name="softmax", operands=(found["x"],), attributes={"axis": axis})


def _reduced_axis(op: Operation, kind: str, x: Operation, start: float) -> int | None:
    """Find the axis along which `op` is a reduction of `x` that is broadcast back to its shape."""
    kept = list(range(len(x.type.shape)))
    while op.name in BROADCASTS:
        op, kept = op.operands[0], [kept[axis] for axis in op.axes("broadcast_dimensions")]
    if op.name != "reduce" or op.operands[0] is not x or op.operands[1].number != start:
        return None
    axes = op.axes("dimensions")
    is_aligned = kept == [axis for axis in range(len(x.type.shape)) if axis not in axes]
    return axes[0] if len(axes) == 1 and is_aligned and reduction_kind(op.bodies[0]) == kind else None


def _mean_of_windows(total: Operation, count: Operation) -> Operation | None:
    """Recognise sums of windows that are divided by a constant, or by the count of their unpadded elements."""

    def is_sum(op: Operation) -> bool:
        is_window = op.name in _WINDOWS and not op.captured and len(op.operands) > 1 and len(op.bodies) == 1
        return is_window and op.operands[1].number == 0 and reduction_kind(op.bodies[0]) == "sum"

    if not is_sum(total):
        return None
    if count.number is not None:
        return replace(total, name="window_mean", attributes={**total.attributes, "divisor": count.number})
    if count.name in BROADCASTS and count.axes("broadcast_dimensions") == list(range(len(total.type.shape))):
        count = count.operands[0]
    if not is_sum(count) or count.operands[0].number != 1:
        return None
    if count.attributes is not total.attributes or count.operands[2:] != total.operands[2:]:
        return None
    return replace(total, name="window_mean", operands=(*total.operands, count.operands[0]))
