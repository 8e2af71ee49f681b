"""A graph made ready to run many times."""

import time
from collections.abc import Hashable, Iterator, Mapping
from statistics import median
from typing import Any

import numpy as np
import numpy.typing as npt

from tf2ir.ir import ConversionError, Graph, Node
from tf2ir.ir.errors import InvalidGraphError, UsageError
from tf2ir.ir.rewriting import specialize
from tf2ir.ir.tensor_type import Array
from tf2ir.passes.decompose import Target, lower
from tf2ir.passes.rounding import Rounding
from tf2ir.runtime.fast.call import Call, LayerTime
from tf2ir.runtime.fast.early_sizes import EarlySizes
from tf2ir.runtime.fast.execution.interrupts import keeping_numpy_settings
from tf2ir.runtime.fast.execution.threads import with_single_threaded_blas
from tf2ir.runtime.fast.planner import layers
from tf2ir.runtime.fast.planner.partition import is_cut
from tf2ir.runtime.fast.planner.plan import Plan
from tf2ir.runtime.fast.segment import Segment
from tf2ir.runtime.fast.stages import Stages
from tf2ir.runtime.reference import KERNELS, bind, interpret, trace

Feeds = Mapping[str, npt.ArrayLike]

PROFILED_RUNS = 5


class Program:
    """Call it with `{input name: array}` to get `{output name: array}`, from any number of threads."""

    def __init__(self, graph: Graph, threads: int | None = None, reference: bool = False) -> None:
        if not isinstance(graph, Graph):
            raise UsageError(f"only the Graph that tf2ir.convert returns can be run, not {type(graph).__name__}")
        if threads is not None and (not isinstance(threads, int | np.integer) or threads < 1):
            raise UsageError(f"threads must be a positive integer or None, not {threads!r}")
        self.graph = graph
        self._threads = threads
        self._runner = None
        if not reference:
            self._all_sizes = EarlySizes(layers.prepare(graph))
            self._runner = _runner(self._all_sizes.graph)
        self._lowered = lower(graph, Target("NumPy", has=_has_reference_kernel)) if reference else graph
        self._idle: dict[tuple[object, Hashable], list[Plan]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.graph, self._threads, self._runner is None)

    def __repr__(self) -> str:
        return f"<Program of {self.graph!r}>"

    def __call__(self, feeds: Feeds) -> dict[str, Array]:
        return keeping_numpy_settings(lambda: self._run(feeds, None))

    def profile(self, feeds: Feeds) -> list[LayerTime]:
        """The time of each layer, in the order in which they run: the median of a few runs, after one to warm up.

        A layer holds the ops that are fused to it. Reshapes and other views take no time, and are left out. A loop
        is one layer.
        """
        return keeping_numpy_settings(lambda: self._profile(feeds))

    def _profile(self, feeds: Feeds) -> list[LayerTime]:
        if self._runner is None:
            return list(_reference_profile(self._lowered, feeds))
        runs: list[dict[Hashable, LayerTime]] = [{} for _ in range(1 + PROFILED_RUNS)]
        for lines in runs:
            self._run(feeds, lines)
        return [line._replace(seconds=median(run[key].seconds for run in runs[1:])) for key, line in runs[0].items()]

    def _run(self, feeds: Feeds, profile: dict[Hashable, LayerTime] | None) -> dict[str, Array]:
        arrays, sizes = bind(self.graph, feeds)

        def run_plans(default_threads: int) -> list[Array]:
            assert self._runner is not None
            call = Call(self._threads or default_threads, self._idle, profile)
            with np.errstate(all="ignore"):
                return self._runner(list(arrays.values()), self._all_sizes(sizes), call)

        try:
            if self._runner is None:
                return interpret(self._lowered, arrays)
            results = with_single_threaded_blas(run_plans)
            if isinstance(self._runner, Stages):
                results = [np.array(result, order="C") for result in results]
        except InvalidGraphError:
            specialize(self.graph, sizes)  # whose message names the caller's own nodes
            raise
        except MemoryError as error:
            shapes = {name: list(array.shape) for name, array in arrays.items()}
            raise ConversionError(
                f"there is not enough memory to run the model on {shapes} ({error}); feed smaller inputs"
            ) from None
        return dict(zip(self.graph.outputs, results, strict=True))


def _runner(graph: Graph) -> Segment | Stages:
    rounding = Rounding(graph)
    return Stages(graph, rounding) if any(map(is_cut, graph.nodes)) else Segment(graph, rounding.may_add_noise)


def _has_reference_kernel(node: Node) -> bool:
    """An op that has none is defined by its decomposition."""
    return type(node.op) in KERNELS or bool(node.op.bodies)


def _reference_profile(graph: Graph, feeds: Feeds) -> Iterator[LayerTime]:
    start = time.perf_counter()
    for node, value in trace(graph, feeds):
        if node.operands and isinstance(value, np.ndarray):
            yield LayerTime(node.origin.name, f"plain {node.kind}", value.shape, time.perf_counter() - start)
        start = time.perf_counter()


def compile(graph: Graph, threads: int | None = None, *, reference: bool = False) -> Program:
    """Prepare a graph to run many times. It is planned once for each set of input shapes, at the first such call.

    `threads` is the most that one call uses. By default that is as many as NumPy's BLAS may use, up to 8.
    `reference` runs the graph as it stands on the reference kernels, with no pass and no fast kernel.
    """
    return Program(graph, threads, reference)


def run(graph: Graph, feeds: Feeds, *, reference: bool = False) -> dict[str, Array]:
    """Run a graph once. To run it more often, `compile` it."""
    return Program(graph, reference=reference)(feeds)
