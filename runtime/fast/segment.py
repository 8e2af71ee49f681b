"""A graph whose sizes are all known when it starts. It is planned once for each set of them."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import lru_cache, partial
from weakref import WeakValueDictionary

from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.rewriting import specialize
from tf2ir.ir.tensor_type import Array, static_shape
from tf2ir.runtime.fast.call import MAX_IDLE_PLANS, Call, LayerTime
from tf2ir.runtime.fast.execution.memory import new_array
from tf2ir.runtime.fast.execution.step import WeightCache
from tf2ir.runtime.fast.execution.thread_pool import run_together
from tf2ir.runtime.fast.planner.batches import Job, Workload
from tf2ir.runtime.fast.planner.plan import Plan


class Segment:
    """`may_add_noise` is asked about each conv. The first `donated` inputs may be overwritten in a plan's buffers."""

    def __init__(self, graph: Graph, may_add_noise: Callable[[Node], bool], donated: int = 0) -> None:
        self._noisy = {k for k, node in enumerate(graph.nodes) if isinstance(node.op, ops.Conv) and may_add_noise(node)}
        self._names, self._donated = sorted(graph.dynamic_dims), donated
        self._workloads = lru_cache(MAX_IDLE_PLANS)(partial(_workload, graph, self._names))
        self._weights: WeightCache = WeakValueDictionary()

    def workload(self, sizes: Mapping[str, int]) -> Workload:
        return self._workloads(*[sizes[name] for name in self._names])

    def plan(self, workload: Workload, job: Job, call: Call) -> AbstractContextManager[Plan]:
        def make() -> Plan:
            return Plan(workload.graph_of(job), job.threads, self._weights, self._noisy, self._donated)

        return call.plan(self, workload.key(job), make)

    def __call__(self, arrays: Sequence[Array], sizes: Mapping[str, int], call: Call) -> list[Array]:
        """New arrays of the outputs, for the inputs. Both are in order."""
        workload = self.workload(sizes)
        results = [new_array(static_shape(x.shape), x.dtype) for x in workload.graph.outputs.values()]

        def work(queue: deque[Job], sharers: int) -> None:
            for job in _drained(queue):
                with self.plan(workload, job, call) as plan:
                    for buffer, array in zip(plan.inputs, workload.part(arrays, job), strict=True):
                        buffer[...] = array
                    if call.profile is None:
                        plan.schedule.run()
                    else:
                        self._time(workload.graph, plan, sharers, call)
                    for part, buffer in zip(workload.part(results, job), plan.outputs, strict=True):
                        part[...] = buffer

        side_by_side, last = map(deque, workload.jobs(call.threads))
        if side_by_side:
            workers = call.threads if call.profile is None else 1
            run_together([partial(work, side_by_side, call.threads)] * workers, side_by_side.clear)
        work(last, 1)
        return results

    def _time(self, graph: Graph, plan: Plan, sharers: int, call: Call) -> None:
        for (position, kernel), seconds in zip(plan.layers, plan.schedule.time_steps().tolist(), strict=True):
            node, share = graph.nodes[position], seconds / sharers
            call.record((self, position), LayerTime(node.origin.name, kernel, static_shape(node.shape), share))


def _workload(graph: Graph, names: Sequence[str], *values: int) -> Workload:
    return Workload(specialize(graph, dict(zip(names, values, strict=True))), values)


def _drained(queue: deque[Job]) -> Iterator[Job]:
    with suppress(IndexError):
        while True:
            yield queue.popleft()
