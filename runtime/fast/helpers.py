"""The threads that work beside a caller. They sleep between calls, since a start costs as much as a small layer."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import Event, Thread

import numpy as np

UFUNC_BUFFER_CELLS = 1024
"""NumPy copies an operand whose rows are shorter than its buffer. With the default, that doubles a bias's cost."""

POLLS = 6
"""A thread looks for its signal this often before it sleeps, since most waits are shorter than waking up takes."""

_PASTIME = np.ones(2000)
"""Its sine fills about 20 microseconds between two looks, and leaves the interpreter's lock to the other threads."""

Work = Callable[[], object]


def stay_awake(is_ready: Callable[[], bool]) -> None:
    for _ in range(POLLS):
        if is_ready():
            return
        np.sin(_PASTIME)


class _Helper(Thread):
    def __init__(self) -> None:
        super().__init__(name="tf2ir", daemon=True)
        self.orders: SimpleQueue[tuple[Work, Event] | None] = SimpleQueue()

    def run(self) -> None:
        for work, done in iter(self.orders.get, None):
            work()
            del work  # or a sleeping thread would keep its plan's buffers
            _IDLE.append(self)
            done.set()


_IDLE: list[_Helper] = []


def _hand_over(work: Work) -> Event:
    try:
        helper = _IDLE.pop()
    except IndexError:
        helper = _Helper()
        helper.start()
    helper.orders.put((work, done := Event()))
    return done


def _end_idle_helpers() -> None:
    """Python warns of a fork in a process that has other threads."""
    with suppress(IndexError):
        while helper := _IDLE.pop():
            helper.orders.put(None)
            helper.join()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_end_idle_helpers, after_in_child=_IDLE.clear)


def run_together(jobs: Sequence[Work], abandon: Work) -> None:
    """Run the first job on this thread and each other on a helper. If one fails, `abandon` must make all return."""
    errors: list[BaseException] = []
    handed_over: list[Event] = []

    def guarded(job: Work) -> None:
        usual = np.setbufsize(UFUNC_BUFFER_CELLS)
        try:
            with np.errstate(all="ignore"):
                job()
        except BaseException as error:
            errors.append(error)
            abandon()
        finally:
            np.setbufsize(usual)

    def wait_for_helpers() -> None:
        for done in handed_over:
            stay_awake(done.is_set)
            done.wait()

    def lead() -> None:
        handed_over.extend(_hand_over(partial(guarded, job)) for job in jobs[1:])
        jobs[0]()
        wait_for_helpers()

    guarded(lead)
    if errors:
        wait_for_helpers()
        raise errors[0]
