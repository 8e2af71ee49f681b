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
from tf2ir.runtime.fast.binding import Binding
from tf2ir.runtime.fast.call import Call, LayerTime, PlanKey
from tf2ir.runtime.fast.early_sizes import EarlySizes
from tf2ir.runtime.fast.execution.memory import keep_freed_memory
from tf2ir.runtime.fast.execution.numpy_settings import keeping_numpy_settings, with_plan_settings
from tf2ir.runtime.fast.execution.threads import with_single_threaded_blas
from tf2ir.runtime.fast.planner import layers
from tf2ir.runtime.fast.planner.partition import is_one_segment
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
        self._runner: Segment | Stages | None = None
        if reference:
            self._lowered = lower(graph, Target("NumPy", has=_has_reference_kernel))
        else:
            keep_freed_memory()
            all_sizes = EarlySizes(layers.prepare(graph))
            self._binding, self._runner = Binding(graph, all_sizes), _runner(all_sizes.graph)
        self._outputs = list(graph.outputs)
        self._idle: dict[PlanKey, list[Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.graph, self._threads, self._runner is None)

    def __repr__(self) -> str:
        return f"<Program of {self.graph!r}>"

    def __call__(self, feeds: Feeds) -> dict[str, Array]:
        if self._runner is None:
            return keeping_numpy_settings(lambda: self._interpret(feeds))
        return with_plan_settings(with_single_threaded_blas, self._run, feeds, None)

    def profile(self, feeds: Feeds) -> list[LayerTime]:
        """The time of each layer, in the order in which they run: the median of a few runs, after one to warm up.

        A layer holds the ops that are fused to it. Reshapes and other views take no time, and are left out. A loop
        is one layer.
        """
        if self._runner is None:
            return keeping_numpy_settings(lambda: list(_reference_profile(self._lowered, feeds)))
        runs: list[dict[Hashable, LayerTime]] = [{} for _ in range(1 + PROFILED_RUNS)]
        for lines in runs:
            with_plan_settings(with_single_threaded_blas, self._run, feeds, lines)
        return [line._replace(seconds=median(run[key].seconds for run in runs[1:])) for key, line in runs[0].items()]

    def _interpret(self, feeds: Feeds) -> dict[str, Array]:
        try:
            return interpret(self._lowered, feeds)
        except (InvalidGraphError, MemoryError) as error:
            raise self._explained(error, feeds) from None

    def _run(self, default_threads: int, feeds: Feeds, profile: dict[Hashable, LayerTime] | None) -> dict[str, Array]:
        assert self._runner is not None
        call = Call(self._threads or default_threads, self._idle, profile)
        try:
            arrays, sizes = self._binding.arrays_and_sizes(feeds)
            results = self._runner(arrays, sizes, call)
        except (InvalidGraphError, MemoryError) as error:
            raise self._explained(error, feeds) from None
        finally:
            if call.new_plans:
                call.drop_old_plans()
        return dict(zip(self._outputs, results))  # noqa: B905 (A strict `zip` takes twice as long to start.)

    def _explained(self, error: Exception, feeds: Feeds) -> Exception:
        arrays, sizes = bind(self.graph, feeds)
        if isinstance(error, InvalidGraphError):
            specialize(self.graph, sizes)  # whose message names the caller's own nodes
            return error
        shapes = {name: list(array.shape) for name, array in arrays.items()}
        return ConversionError(
            f"there is not enough memory to run the model on {shapes} ({error}); feed smaller inputs"
        )


def _runner(graph: Graph) -> Segment | Stages:
    rounding = Rounding(graph)
    return Segment(graph, rounding.may_add_noise) if is_one_segment(graph) else Stages(graph, rounding)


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
