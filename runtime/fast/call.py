"""What one call of a program runs with: its threads, the plans that no other call is using, and perhaps a profile."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tf2ir.runtime.fast.planner.plan import Plan

MAX_IDLE_PLANS = 32
MAX_IDLE_BYTES = 1 << 30
"""Past the first for one segment, or the second in all, the plans that were used longest ago are dropped."""


class LayerTime(NamedTuple):
    """One line of a profile: a layer's TensorFlow name, the kernel that ran it, its result's shape and its time."""

    name: str
    kernel: str
    shape: tuple[int, ...]
    seconds: float


class Call(NamedTuple):
    threads: int
    idle: dict[tuple[object, Hashable], list[Plan]]
    """By segment and sizes, the last used last. Each change is one atomic step, so no lock can outlive a fork."""
    profile: dict[Hashable, LayerTime] | None = None

    @contextmanager
    def plan(self, segment: object, sizes: Hashable, make: Callable[[], Plan]) -> Iterator[Plan]:
        """Takes a plan out while it is used. One whose run fails is dropped."""
        key = segment, sizes
        try:
            plan, is_new = self.idle[key].pop(), False
        except LookupError:
            plan, is_new = make(), True
        yield plan
        self.idle[key] = plans = self.idle.pop(key, [])
        plans.append(plan)
        if is_new:
            self._drop_old_plans()

    def _drop_old_plans(self) -> None:
        """One call runs a segment on up to three counts of items, whose plans always stay."""
        counts, size = Counter[object](), 0
        for key, plans in reversed(self.idle.copy().items()):
            counts[key[0]] += 1
            size += sum(plan.size for plan in plans[:])
            if counts[key[0]] > (3 if size > MAX_IDLE_BYTES else MAX_IDLE_PLANS):
                self.idle.pop(key, None)

    def record(self, key: Hashable, line: LayerTime) -> None:
        assert self.profile is not None
        earlier = self.profile.get(key)
        self.profile[key] = line._replace(seconds=line.seconds + earlier.seconds) if earlier else line
