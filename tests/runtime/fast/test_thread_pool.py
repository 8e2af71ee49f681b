"""Helper threads outlive a call, and must carry nothing over from it."""

import os
import threading
import weakref
from functools import partial

import numpy as np
import pytest

from tf2ir.runtime.fast.execution import thread_pool
from tf2ir.runtime.fast.execution.thread_pool import run_together


def meet(count):
    """The threads of `count` jobs that can only end if all run at once."""
    barrier, seen = threading.Barrier(count, timeout=10), set()

    def job():
        seen.add(threading.get_native_id())
        barrier.wait()

    run_together([job] * count, barrier.abort)
    return seen


def test_the_next_call_has_the_same_helpers():
    assert meet(3) == meet(3)


def test_a_call_never_waits_for_a_helper_that_another_call_has():
    barrier, seen = threading.Barrier(6, timeout=10), []

    def call():
        run_together([lambda: seen.append(barrier.wait())] * 2, barrier.abort)

    run_together([call] * 3, barrier.abort)
    assert sorted(seen) == list(range(6))


def test_a_sleeping_helper_keeps_no_buffer():
    buffer = np.zeros(3)
    alive = weakref.ref(buffer)
    run_together([int, partial(buffer.fill, 1)], int)
    assert buffer.sum() == 3
    del buffer
    assert alive() is None


@pytest.mark.parametrize("order", [1, -1])
def test_an_error_is_raised_once_all_jobs_have_ended(order):
    started, abandoned, ended = threading.Event(), threading.Event(), []

    def fail():
        started.wait(10)
        raise KeyboardInterrupt

    def linger():
        started.set()
        ended.append((abandoned.wait(10), threading.Event().wait(0.05)))

    with pytest.raises(KeyboardInterrupt):
        run_together([fail, linger][::order], abandoned.set)
    assert ended == [(True, False)]
    assert len(meet(2)) == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_ends_the_sleeping_helpers_and_both_processes_start_new_ones():
    before = meet(2)
    if (child := os.fork()) == 0:
        count = 0
        try:
            count = len(meet(2))
        finally:
            os._exit(count)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    assert not thread_pool._IDLE
    assert meet(2) & before == {threading.get_native_id()}


def test_a_helper_whose_handle_is_lost_ends():
    meet(2)
    ended = thread_pool._IDLE.pop().ended
    assert ended.get(timeout=10) is None
