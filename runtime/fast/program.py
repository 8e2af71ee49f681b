"""A graph made ready to run many times."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import numpy.typing as npt

from tf2ir.ir import ConversionError, Graph
from tf2ir.ir.errors import UsageError
from tf2ir.ir.rewriting import specialize
from tf2ir.ir.tensor_type import Array, static_shape
from tf2ir.runtime.fast import layers
from tf2ir.runtime.fast.batches import Job, Workload
from tf2ir.runtime.fast.plan import Plan
from tf2ir.runtime.fast.step import WeightCache
from tf2ir.runtime.fast.threads import default_threads, run_together, single_threaded_blas
from tf2ir.runtime.plain import bind, interpret, trace

Feeds = Mapping[str, npt.ArrayLike]

MAX_IDLE_PLANS = 32
MAX_IDLE_BYTES = 1 << 30
"""Past either limit, the plans that were used longest ago are dropped. Those of the last call always stay."""

PROFILED_RUNS = 5


class LayerTime(NamedTuple):
    """One line of a profile: a layer's TensorFlow name, the kernel that ran it, its result's shape and its time."""

    name: str
    kernel: str
    shape: tuple[int, ...]
    seconds: float


class Program:
    """Call it with `{input name: array}` to get `{output name: array}`, from any number of threads."""

    def __init__(self, graph: Graph, threads: int | None = None, reference: bool = False) -> None:
        if not isinstance(graph, Graph):
            raise UsageError(f"only the Graph that tf2ir.convert returns can be run, not {type(graph).__name__}")
        if threads is not None and (not isinstance(threads, int | np.integer) or threads < 1):
            raise UsageError(f"threads must be a positive integer or None, not {threads!r}")
        self.graph = graph
        self._threads = threads
        self._reference = reference
        prepared = graph if reference else layers.prepare(graph)
        self._workload = lru_cache(MAX_IDLE_PLANS)(partial(_workload, graph, prepared))
        self._weights: WeightCache = WeakValueDictionary()
        # A call takes a plan out while it uses it. Each change is one atomic step, so no lock can outlive a fork.
        self._idle: dict[Plan, tuple[object, ...]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.graph, self._threads, self._reference)

    def __repr__(self) -> str:
        return f"<Program of {self.graph!r}>"

    def __call__(self, feeds: Feeds) -> dict[str, Array]:
        if self._reference:
            return interpret(self.graph, feeds)
        with self._running(feeds) as (arrays, workload, threads):
            results = {name: np.empty(static_shape(x.shape), x.dtype) for name, x in workload.graph.outputs.items()}

            def work(queue: deque[Job]) -> None:
                for job in _drained(queue):
                    with self._plan(workload, job) as plan:
                        plan.feed(workload.part(arrays, job))
                        plan.schedule.run()
                        for name, part in workload.part(results, job).items():
                            part[...] = plan.outputs[name]

            side_by_side, last = map(deque, workload.jobs(threads))
            if side_by_side:
                run_together([partial(work, side_by_side)] * threads, side_by_side.clear)
            work(last)
        return results

    def profile(self, feeds: Feeds) -> list[LayerTime]:
        """The time of each layer, in the order in which they run: the median of a few runs, after one to warm up.

        A layer holds the ops that are fused to it. Reshapes and other views take no time, and are left out.
        """
        if self._reference:
            return list(_plain_profile(self.graph, feeds))
        lines: dict[int, LayerTime] = {}
        with self._running(feeds) as (arrays, workload, threads):
            side_by_side, last = workload.jobs(threads)
            for job in side_by_side + last:
                with self._plan(workload, job) as plan:
                    runs = []
                    for _ in range(1 + PROFILED_RUNS):
                        plan.feed(workload.part(arrays, job))
                        runs.append(plan.schedule.time_steps() / (threads if job in side_by_side else 1))
                for (position, kernel), seconds in zip(plan.layers, np.median(runs[1:], 0).tolist(), strict=True):
                    node = workload.graph.nodes[position]
                    seconds += lines[position].seconds if position in lines else 0
                    lines[position] = LayerTime(node.origin.name, kernel, static_shape(node.shape), seconds)
        return list(lines.values())

    @contextmanager
    def _running(self, feeds: Feeds) -> Iterator[tuple[dict[str, Array], Workload, int]]:
        arrays, sizes = bind(self.graph, feeds)
        threads = self._threads or default_threads()
        try:
            with single_threaded_blas():
                yield arrays, self._workload(tuple(sizes.items())), threads
        except MemoryError as error:
            shapes = {name: list(array.shape) for name, array in arrays.items()}
            raise ConversionError(
                f"there is not enough memory to run the model on {shapes} ({error}); feed smaller inputs"
            ) from None
        finally:
            self._drop_old_plans(keep=threads + 1)

    @contextmanager
    def _plan(self, workload: Workload, job: Job) -> Iterator[Plan]:
        """A plan that no other call is using. One whose run fails is dropped."""
        key = workload.key(job)
        matching = (plan for plan, held in self._idle.copy().items() if held == key)
        plan = next((plan for plan in matching if self._idle.pop(plan, None)), None)
        plan = plan or Plan(workload.graph_of(job), job.threads, self._weights)
        yield plan
        self._idle[plan] = key

    def _drop_old_plans(self, keep: int) -> None:
        size = 0
        for age, plan in enumerate(reversed(self._idle.copy())):
            size += plan.size
            if age >= keep and (age >= MAX_IDLE_PLANS or size > MAX_IDLE_BYTES):
                self._idle.pop(plan, None)


def _workload(original: Graph, prepared: Graph, sizes: tuple[tuple[str, int], ...]) -> Workload:
    try:
        return Workload(specialize(prepared, dict(sizes)))
    except ConversionError:
        specialize(original, dict(sizes))  # whose message names the caller's own nodes
        raise


def _drained(queue: deque[Job]) -> Iterator[Job]:
    with suppress(IndexError):
        while True:
            yield queue.popleft()


def _plain_profile(graph: Graph, feeds: Feeds) -> Iterator[LayerTime]:
    start = time.perf_counter()
    for node, value in trace(graph, feeds):
        if node.operands and isinstance(value, np.ndarray):
            yield LayerTime(node.origin.name, f"plain {node.kind}", value.shape, time.perf_counter() - start)
        start = time.perf_counter()


def compile(graph: Graph, threads: int | None = None, *, reference: bool = False) -> Program:
    """Prepare a graph to run many times. It is planned once for each set of input shapes, at the first such call.

    `threads` is the most that one call uses. By default that is as many as NumPy's BLAS may use, up to 8.
    `reference` runs the graph as it stands on the plain kernels, with no pass and no fast kernel.
    """
    return Program(graph, threads, reference)


def run(graph: Graph, feeds: Feeds, *, reference: bool = False) -> dict[str, Array]:
    """Run a graph once. To run it more often, `compile` it."""
    return Program(graph, reference=reference)(feeds)
