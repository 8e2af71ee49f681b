"""The NumPy calls of a plan, thread by thread, and the waits that keep the threads in order.

Waits follow from the memory that the calls touch, so a kernel need only keep the parts of its own step apart.
"""

import itertools
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from tf2ir.ir.tensor_type import Array, DType
from tf2ir.runtime.fast.execution.calls import Work, assign, bound
from tf2ir.runtime.fast.execution.memory import HUGE_PAGE, aligned_bytes, bytes_for, span_of, typed
from tf2ir.runtime.fast.execution.thread_pool import AbandonedError, Signals, run_together

MAX_LEAD = 16
"""A thread waits for steps this far behind it in any case, which bounds the search for clashes."""

Span = tuple[int, int]


class Side(NamedTuple):
    """Half of the threads in a fork, which is a run of steps in which neither half touches what the other writes."""

    fork: int
    is_second: bool


@dataclass
class Share:
    """What one thread does in one step, and the addresses that it reads and writes."""

    step: int
    calls: list[Work] = field(default_factory=list)
    reads: list[Span] = field(default_factory=list)
    writes: list[Span] = field(default_factory=list)

    def clashes_with(self, other: "Share") -> bool:
        return _overlap(self.writes, other.reads + other.writes) or _overlap(self.reads, other.writes)


def _overlap(these: list[Span], those: list[Span]) -> bool:
    return any(low < end and start < high for low, high in these for start, end in those)


def _merged(spans: list[Span]) -> list[Span]:
    """A few spans that cover the given ones."""
    merged: list[Span] = []
    for low, high in sorted(spans):
        if merged and low <= merged[-1][1] + 1024:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        else:
            merged.append((low, high))
    return merged if len(merged) <= 32 else [(merged[0][0], merged[-1][1])]


class Lane:
    """Records the calls of one thread, and owns its scratch memory."""

    def __init__(self, is_alone: bool) -> None:
        self.share = Share(0)
        self.shares: list[Share] = []
        self._is_alone = is_alone
        self._scratch = aligned_bytes(0)
        self.scratch_used = 0
        self.frames: dict[Hashable, Array] = {}
        """Padded buffers whose margins are filled once, and never written again."""

    def call(self, function: Callable[..., object], *arguments: object, out: Array, **options: object) -> Array:
        """Record `function(*arguments, out=out, **options)`, which may write nothing but `out`."""
        self.share.calls.append(bound(function, *arguments, out=out, **options))
        if not self._is_alone:
            self.share.writes.append(span_of(out))
            for argument in arguments:
                if isinstance(argument, np.ndarray) and argument.flags.writeable and argument is not out:
                    self.share.reads.append(span_of(argument))
        return out

    def copy(self, source: Array | float, out: Array) -> Array:
        return self.call(assign, source, out=out)

    def scratch(self, shape: Sequence[int], dtype: DType) -> Array:
        """A buffer that lasts until `scratch_used` is set back, as it is for each tile."""
        size = bytes_for(shape, dtype)
        if self.scratch_used + size > len(self._scratch):
            wanted = 2 * (self.scratch_used + size)
            self._scratch = aligned_bytes(max(wanted, 2 * HUGE_PAGE) if wanted > HUGE_PAGE // 16 else wanted)
        self.scratch_used += size
        return typed(self._scratch[self.scratch_used - size :], shape, dtype)


def _wait(signals: Signals) -> None:
    if not signals.get():
        raise AbandonedError


class Schedule:
    """Steps in order, each shared among the lanes. After a run has failed, it must not run again."""

    def __init__(self, threads: int) -> None:
        self.lanes = [Lane(threads == 1) for _ in range(threads)]
        self._sides: list[Side | None] = []
        pairs = list(itertools.permutations(self.lanes, 2))
        self._signals: dict[tuple[Lane, ...], Signals] = {pair: Signals() for pair in pairs}
        self._awaited: dict[tuple[Lane, ...], int] = dict.fromkeys(pairs, -1)

    def lanes_of(self, side: Side | None) -> list[Lane]:
        middle = len(self.lanes) - len(self.lanes) // 2
        return self.lanes if side is None else self.lanes[middle:] if side.is_second else self.lanes[:middle]

    def end_step(self, side: Side | None = None) -> None:
        self._sides.append(side)
        busy = [lane for lane in self.lanes if lane.share.calls]
        for lane in busy:
            lane.share.reads, lane.share.writes = _merged(lane.share.reads), _merged(lane.share.writes)
            for other in self.lanes:
                if other is not lane:
                    self._wait_for_clash(lane, other)
        for lane in busy:
            lane.shares.append(lane.share)
        for lane in self.lanes:
            lane.share, lane.scratch_used = Share(len(self._sides)), 0

    def _wait_for_clash(self, lane: Lane, other: Lane) -> None:
        """Make the lane's new share wait for the last of the other's that touches the same memory."""
        side = self._sides[-1]
        opposite = side and Side(side.fork, not side.is_second)
        shares = (share for share in reversed(other.shares) if not opposite or self._sides[share.step] != opposite)
        for lead, earlier in enumerate(shares):
            if earlier.step <= self._awaited[other, lane]:
                return
            if lead >= MAX_LEAD or lane.share.clashes_with(earlier):
                earlier.calls.append(partial(self._signals[other, lane].put, True))
                lane.share.calls.insert(0, partial(_wait, self._signals[other, lane]))
                self._awaited[other, lane] = earlier.step
                return

    def calls(self) -> list[Work]:
        """What a run comes to."""

        def follow(lane: Lane) -> None:
            for share in lane.shares:
                for call in share.calls:
                    call()

        if any(lane.shares for lane in self.lanes[1:]):
            return [partial(self._run, follow)]
        return [call for share in self.lanes[0].shares for call in share.calls]

    def time_steps(self) -> Array:
        """Run, and give the seconds by which each step delays the end. A fork's are divided by how long each took."""
        ends = np.zeros((len(self.lanes), len(self._sides) + 1))
        ends[:, 0] = time.perf_counter()

        def follow(lane: Lane) -> None:
            row = ends[self.lanes.index(lane)]
            for share in lane.shares:
                for call in share.calls:
                    call()
                row[share.step + 1] = time.perf_counter()

        self._run(follow)
        ends = np.maximum.accumulate(ends, 1)
        delays, durations = np.diff(ends.max(0)), np.diff(ends).max(0)
        forks = np.array([side.fork if side else -1 for side in self._sides])
        for steps in (forks == fork for fork in set(forks.tolist()) - {-1}):
            delays[steps] = delays[steps].sum() * durations[steps] / durations[steps].sum()
        return np.asarray(delays)

    def _run(self, follow: Callable[[Lane], None]) -> None:
        def abandon() -> None:
            for signals in self._signals.values():
                signals.put(False)

        run_together([partial(follow, lane) for lane in self.lanes if lane.shares or lane is self.lanes[0]], abandon)
