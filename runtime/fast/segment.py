"""A graph whose sizes are all known when it starts. It is planned once for each set of them."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

import numpy as np

from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.rewriting import specialize
from tf2ir.ir.tensor_type import Array, static, static_shape
from tf2ir.runtime.fast.call import MAX_IDLE_PLANS, Call, LayerTime
from tf2ir.runtime.fast.execution.memory import new_array, require_memory
from tf2ir.runtime.fast.execution.step import WeightCache
from tf2ir.runtime.fast.execution.thread_pool import run_together
from tf2ir.runtime.fast.planner.batches import Job, Workload
from tf2ir.runtime.fast.planner.integer_layers import has_whole_products
from tf2ir.runtime.fast.planner.plan import Plan

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class Segment:
    """`may_add_noise` is asked about each conv. The first `donated` inputs may be overwritten."""

    def __init__(self, graph: Graph, may_add_noise: Callable[[Node], bool], donated: int = 0) -> None:
        convs = ((k, node) for k, node in enumerate(graph.nodes) if isinstance(node.op, ops.Conv))
        self._noisy = {k for k, node in convs if has_whole_products(node) or may_add_noise(node)}
        self._names, self._donated = sorted(graph.dynamic_dims), donated
        self._workloads = lru_cache(MAX_IDLE_PLANS)(partial(_workload, graph, self._names))
        self._weights: WeightCache = WeakValueDictionary()

    def workload(self, sizes: Mapping[str, int], call: Call) -> Workload:
        return self._workloads(call.threads, *map(sizes.__getitem__, self._names))

    def with_plan(self, workload: Workload, job: Job, call: Call, work: Callable[[Plan, *Ts], T], *given: *Ts) -> T:
        def make() -> Plan:
            return Plan(workload.graph_of(job), job.threads, self._weights, self._noisy, self._donated)

        return call.with_plan((self, job.key), make, work, *given)

    def __call__(self, arrays: Sequence[Array], sizes: Mapping[str, int], call: Call) -> list[Array]:
        """New arrays of the outputs, for the inputs. Both are in order."""
        workload = self.workload(sizes, call)
        if workload.side_by_side or call.profile is not None:
            return self._job_by_job(workload, arrays, call)
        return self.with_plan(workload, workload.last[0], call, _run_whole, arrays)

    def _job_by_job(self, workload: Workload, arrays: Sequence[Array], call: Call) -> list[Array]:
        results = [new_array(static_shape(x.shape), x.dtype) for x in workload.graph.outputs.values()]

        def run(plan: Plan, job: Job, sharers: int) -> None:
            plan.fill(workload.part(arrays, job))
            if call.profile is None:
                plan.run()
            else:
                self._time(workload.graph, plan, sharers, call)
            for part, buffer in zip(workload.part(results, job), plan.outputs, strict=True):
                part[...] = buffer

        def work(queue: deque[Job], sharers: int) -> None:
            for job in _drained(queue):
                self.with_plan(workload, job, call, run, job, sharers)

        if side_by_side := deque(workload.side_by_side):
            workers = call.threads if call.profile is None else 1
            run_together([partial(work, side_by_side, call.threads)] * workers, side_by_side.clear)
        work(deque(workload.last), 1)
        return results

    def _time(self, graph: Graph, plan: Plan, sharers: int, call: Call) -> None:
        for (position, kernel), seconds in zip(plan.layers, plan.schedule.time_steps().tolist(), strict=True):
            node, share = graph.nodes[position], seconds / sharers
            call.record((self, position), LayerTime(node.origin.name, kernel, static_shape(node.shape), share))


def _run_whole(plan: Plan, arrays: Sequence[Array]) -> list[Array]:
    plan.fill(arrays)
    plan.run()
    return list(map(np.ndarray.copy, plan.outputs))


def _workload(graph: Graph, names: Sequence[str], threads: int, *values: int) -> Workload:
    graph = specialize(graph, dict(zip(names, values, strict=True)))
    for output in graph.outputs.values():  # A plan has no buffer for one that is a broadcast.
        require_memory(static(output.type.size) * output.dtype.itemsize)
    return Workload(graph, values, threads)


def _drained(queue: deque[Job]) -> Iterator[Job]:
    with suppress(IndexError):
        while True:
            yield queue.popleft()
