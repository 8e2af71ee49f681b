"""The threads that work beside a caller. They sleep between calls, since a start costs as much as a small layer.

The caller may be interrupted between any two bytecodes. So it meets its helpers only through queues and locks that are
written in C: `Event` and `Thread.start` are Python, and an interrupt inside them can leave their lock taken for good.
"""

import _thread
import os
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import RLock

import numpy as np

from tf2ir.runtime.fast.execution.calls import Work
from tf2ir.runtime.fast.execution.interrupts import with_cleanup
from tf2ir.runtime.fast.execution.numpy_settings import with_plan_settings
from tf2ir.runtime.fast.execution.threads import with_single_threaded_blas

LOOKS = (120, 8000)
"""A thread looks for its signal for about 0.2 ms before it sleeps, since waking up takes longer than most waits."""


class AbandonedError(Exception):
    """Ends a job because another has failed."""


class Signals:
    """A queue whose one reader stays awake for a while, without the interpreter's lock.

    It looks for a true element in rows that all repeat one byte, which `put` sets. NumPy leaves each row at its first
    true element, and the remaining rows give the writer time to let go of the lock. Only the queue is relied on.
    """

    def __init__(self) -> None:
        self._queue: SimpleQueue[bool] = SimpleQueue()
        self._hint = bytearray(1)
        self._looks = np.ndarray(LOOKS, bool, self._hint, 0, (0, 0))

    def put(self, signal: bool) -> None:
        self._queue.put(signal)
        self._hint[0] = 1

    def get(self) -> bool:
        self._hint[0] = 0
        if self._queue.empty():
            np.logical_or.reduce(self._looks, 1)
        return self._queue.get()


class _Helper:
    """The handle of a thread, which ends once the handle is dropped. So an interrupt cannot strand one."""

    def __init__(self) -> None:
        self.orders: SimpleQueue[object] = SimpleQueue()
        self.ended: SimpleQueue[None] = SimpleQueue()
        _thread.start_new_thread(_serve, (self.orders, self.ended, weakref.ref(self, self.orders.put)))


_IDLE: list[_Helper] = []


def _serve(orders: SimpleQueue[object], ended: SimpleQueue[None], handle: weakref.ref[_Helper]) -> None:
    """An order is the handle, some work, and the queue that hears of its end. Anything else ends the thread."""
    while isinstance(order := orders.get(), tuple):
        helper, work, done = order
        work()
        _IDLE.append(helper)
        del order, helper, work  # A sleeping thread would keep its plan's buffers, and its own handle.
        done.put(True)
    ended.put(None)


def _hand_over(work: Work, done: Signals) -> None:
    try:
        helper = _IDLE.pop()
    except IndexError:
        helper = _Helper()
    helper.orders.put((helper, work, done))


def _end_idle_helpers() -> None:
    """Python warns of a fork in a process that has other threads."""
    with suppress(IndexError):
        for _ in range(len(_IDLE)):
            helper = _IDLE.pop()
            helper.orders.put(None)
            helper.ended.get()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_end_idle_helpers, after_in_child=_IDLE.clear)


def run_together(jobs: Sequence[Work], abandon: Work) -> None:
    """Run the first job on this thread and each other on a helper. If one fails, `abandon` must make all return.

    However it ends, no job is running then, and none starts later. Helpers take on the settings of NumPy and
    BLAS that the caller of a plan has already.
    """
    if len(jobs) == 1:
        jobs[0]()
        return
    errors: list[BaseException] = []
    done = Signals()
    # A helper has its job's lock while it works. By taking that, the caller waits for the job or calls it off.
    claims = [RLock() for _ in jobs[1:]]

    def assist(job: Work, claim: _thread.RLock) -> None:
        if claim.acquire(blocking=False):
            try:
                with_single_threaded_blas(lambda _: with_plan_settings(job))
            except BaseException as error:
                errors.append(error)
                abandon()
            claim.release()

    def lead() -> None:
        for job, claim in zip(jobs[1:], claims, strict=True):
            _hand_over(partial(assist, job, claim), done)
        with suppress(AbandonedError):
            jobs[0]()
        for _ in claims:
            done.get()
        claims.clear()

    def call_off() -> None:
        if claims:
            abandon()
        for claim in claims:
            claim.acquire()

    with_cleanup(lead, call_off)
    if errors:
        raise errors[0]
