"""Size formulas never wrap, and the integers of a model do. A guard limits a formula that could tell them apart.

Sums and products wrap alike at any step, so a size is checked only where it is divided, compared, widened or used.
One that is a small multiple of an input's element count needs no check, which spares ordinary networks.
"""

import math
from collections.abc import Iterable

import numpy as np

from tf2ir.ir import Dim, Symbolic, ops
from tf2ir.ir.dims import names_in, substitute
from tf2ir.ir.guards import Guards
from tf2ir.ir.tensor_type import DType, TensorType, static

NUMBER_PER_ELEMENT = 4
SHAPE_PER_ELEMENT = 1 << 12
"""A size that becomes a shape may be larger, since a tensor of that shape has to exist."""

_LARGE = 1 << 40
_INT64_MAX = (1 << 63) - 1


class Overflow:
    def __init__(self) -> None:
        self._element_counts: dict[str, Dim] = {}
        self._tame: dict[tuple[Symbolic, int, int], bool] = {}

    def add_input(self, type_: TensorType) -> None:
        self._element_counts.update((name, type_.size) for dim in type_.shape for name in names_in(dim))
        self._tame.clear()

    def guard(
        self, guards: Guards, sizes: Iterable[object], dtype: DType, per_element: int = NUMBER_PER_ELEMENT
    ) -> None:
        for size in sizes:
            if not isinstance(size, Symbolic):
                continue
            if (question := (size, 1 << max(8 * dtype.itemsize - 32, 0), per_element)) not in self._tame:
                self._tame[question] = self._is_tame(*question)
            if not self._tame[question]:
                what = f"the size {size} must not overflow {dtype}"
                # The constants stand alone, so that the check itself fits int64.
                offset, limit = dict(size.terms).get((), 0), int(np.iinfo(dtype).max)
                factor = math.gcd(*(coefficient for monomial, coefficient in size.terms if monomial))
                rest = (size - offset) // factor
                guards.at_least(min((limit - offset) // factor, _INT64_MAX), rest, what)
                guards.at_least(rest, -min((limit + offset + 1) // factor, _INT64_MAX), what)

    def _is_tame(self, size: Symbolic, room: int, per_element: int) -> bool:
        names = names_in(size)
        counts = {self._element_counts[name] for name in names if name in self._element_counts} or {1}
        computed = len(names - self._element_counts.keys())
        large = {name: 1 for count in counts for name in names_in(count)} | dict.fromkeys(names, _LARGE)
        elements = sum(static(substitute(count, large)) for count in counts) * _LARGE**computed
        start = abs(static(substitute(size, dict.fromkeys(names, 1))))
        return start < room << 30 and abs(static(substitute(size, large))) <= room * per_element * elements + start


def commutes_with_wrapping(op: ops.Op, source: DType) -> bool:
    match op:
        case ops.Elementwise(function):
            return function in ("add", "sub", "mul", "neg", "pow", "select")
        case ops.Reduce(kind):
            return kind in ("sum", "prod")
        case ops.Cast(dtype):
            return dtype.kind == "i" and dtype.itemsize <= source.itemsize
    return True


def wrapped(element: Dim, dtype: DType) -> Dim:
    return element if isinstance(element, Symbolic) else np.array(element % 2**64, np.uint64).astype(dtype).item()
