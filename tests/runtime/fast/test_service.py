"""Calls that overlap, fork or are interrupted leave the process as they found it."""

import itertools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import threadpoolctl

import tf2ir
from tf2ir.ir import Builder, Graph
from tf2ir.runtime.fast import program
from tf2ir.runtime.fast.execution import blas, thread_pool, threads
from tf2ir.runtime.fast.planner import batches

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

X = np.arange(64, dtype=np.float32).reshape(8, 8) % 5
SQUARE = X.astype(int) @ X.astype(int)


def blas_threads():
    return {library.num_threads for library in BLAS.lib_controllers if library.filepath in THREADED}


BLAS = threadpoolctl.ThreadpoolController().select(user_api="blas")
with BLAS.limit(limits=2):
    THREADED = {library.filepath for library in BLAS.lib_controllers if library.num_threads == 2}


@pytest.fixture(autouse=True)
def two_blas_threads():
    """Not by a limit of threadpoolctl's, which in 3.8 would keep other threads from setting one."""
    if not THREADED:
        pytest.skip("needs a BLAS that can be asked")
    blas._libraries.cache_clear(), blas.thread_counts.cache_clear()  # Other tests may have loaded more.
    usual = [(count, count.get()) for count in blas.thread_counts().values()]
    for count, _ in usual:
        count.set(2)
    yield
    for count, number in usual:
        count.set(number)


def squaring():
    b = Builder()
    x = b.input("x", np.float32, X.shape)
    return tf2ir.compile(b.finish({"y": b.dot(x, x)}), 2)


@contextmanager
def on_another_thread(run):
    """`run` is given a function that pauses it until the block ends."""
    paused, resumed = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run, lambda *_: (paused.set(), resumed.wait(10)))
        try:
            assert paused.wait(10)
            yield resumed, future
        finally:
            resumed.set()
        future.result()


def holds_in_a_child(check):
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(10)
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def test_a_worker_holds_blas_after_a_warm_up_on_the_main_thread():
    squaring()({"x": X})
    with ThreadPoolExecutor(1) as pool:
        seen = pool.submit(threads.with_single_threaded_blas, lambda usual: (usual, blas_threads())).result()
    assert seen == (2, {1})
    assert blas_threads() == {2}


def test_the_last_of_overlapping_calls_restores_blas():
    with on_another_thread(threads.with_single_threaded_blas) as (resumed, first):

        def outlast(usual):
            resumed.set(), first.result()
            return usual, blas_threads()

        assert threads.with_single_threaded_blas(outlast) == (2, {1})
    assert blas_threads() == {2}


def test_the_host_can_still_limit_blas_from_any_thread():
    def limited():
        with BLAS.limit(limits=1):
            return blas_threads()

    squaring()({"x": X})
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() == {1}


def test_a_count_that_the_host_sets_during_a_call_stays(monkeypatch):
    counts = [4]
    count = blas.ThreadCount(lambda: counts[-1], counts.append, is_shared=True)
    monkeypatch.setattr(threads, "thread_counts", lambda: {"mock": count})
    threads.with_single_threaded_blas(lambda _: count.set(3))
    assert counts == [4, 1, 3]


def test_a_count_of_each_thread_is_held_on_the_helpers_too(monkeypatch):
    counts, seen = {}, []
    count = blas.ThreadCount(
        lambda: counts.get(threading.get_ident(), 4), lambda n: counts.update({threading.get_ident(): n}), False
    )
    monkeypatch.setattr(threads, "thread_counts", lambda: {"mock": count})
    with on_another_thread(threads.with_single_threaded_blas):
        threads.with_single_threaded_blas(
            lambda _: thread_pool.run_together([lambda: seen.append(count.get())] * 3, int)
        )
        assert count.get() == 4
    assert seen == [1, 1, 1]
    assert set(counts.values()) == {4}


@pytest.mark.parametrize(("limit", "wanted"), [("", 6), ("3", 3)])
def test_a_blas_that_cannot_be_asked_leaves_the_cores_in_use(limit, wanted, monkeypatch):
    monkeypatch.setattr(threads, "thread_counts", dict)
    monkeypatch.setattr("os.cpu_count", lambda: 6)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert threads.with_single_threaded_blas(int) == wanted


@needs_fork
def test_a_child_gets_blas_back_from_the_calls_that_stay_behind():
    square = squaring()
    with on_another_thread(threads.with_single_threaded_blas):
        assert holds_in_a_child(lambda: blas_threads() == {2} and (square({"x": X})["y"] == SQUARE).all())
        assert blas_threads() == {1}


@needs_fork
def test_a_child_can_plan_though_another_thread_was_planning():
    def plan(pause):
        Graph((step for step in [pause] if not step()), {}).inputs  # noqa: B018

    with on_another_thread(plan):
        assert holds_in_a_child(lambda: (squaring()({"x": X})["y"] == SQUARE).all())


def is_interrupted(run, at):
    """Raises KeyboardInterrupt before the bytecode of that number, counting those that deal with shared state."""
    names = ("threads", "thread_pool", "interrupts", "numpy_settings", "binding", "call", "schedule", "segment")
    names += ("threading", "_ufunc_config")
    files, steps = (*(f"{name}.py" for name in names), program.__file__), itertools.count()

    def trace(frame, event, _):
        frame.f_trace_opcodes = True
        if event == "opcode" and next(steps) == at:
            raise KeyboardInterrupt
        return trace if frame.f_code.co_filename.endswith(files) else None

    usual = sys.gettrace()
    sys.settrace(trace)
    try:
        with suppress(KeyboardInterrupt):
            run()
    finally:
        sys.settrace(usual)
    return next(steps) > at


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("fails", [False, True])
def test_an_interrupt_at_any_bytecode_leaves_all_as_it_was(fails, monkeypatch):
    monkeypatch.setattr(batches, "MIN_THREADED_NANOSECONDS", 0)
    monkeypatch.setattr(batches, "MIN_THREADED_LAYER_NANOSECONDS", 0)
    monkeypatch.setattr("tf2ir.runtime.fast.execution.step.MIN_SHARE_NANOSECONDS", 1e-3)
    monkeypatch.setattr(thread_pool, "LOOKS", (1, 1))
    b = Builder()
    x = b.input("x", np.float32, X.shape)
    y = b.apply(tf2ir.ir.ops.Gather(0), b.dot(b.elementwise("abs", x), x), b.input("i", np.int32, [1]))
    row, settings = tf2ir.compile(b.finish({"y": y}), 2), (np.geterr(), np.getbufsize())

    def run():
        with suppress(tf2ir.ConversionError):
            row({"x": X, "i": [8 if fails else 0]})

    with ThreadPoolExecutor(1) as pool:
        for at in itertools.count():
            np.testing.assert_array_equal(pool.submit(row, {"x": X, "i": [1]}).result(10)["y"], SQUARE[1:2])
            if not is_interrupted(run, at):
                break
            assert (blas_threads(), np.geterr(), np.getbufsize()) == ({2}, *settings), at
    assert at > 500
    assert all(len(plan.schedule.lanes[1].shares) for plans in row._idle.values() for plan in plans)
