"""Sizes that are known only at run time: their arithmetic on the inputs' shapes, and the check of the guards."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import groupby

import numpy as np

from tf2ir.export.onnx_format.lowering import Lowering
from tf2ir.ir import Dim, Guard, Node, Origin, Symbolic, TensorType, ops, symbol
from tf2ir.ir.dims import Atom, Monomial, at_least

_INT64 = np.dtype(np.int64)
_BROKEN = -3  # no index into one cell, and no size for Expand even with 1 added


def dims(b: Lowering, op: ops.Dims, result: TensorType) -> Node:
    return b.cast(b.reshape(b.shared(op.values, lambda: _vector(b, op.values)), result.shape), result.dtype)


def iota(b: Lowering, op: ops.Iota, result: TensorType) -> Node:
    bounds = (b.dims(bound) for bound in (0, op.length, 1))
    return b.cast(b.native("Range", TensorType(_INT64, result.shape), *bounds), result.dtype)


def _vector(b: Lowering, values: Sequence[Dim]) -> Node:
    parts: list[Node] = []
    for is_known, run in groupby(values, lambda value: isinstance(value, int)):
        cells = list(run)
        parts += [b.dims(cells)] if is_known else [_size(b, cell) for cell in cells]
    return b.concat(parts, 0)


def _size(b: Lowering, dim: Dim) -> Node:
    """A size as a vector of one cell."""
    if not isinstance(dim, Symbolic):
        return b.constant([dim], _INT64)
    return b.shared(dim, lambda: reduce(b.add, (_term(b, *term) for term in dim.terms)))


def _term(b: Lowering, monomial: Monomial, coefficient: int) -> Node:
    factors = [_atom(b, atom) for atom in monomial]
    return reduce(b.mul, factors if factors and coefficient == 1 else [*factors, _size(b, coefficient)])


def _atom(b: Lowering, atom: Atom) -> Node:
    def compute() -> Node:
        if atom.kind == "name":
            return _measure(b, *b.places[symbol(atom.name)][0])
        operands = [_size(b, operand) for operand in atom.operands]
        if atom.kind == "max":
            return b.native("Max", operands[0].type, *operands)
        (dividend,) = operands
        if not at_least(atom.operands[0], 0):  # Div rounds toward zero
            dividend = b.sub(dividend, b.elementwise("mod", dividend, atom.divisor))
        return b.div(dividend, atom.divisor)

    return b.shared(atom, compute)


def _measure(b: Lowering, x: Node, axis: int) -> Node:
    shape = b.shared(("shape", x), lambda: b.native("Shape", TensorType(_INT64, (x.rank,)), x))
    return b.gather(shape, b.dims([axis]), 0)


def check_guards(b: Lowering, guards: Sequence[Guard]) -> Node | None:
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


def _conditions(b: Lowering, guards: Sequence[Guard]) -> Iterator[tuple[str, str, Node, Node]]:
    for guard in (*guards, *(Guard(size, ">=", least, "a pool's window") for size, least in b.least_sizes)):
        reason = f" ({guard.reason})" if guard.reason else ""
        yield f"{guard}{reason}", guard.relation, _size(b, guard.left), _size(b, guard.right)
    for size, places in b.places.items():
        for x, axis in places[1:]:
            yield f"the same {size} in all its inputs", "==", _size(b, size), _measure(b, x, axis)


def after(b: Lowering, verdict: Node, x: Node) -> Node:
    """`x`, but only once the guards are checked. No optimizer can drop a new axis whose length it does not know."""
    shape = (1,) * (x.rank + 1)
    ones = b.shared((verdict, shape), lambda: b.add(verdict, b.dims(shape)))
    stacked = b.native("Expand", TensorType(x.dtype, (1, *x.shape)), x, ones)
    return b.native("Squeeze", x.type, stacked, b.dims([0]))
