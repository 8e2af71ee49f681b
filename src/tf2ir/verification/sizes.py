"""Proposes values for the dynamic dimensions. The guards are only hints: the source decides which it accepts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice

from tf2ir.ir import ConversionError, Graph, Guard, Symbolic
from tf2ir.ir.dims import name_of, substitute
from tf2ir.ir.rewriting import specialize
from tf2ir.ir.tensor_type import static

Sizes = dict[str, int]

_LENGTHS = ((32, 4), (10, 2), (4, 1))
"""Each is a length for axis 1, and what each later axis adds. A table of positions may allow only a short one."""
_LONGEST = 1 << 16
_MOST_TRIES = 200_000
_MOST_FAILURES = 100
"""Of sizes that meet the guards and still do not fit. Each costs a rebuilding of the graph."""
_MOST_PROBES = 8


class SizeChooser:
    """Every choice includes the `fixed` sizes, which the caller's feeds gave."""

    def __init__(self, graph: Graph, fixed: Mapping[str, int]) -> None:
        self._graph, self._fixed = graph, dict(fixed)
        self._axes: dict[str, int] = {}
        self._batches: set[str] = set()
        for node in graph.inputs.values():
            for axis, dim in enumerate(node.shape):
                if (name := name_of(dim)) and name not in fixed and name not in self._axes:
                    self._axes[name] = axis
                    if "batch" in name or (axis == 0 and node.rank > 3):
                        self._batches.add(name)
        tensors = (x for node in graph.nodes for x in node.type.tensors)
        dims = {dim for x in tensors for dim in x.shape if isinstance(dim, Symbolic)}
        self._dims = [dim for dim in dims if Guard(dim, ">=", 1).names.isdisjoint(graph.binders)]
        self._guards = [guard for guard in graph.guards if guard.names.isdisjoint(graph.binders)]

    @property
    def names(self) -> list[str]:
        return list(self._axes)

    def first(self) -> Iterator[Sizes]:
        """The choices for the first run, the best first."""
        starts = [self._usual(*length) for length in _LENGTHS]
        return _unique(chain((sizes for start in starts for sizes in islice(self._from(start), 2)), starts))

    def second(self, first: Sizes) -> Iterator[Sizes]:
        """Sizes with other remainders: all unequal, or else equal along each axis, as for tokens and their mask."""
        apart = {name: 5 + 2 * position for position, name in enumerate(self._axes)}
        along = {name: 5 + 2 * axis for name, axis in self._axes.items()}
        starts = (self._changed(first, steps) for steps in (apart, along, dict.fromkeys(self._axes, -1)))
        return _unique(sizes for start in starts for sizes in islice(filter(first.__ne__, self._from(start)), 2))

    def rejected(self, near: Sizes) -> list[Sizes]:
        """Sizes that break guards, to ask the source about: usual unequal ones, and one for each set of guards."""

        def broken(sizes: Sizes) -> frozenset[Guard]:
            guards = frozenset(guard for guard in self._guards if not _holds(guard, sizes))
            return frozenset() if guards and self._is_degenerate(sizes, near) else guards

        unequal = [self._usual(*length) | dict.fromkeys(self._batches, 2) for length in _LENGTHS]
        by_guards: dict[frozenset[Guard], Sizes] = {}
        for sizes in self._neighbours(near):
            if guards := broken(sizes):
                by_guards.setdefault(guards, sizes)
        return [*filter(broken, unequal), *islice(by_guards.values(), _MOST_PROBES)]

    def _from(self, start: Sizes) -> Iterator[Sizes]:
        """The start itself comes first, whatever the guards say: a wrong guard can make the search long and vain."""
        if all(static(substitute(dim, start)) >= 1 for dim in self._dims):
            yield start
        yield from islice(self._fitting(start), 1) if self._axes else ()

    def _usual(self, length: int, step: int) -> Sizes:
        sizes = {name: length + step * (axis - 1) for name, axis in self._axes.items()}
        return self._fixed | sizes | dict.fromkeys(self._batches, 1)

    def _changed(self, sizes: Sizes, steps: Mapping[str, int]) -> Sizes:
        return sizes | {name: max(sizes[name] + (1 if name in self._batches else steps[name]), 1) for name in steps}

    def _neighbours(self, near: Sizes) -> Iterator[Sizes]:
        """One axis is changed in all inputs, or else in one."""
        along: dict[int, list[str]] = defaultdict(list)
        for name, axis in self._axes.items():
            along[axis].append(name)
        for names in (*along.values(), *([name] for name in self._axes)):
            size = near[names[0]]
            yield from (near | dict.fromkeys(names, n) for n in (size + 1, 2 * size, size // 2, 7, 3, 2))

    def _is_degenerate(self, sizes: Sizes, near: Sizes) -> bool:
        """LiteRT can crash on an empty tensor, and a dimension that shrinks to 1 broadcasts by accident."""
        return any(static(substitute(dim, sizes)) < min(static(substitute(dim, near)), 2) for dim in self._dims)

    def _fitting(self, starts: Sizes) -> Iterator[Sizes]:
        """Sizes that meet the guards and leave no tensor empty, by a search upward from `starts`, then downward."""
        names = self.names
        decided_by: dict[str, list[Guard]] = {name: [] for name in names}
        for guard in (*self._guards, *(Guard(dim, ">=", 1) for dim in self._dims)):
            if free := guard.names.intersection(names):
                decided_by[max(free, key=names.index)].append(guard)
        sizes, tries = dict(self._fixed), iter(range(_MOST_TRIES))
        failures = 0
        longest = _LONGEST if sum(starts[name] > 2 for name in names) == 1 else 0

        def search(position: int) -> Iterator[Sizes]:
            nonlocal failures
            if position == len(names):
                try:
                    specialize(self._graph, sizes)
                except ConversionError:
                    failures += 1
                else:
                    yield dict(sizes)
                return
            name, start = names[position], starts[names[position]]
            # Equal sizes on two axes would hide a fault that mixes them up, so they come last.
            taken = {sizes[other] for other in names[:position] if self._axes[other] != self._axes[name]}
            alike = [sizes[other] for other in names[:position] if self._axes[other] == self._axes[name]]
            ordered = dict.fromkeys([start, *alike, *range(start, 2 * start + 1000), *range(start - 1, 0, -1)])
            near = sorted(ordered, key=taken.__contains__)
            for sizes[name], _ in zip(chain(near, range(2 * start + 1000, longest)), tries, strict=False):
                if failures == _MOST_FAILURES:
                    return
                if all(_holds(guard, sizes) for guard in decided_by[name]):
                    yield from search(position + 1)

        return search(0)


def _unique(choices: Iterable[Sizes]) -> Iterator[Sizes]:
    seen = []
    for sizes in choices:
        if sizes not in seen:
            seen.append(sizes)
            yield sizes


def _holds(guard: Guard, sizes: Mapping[str, int]) -> bool:
    excess = static(substitute(guard.left, sizes) - substitute(guard.right, sizes))
    return excess == 0 or (excess > 0 and guard.relation == ">=")
