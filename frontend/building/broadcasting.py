"""Dynamic broadcasting: a dynamic dimension may be 1 at run time.

The IR broadcasts only a size that is known to be 1, so such an axis is gathered, with indices that stop at its end.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tf2ir.ir import Builder, Dim, Node, Symbolic, ops
from tf2ir.ir.dims import at_least, lower_bound, maximum, minimum, names_in, simplicity, terms_of, upper_bound
from tf2ir.ir.ops.base import with_item

MAX_DYNAMIC_DIMS = 4
MAX_FORMULA_LENGTH = 150
"""Where more or longer sizes than this meet on one axis, the result gets a name, since its formula would grow."""


class Broadcaster:
    def __init__(self, builder: Builder, is_computed: Callable[[Dim], bool]) -> None:
        self.names: set[str] = set()
        """Only sizes made of these may broadcast. Any other must equal the size that it meets."""
        self._is_computed = is_computed
        self._b = builder
        self._met: dict[Dim, frozenset[Dim]] = {}
        self._results: dict[frozenset[Dim], Dim] = {}

    def common_size(self, sizes: Sequence[Dim]) -> Dim | None:
        """What sizes on one axis broadcast to; None where the IR's own rule serves, which requires them to be equal."""
        if len(others := set(sizes) - {1}) < 2:
            return None
        distinct = sorted(others, key=simplicity)
        if not any(self._may_broadcast(size, other) for size in distinct for other in distinct):
            return None
        result = next((size for size in distinct if all(self._prevails(size, other) for other in distinct)), None)
        if result is None:
            result = self._combined(distinct)
        for size in distinct:
            self._require_fit(size, result)
        return result

    def aligned(self, operands: Sequence[Node], count: int) -> list[Node]:
        """Operands of one rank, broadcast so that the IR's rule fits their first `count` axes."""
        for axis, sizes in zip(range(count), zip(*[x.shape for x in operands], strict=True), strict=False):
            if (size := self.common_size(sizes)) is not None:
                operands = [self._broadcast(x, axis, size) for x in operands]
        return list(operands)

    def toward(self, x: Node, shape: Sequence[Dim]) -> Node:
        """`x`, broadcast so that the IR's rule takes it to `shape`."""
        for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
            if self._may_broadcast(old, new):
                self._require_fit(old, new)
                x = self._broadcast(x, axis, new)
        return x

    def _may_broadcast(self, size: Dim, other: Dim) -> bool:
        if not isinstance(size, Symbolic) or other in (size, 1) or not names_in(size) <= self.names:
            return False
        return _may_be_one(size) and not self._b.guards.holds_equal(size, other)

    def _prevails(self, size: Dim, other: Dim) -> bool:
        """Whether `size` is the result wherever the two broadcast, because it is 1 only when `other` is."""
        if not _may_be_one(size) or self._members(other) <= self._members(size):
            return True
        return at_least(size, other) and at_least(other, minimum(size, 1))

    def _members(self, size: Dim) -> frozenset[Dim]:
        return self._met.get(size, frozenset([size]))

    def _combined(self, sizes: Sequence[Dim]) -> Dim:
        met = frozenset[Dim]().union(*map(self._members, sizes))
        if met not in self._results:
            is_long = len(met) > MAX_DYNAMIC_DIMS or sum(len(str(size)) for size in met) > MAX_FORMULA_LENGTH
            if is_long or any(map(self._is_computed, sizes)):
                result = self._b.bind_size(functools.reduce(self._other_if_one, map(self._b.dims, sizes)))
            else:
                is_any_empty = maximum(0, *(1 - size for size in met))
                result = maximum(0, *(size - is_any_empty for size in met))
            self._results[met], self._met[result] = result, met
        return self._results[met]

    def _other_if_one(self, size: Node, other: Node) -> Node:
        return self._b.elementwise("select", self._b.elementwise("equal", size, 1), other, size)

    def _require_fit(self, size: Dim, result: Dim) -> None:
        if _may_be_one(size):
            self._b.guards.equal((size - 1) * (size - result), 0, f"to broadcast, the size {size} must be 1 or match")
        else:
            self._b.guards.equal(size, result, "sizes that broadcast")

    def _broadcast(self, x: Node, axis: int, size: Dim) -> Node:
        b, old = self._b, x.shape[axis]
        if old == size or isinstance(old, int):
            return x
        if upper_bound(old) == 1 and at_least(size, 1):  # it can only be 1, which broadcasts without a copy
            return b.reshape(x, with_item(x.shape, axis, 1))
        return b.gather(x, b.elementwise("min", b.apply(ops.Iota(size, np.dtype(np.int64))), b.dims(old - 1)), axis)


def _may_be_one(size: Dim) -> bool:
    if not isinstance(size, Symbolic) or not lower_bound(size) <= 1 <= upper_bound(size):
        return False
    terms = dict(terms_of(size - 1))
    return terms.pop((), 0) % math.gcd(*terms.values()) == 0


def compact(node: Node) -> Node:
    """The constant that a node broadcasts, or else the node."""
    return node.operands[0] if isinstance(node.op, ops.Broadcast) and node.operands[0].constant is not None else node
