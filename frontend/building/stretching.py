"""Broadcasts that only the run decides: an open size may turn out to be 1, and stretch.

The IR stretches only a size that is known to be 1, so such an axis is gathered, with indices that stop at its end.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tf2ir.frontend.building.size_arithmetic import at_usual_sizes
from tf2ir.ir import Builder, Dim, Node, Symbolic, ops
from tf2ir.ir.dims import lower_bound, maximum, names_in, simplicity, terms_of, upper_bound

MAX_OPEN_SIZES = 4
"""More sizes than this that meet on one axis are held to be equal, since the formula for the result grows."""


class Stretcher:
    def __init__(self, builder: Builder, is_computed: Callable[[Dim], bool]) -> None:
        self.names: set[str] = set()
        """Only sizes made of these may stretch. Any other is held to the size that it meets."""
        self._is_computed = is_computed
        self._b = builder
        self._met: dict[Dim, frozenset[Dim]] = {}

    def common_size(self, sizes: Sequence[Dim]) -> Dim | None:
        """What sizes on one axis broadcast to; None where the IR's own rule serves, which holds them equal."""
        if len(others := set(sizes) - {1}) < 2:
            return None
        distinct = sorted(others, key=simplicity)
        if not any(self._may_stretch(size, other) for size in distinct for other in distinct):
            return None
        result = next((size for size in distinct if not _may_be_one(size)), None)
        if result is None and any(map(self._is_computed, distinct)):
            result = self._b.bind_size(functools.reduce(self._other_if_one, map(self._b.dims, distinct)))
        elif result is None:
            met = frozenset().union(*(self._met.get(size, [size]) for size in distinct))
            if len(met) > MAX_OPEN_SIZES:
                return None
            is_any_empty = maximum(0, *(1 - size for size in met))
            result = maximum(0, *(size - is_any_empty for size in met))
            self._met[result] = met
        for size in distinct:
            self._require_fit(size, result)
        return result

    def aligned(self, operands: Sequence[Node], count: int) -> list[Node]:
        """Operands of one rank, stretched so that the IR's rule fits their first `count` axes."""
        for axis, sizes in zip(range(count), zip(*[x.shape for x in operands], strict=True), strict=False):
            if (size := self.common_size(sizes)) is not None:
                operands = [self._stretched(x, axis, size) for x in operands]
        return list(operands)

    def toward(self, x: Node, shape: Sequence[Dim]) -> Node:
        """`x`, stretched so that the IR's rule takes it to `shape`."""
        for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
            if self._may_stretch(old, new):
                self._require_fit(old, new)
                x = self._stretched(x, axis, new)
        return x

    def _may_stretch(self, size: Dim, other: Dim) -> bool:
        if not isinstance(size, Symbolic) or other in (size, 1) or not names_in(size) <= self.names:
            return False
        # The two paths of a skip connection differ only by rounding, and are meant to agree.
        usual = at_usual_sizes(size)
        is_skip = names_in(size) == names_in(other) and 8 * abs(usual - at_usual_sizes(other)) <= usual
        return not is_skip and _may_be_one(size) and not self._b.guards.holds_equal(size, other)

    def _other_if_one(self, size: Node, other: Node) -> Node:
        return self._b.elementwise("select", self._b.elementwise("equal", size, 1), other, size)

    def _require_fit(self, size: Dim, result: Dim) -> None:
        if _may_be_one(size):
            self._b.guards.equal((size - 1) * (size - result), 0, f"to broadcast, the size {size} must be 1 or match")
        else:
            self._b.guards.equal(size, result, "sizes that broadcast")

    def _stretched(self, x: Node, axis: int, size: Dim) -> Node:
        b, old = self._b, x.shape[axis]
        if old == size or isinstance(old, int):
            return x
        return b.gather(x, b.elementwise("min", b.apply(ops.Iota(size, np.dtype(np.int64))), b.dims(old - 1)), axis)


def _may_be_one(size: Dim) -> bool:
    if not isinstance(size, Symbolic) or not lower_bound(size) <= 1 <= upper_bound(size):
        return False
    terms = dict(terms_of(size - 1))
    return terms.pop((), 0) % math.gcd(*terms.values()) == 0
