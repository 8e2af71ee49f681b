"""Sizes that are known only at run time: their arithmetic on the inputs' shapes, and the check of the guards."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import groupby

import numpy as np

from tf2ir.export.onnx_format.lowering import Lowering
from tf2ir.ir import Dim, Guard, Node, Origin, Symbolic, TensorType, ops, symbol
from tf2ir.ir.dims import Atom, Monomial, at_least

_INT64 = np.dtype(np.int64)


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
            return _measure(b, *next(_places(b, symbol(atom.name))))
        operands = [_size(b, operand) for operand in atom.operands]
        if atom.kind == "max":
            return b.native("Max", operands[0].type, *operands)
        (dividend,) = operands
        if not at_least(atom.operands[0], 0):  # Div rounds toward zero
            dividend = b.sub(dividend, b.elementwise("mod", dividend, atom.divisor))
        return b.div(dividend, atom.divisor)

    return b.shared(atom, compute)


def _places(b: Lowering, size: Dim) -> Iterator[tuple[Node, int]]:
    """Each input and axis that has this size."""
    return ((x, axis) for x in b.inputs.values() for axis, dim in enumerate(x.shape) if dim == size)


def _measure(b: Lowering, x: Node, axis: int) -> Node:
    shape = b.shared(("shape", x), lambda: b.native("Shape", TensorType(_INT64, (x.rank,)), x))
    return b.gather(shape, b.dims([axis]), 0)


def check_guards(b: Lowering, guards: Sequence[Guard]) -> Node | None:
    """The vector [0], whose computation fails unless every guard holds and each size name has one value.

    A broken condition makes a Gather read out of bounds. The runtime's error names that node, which is named
    after the condition.
    """
    zero = b.dims([0])
    verdict = zero
    for text, relation, left, right in _conditions(b, guards):
        broken = b.cast(b.elementwise("not_equal" if relation == "==" else "less", left, right), _INT64)
        b.origin = Origin((f"the model needs {text}",))
        verdict = b.native("Gather", zero.type, verdict, broken)
        b.origin = Origin()
    return None if verdict is zero else verdict


def _conditions(b: Lowering, guards: Sequence[Guard]) -> Iterator[tuple[str, str, Node, Node]]:
    for guard in (*guards, *(Guard(size, ">=", least, "a pool's window") for size, least in b.least_sizes)):
        reason = f" ({guard.reason})" if guard.reason else ""
        yield f"{guard}{reason}", guard.relation, _size(b, guard.left), _size(b, guard.right)
    for size in dict.fromkeys(dim for x in b.inputs.values() for dim in x.shape if isinstance(dim, Symbolic)):
        for x, axis in list(_places(b, size))[1:]:
            yield f"the same {size} in all its inputs", "==", _size(b, size), _measure(b, x, axis)


def after(b: Lowering, verdict: Node, x: Node) -> Node:
    """`x`, but only once the guards are checked: no optimizer can drop what a result's shape depends on."""
    keep_every_size = b.native("Gather", TensorType(_INT64, (x.rank,)), verdict, b.dims([0] * x.rank))
    return b.native("Reshape", x.type, x, keep_every_size)
