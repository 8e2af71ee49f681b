"""What a kernel plans with: threads to share its work among, tiles that fit the cache, and packed weights."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.fast.execution.schedule import Lane

Region: TypeAlias = tuple[slice, ...]
WeightCache: TypeAlias = WeakValueDictionary[Hashable, Array]

TILE_ELEMENTS = 1 << 18
"""About this many elements are worked on at a time, so that they stay in a core's own cache between calls."""

MIN_SHARE_NANOSECONDS = 11_000
"""Less work for each NumPy call is not worth a thread. Threads that meet at the interpreter's lock go to sleep."""

ELEMENT_NANOSECONDS = 0.1
"""The cost of one simple pass over an element. Costs only choose among kernels, so they need only be in proportion."""

VECTOR_ELEMENTS = 16


@dataclass
class Step:
    """One layer being planned. `may_approximate` allows kernels in which elements outside a window touch its result."""

    lanes: Sequence[Lane]
    key: Hashable
    cache: WeightCache
    may_approximate: bool
    calls: int = 1
    """About how many NumPy calls a tile takes."""
    weights: list[Array] = field(default_factory=list)

    def packed(self, key: Hashable, pack: Callable[[], Array]) -> Array:
        """Weights in the form that a kernel wants, shared by all the plans that want them so."""
        weights = self.cache.get((self.key, key))
        if weights is None:
            weights = self.cache[self.key, key] = pack()
        self.weights.append(weights)
        return weights

    def part(self, key: Hashable) -> "Step":
        """The same step, for a part of the layer that has weights of its own."""
        return Step(self.lanes, (self.key, key), self.cache, self.may_approximate, self.calls, self.weights)

    def with_calls(self, more: int) -> "Step":
        return replace(self, calls=self.calls + more) if len(self.lanes) > 1 else self

    def threads_for(self, nanoseconds: float) -> int:
        return max(1, min(len(self.lanes), int(nanoseconds / (self.calls * MIN_SHARE_NANOSECONDS))))

    def tiles(self, shape: Sequence[int], size: int, nanoseconds: float) -> Iterator[tuple[Lane, Region]]:
        """Regions of at most `size` elements that cover `shape`. Each thread gets a run of neighbours."""
        threads = self.threads_for(nanoseconds)
        found = regions(shape, max(size, 1), threads)
        for index, region in enumerate(found):
            lane = self.lanes[index * threads // len(found)]
            lane.scratch_used = 0
            yield lane, region

    def by_channels(self, channels: int, nanoseconds: float) -> list[tuple["Step", slice]]:
        """A step of one thread for each part of the channels."""
        unit = next(
            unit
            for unit in (4 * VECTOR_ELEMENTS, VECTOR_ELEMENTS, 1)
            if unit * len(self.lanes) * 2 <= channels or unit == 1
        )
        units = -(-channels // unit)
        parts = even_parts(units, min(units, self.threads_for(nanoseconds)))
        ranges = [(part.start * unit, min(part.stop * unit, channels)) for part in parts]
        return [
            (replace(self.part(bounds), lanes=[lane]), slice(*bounds))
            for lane, bounds in zip(self.lanes, ranges, strict=False)
        ]


def even_parts(length: int, count: int) -> list[slice]:
    return [slice(index * length // count, (index + 1) * length // count) for index in range(count)]


def balance(units: int, threads: int) -> float:
    """The share of the time in which threads are busy, when they divide equal units of work."""
    return units / (-(-units // threads) * threads)


def regions(shape: Sequence[int], size: int, threads: int) -> list[Region]:
    """Runs of elements in row-major order. One axis is cut, earlier ones go one by one, and later ones stay whole."""
    if threads == 1 and 0 < math.prod(shape) <= size:
        return [tuple([slice(0, n) for n in shape])]
    for axis, length in enumerate(shape):
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        if inner == 1 or (inner <= size and balance(outer * length, threads) > 0.8):
            step = threads // math.gcd(outer, threads)
            count = min(length, -(-length // (size // inner * step)) * step)
            leading = itertools.product(*(even_parts(n, n) for n in shape[:axis]))
            whole = [slice(0, n) for n in shape[axis + 1 :]]
            return [(*first, part, *whole) for first in leading for part in even_parts(length, count)]
    return [()]


def view_of(array: Array, region: Region) -> Array:
    """A view even at rank 0, where an empty index would give a scalar."""
    return array[region] if region else array


def extent(region: Region) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in region)


@lru_cache(1024)
def largest_divisor(number: int, limit: int) -> int:
    candidates = np.arange(1, max(min(number, limit), 1) + 1)
    return int(candidates[number % candidates == 0][-1])


def equal_runs(length: int, longest: int) -> list[tuple[slice, int]]:
    """Parts that cover a length, each with the long run that divides it. A prime length takes two parts."""
    run = largest_divisor(length, longest)
    if 4 * run > min(length, longest) or longest < 1:
        return [(slice(0, length), run)]
    rest = length % longest
    return [(slice(0, length - rest), longest), (slice(length - rest, length), rest)]
