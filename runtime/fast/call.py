"""What one call of a program runs with: its threads, the plans that no other call is using, and perhaps a profile."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar, TypeVarTuple

MAX_IDLE_PLANS = 32
MAX_IDLE_BYTES = 1 << 30
"""Past the first for one segment, or the second in all, the plans that were used longest ago are dropped."""


class HoldsMemory(Protocol):
    size: int


P = TypeVar("P", bound=HoldsMemory)
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

PlanKey: TypeAlias = tuple[object, Hashable]
"""The segment or the layer, and the sizes."""


class LayerTime(NamedTuple):
    """One line of a profile: a layer's TensorFlow name, the kernel that ran it, its result's shape and its time."""

    name: str
    kernel: str
    shape: tuple[int, ...]
    seconds: float


@dataclass(slots=True)
class Call:
    threads: int
    idle: dict[PlanKey, list[Any]]
    """The last used come last. Each change is one atomic step, so no lock can outlive a fork."""
    profile: dict[Hashable, LayerTime] | None = None
    new_plans: int = 0
    """Those that were made since old ones were last dropped."""

    def with_plan(self, key: PlanKey, make: Callable[[], P], work: Callable[[P, *Ts], T], *arguments: *Ts) -> T:
        """Takes a plan out while `work` uses it. One whose run fails is dropped."""
        try:
            plan, is_new = self.idle[key].pop(), False
        except LookupError:
            is_new = True
        if is_new:
            plan = make()
        result = work(plan, *arguments)
        self.idle[key] = plans = self.idle.pop(key, [])
        plans.append(plan)
        if is_new:
            self.new_plans += 1
            # Each look goes over all plans, so small ones are let gather until the call ends.
            if 8 * self.new_plans > len(self.idle) or plan.size > MAX_IDLE_BYTES >> 8:
                self.drop_old_plans()
        return result

    def drop_old_plans(self) -> None:
        """One call runs a segment on up to three counts of items, whose plans always stay."""
        self.new_plans = 0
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
