"""Sizes that are known only at run time: their arithmetic on the inputs' shapes, and the check of the guards."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.size_formulas import SizeFormulas
from tf2ir.ir import Dim, Guard, Node, Origin, TensorType, ops, symbol

_INT64 = np.dtype(np.int64)
_BROKEN = -3  # no index into one cell, and no size for Expand even with 1 added


def dims(b: OnnxLowering, op: ops.Dims, result: TensorType) -> Node:
    return b.cast(b.reshape(b.shared(op.values, lambda: _vector(b, op.values)), result.shape), result.dtype)


def iota(b: OnnxLowering, op: ops.Iota, result: TensorType) -> Node:
    bounds = (b.dims(bound) for bound in (0, op.length, 1))
    return b.cast(b.native("Range", TensorType(_INT64, result.shape), *bounds), result.dtype)


def _vector(b: OnnxLowering, values: Sequence[Dim]) -> Node:
    parts: list[Node] = []
    for is_known, run in groupby(values, lambda value: isinstance(value, int)):
        cells = list(run)
        parts += [b.dims(cells)] if is_known else [_size(b, cell) for cell in cells]
    return b.concat(parts, 0)


def _size(b: OnnxLowering, dim: Dim) -> Node:
    """A size as a vector of one cell."""
    if b.formulas is None:
        b.formulas = SizeFormulas(
            lambda number: b.dims([number]), lambda name: _measure(b, *b.places[symbol(name)][0]), partial(_combine, b)
        )
    return b.formulas(dim)


def _combine(b: OnnxLowering, function: str, left: Node, right: Node) -> Node:
    if function == "floordiv":  # Div rounds toward zero
        return b.div(b.sub(left, b.elementwise("mod", left, right)), right)
    return b.elementwise(function, left, right)


def _measure(b: OnnxLowering, x: Node, axis: int) -> Node:
    shape = b.shared(("shape", x), lambda: b.native("Shape", TensorType(_INT64, (x.rank,)), x))
    return b.gather(shape, b.dims([axis]), 0)


def check_guards(b: OnnxLowering, guards: Sequence[Guard]) -> Node | None:
    """The vector [0], provided that every guard holds and each size name has one value.

    A broken condition makes a Gather read out of bounds. ONNX Runtime's error names that node, which is named after
    the condition. OpenVINO reads a 0 there instead, so the index is added, and `after` fails on the negative verdict.
    """
    zero = b.dims([0])
    verdict = zero
    for text, relation, left, right in _conditions(b, guards):
        if relation == "==":
            index = b.elementwise("select", b.elementwise("equal", left, right), zero, _BROKEN)
        else:
            index = b.elementwise("select", b.elementwise("less", left, right), _BROKEN, zero)
        b.origin = Origin((f"the model needs {text}",))
        checked = b.native("Gather", zero.type, verdict, index)
        b.origin = Origin()
        verdict = b.add(checked, index)
    return None if verdict is zero else verdict


def _conditions(b: OnnxLowering, guards: Sequence[Guard]) -> Iterator[tuple[str, str, Node, Node]]:
    for guard in (*guards, *(Guard(size, ">=", least, "a pool's window") for size, least in b.least_sizes)):
        reason = f" ({guard.reason})" if guard.reason else ""
        yield f"{guard}{reason}", guard.relation, _size(b, guard.left), _size(b, guard.right)
    for size, places in b.places.items():
        for x, axis in places[1:]:
            yield f"the same {size} in all its inputs", "==", _size(b, size), _measure(b, x, axis)


def after(b: OnnxLowering, verdict: Node, x: Node) -> Node:
    """`x`, but only once the guards are checked. No optimizer can drop a new axis whose length it does not know."""
    shape = (1,) * (x.rank + 1)
    ones = b.shared((verdict, shape), lambda: b.add(verdict, b.dims(shape)))
    stacked = b.native("Expand", TensorType(x.dtype, (1, *x.shape)), x, ones)
    return b.native("Squeeze", x.type, stacked, b.dims([0]))
