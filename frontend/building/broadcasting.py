"""Dynamic broadcasting: a dynamic dimension may be 1 at run time.

The IR's ops broadcast only a size that is known to be 1, so such an operand first goes through a `dynamic_broadcast`.
"""

import functools
from collections.abc import Callable, Sequence

from tf2ir.frontend.building.derived_sizes import may_be_one
from tf2ir.ir import Builder, Dim, Node, Symbolic, ops
from tf2ir.ir.dims import at_least, minimum, names_in, simplicity, upper_bound


class Broadcaster:
    """`name_common` gives a name to the size that two sizes broadcast to."""

    def __init__(self, builder: Builder, name_common: Callable[[Dim, Dim], Dim]) -> None:
        self.names: set[str] = set()
        """Only sizes made of these may broadcast. Any other must equal the size that it meets."""
        self._b, self._name_common = builder, name_common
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
            result = functools.reduce(self._combined, distinct)
        for size in distinct:
            if may_be_one(size):
                self._b.guards.broadcasts(size, result)
            else:
                self._b.guards.equal(size, result, "sizes that broadcast")
        return result

    def aligned(self, operands: Sequence[Node], count: int) -> list[Node]:
        """Operands of one rank, broadcast so that the IR's rule fits their first `count` axes."""
        columns = list(zip(*[x.shape for x in operands], strict=True))
        common = [self.common_size(sizes) if axis < count else None for axis, sizes in enumerate(columns)]
        return [self._broadcast(x, common) for x in operands]

    def toward(self, x: Node, shape: Sequence[Dim]) -> Node:
        """`x`, broadcast so that the IR's rule takes it to `shape`."""
        pairs = zip(x.shape, shape, strict=True)
        return self._broadcast(x, [new if self._may_broadcast(old, new) else None for old, new in pairs])

    def _may_broadcast(self, size: Dim, other: Dim) -> bool:
        if not isinstance(size, Symbolic) or other in (size, 1) or not names_in(size) <= self.names:
            return False
        return may_be_one(size) and not self._b.guards.holds_equal(size, other)

    def _prevails(self, size: Dim, other: Dim) -> bool:
        """Whether `size` is the result wherever the two broadcast, because it is 1 only when `other` is."""
        if not may_be_one(size) or self._members(other) <= self._members(size):
            return True
        return at_least(size, other) and at_least(other, minimum(size, 1))

    def _members(self, size: Dim) -> frozenset[Dim]:
        return self._met.get(size, frozenset([size]))

    def _combined(self, first: Dim, second: Dim) -> Dim:
        if (met := self._members(first) | self._members(second)) not in self._results:
            self._results[met] = result = self._name_common(first, second)
            self._met[result] = met
            self.names |= names_in(result)
        return self._results[met]

    def _broadcast(self, x: Node, sizes: Sequence[Dim | None]) -> Node:
        """Give the dynamic dimensions of `x` these sizes, where there is one."""
        before, after = list(x.shape), list(x.shape)
        for axis, (old, new) in enumerate(zip(x.shape, sizes, strict=True)):
            if new is None or old == new or isinstance(old, int):
                continue
            if upper_bound(old) == 1 and at_least(new, 1):  # It can only be 1, which the IR's own rule broadcasts.
                before[axis] = after[axis] = 1
            elif may_be_one(old):
                after[axis] = new
            else:
                before[axis] = after[axis] = new
        x = self._b.reshape(x, before)
        return x if before == after else self._b.apply(ops.DynamicBroadcast(tuple(after)), x)


def compact(node: Node) -> Node:
    """The constant that a node broadcasts, or else the node."""
    return node.operands[0] if isinstance(node.op, ops.Broadcast) and node.operands[0].constant is not None else node
