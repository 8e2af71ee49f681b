"""Runs cases on a back end, many in one graph, and compares the results with the reference runtime's."""

import functools
import itertools
import multiprocessing
import re
import signal
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tf2ir
from tests.back_ends.cases import CASES
from tests.back_ends.cases.table import SIZES, CaseBuilder
from tf2ir.export.exporters import EXPORTERS
from tf2ir.ir.rewriting import specialize
from tf2ir.ir.tensor_type import DTYPES
from tf2ir.runtime.reference import interpret

TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}
"""Each element may differ by this much, plus this share of its own value."""
ENGINE_SECONDS = 600


class Trial(NamedTuple):
    case: str
    dtype: str
    sizes: str
    """Either "dynamic", for one file that runs at all sizes, or "pinned", for a file for each."""

    def __str__(self):
        return " ".join(self)


class Failure(NamedTuple):
    verdict: str
    """The exporter "refuses", the engine "fails", or the result is "wrong". Then "when empty", if only then."""
    reason: str

    @property
    def may_be_listed(self):
        return self.verdict.removesuffix(" when empty") in ("refuses", "fails")


@functools.cache
def trials_of(case):
    dtypes = CASES[case].dtypes
    graph, _ = graph_of([Trial(case, dtypes[0], "dynamic")])
    modes = ("dynamic", "pinned") if graph.dynamic_dims else ("pinned",)
    return [Trial(case, dtype, mode) for mode in modes for dtype in dtypes]


def trials_for(back_end, family, refused=(), thorough=False):
    """The trials of a family that a back end gets. In a thorough run, a slow one gets each case in some dtype."""
    trials = [trial for name, case in CASES.items() if case.family == family for trial in trials_of(name)]
    trials = [trial for trial in trials if trial.case not in back_end.undefined]
    if back_end.needs_pinned_sizes:
        trials = [trial for trial in trials if trial.sizes == "pinned"]
    if back_end.dtypes:
        trials = [trial for trial in trials if trial.dtype in back_end.dtypes.split()]
    if back_end.dynamic_dtypes:
        trials = [
            trial for trial in trials if trial.sizes == "pinned" or trial.dtype in back_end.dynamic_dtypes.split()
        ]
    if not back_end.is_slow:
        return trials

    def is_chosen(trial):
        case, dynamic = CASES[trial.case], trial._replace(sizes="dynamic")
        dtypes = case.essential or (case.dtypes[:1] if thorough else [])
        return trial.dtype in dtypes and (trial == dynamic or dynamic not in trials or dynamic in refused)

    return list(filter(is_chosen, trials))


def graph_of(trials, stacked=False):
    """One graph with the results of all the trials, and its builder, which has the feeds."""
    c, results = CaseBuilder(), []
    for trial in trials:
        built = CASES[trial.case].build(c, DTYPES[trial.dtype])
        results += built if isinstance(built, list) else [built]
    if stacked:
        results = with_vectors_stacked(c, results)
    return c.finish({f"y{index}": node for index, node in enumerate(results)}), c


def with_vectors_stacked(c, results):
    """Elementwise results of one type are selected into one matrix, for which a compiler makes one kernel."""
    groups = {}
    for node in results:
        is_elementwise = isinstance(node.op, tf2ir.ir.ops.Elementwise | tf2ir.ir.ops.Cast) and node.rank == 1
        groups.setdefault(node.type if is_elementwise else node, []).append(node)
    stacked = []
    for matrix, *rows in groups.values():
        for number, row in enumerate(rows, 1):
            row_numbers = c.given(np.arange(len(rows) + 1)[:, None], np.int32)
            matrix = c.elementwise("select", c.elementwise("equal", row_numbers, number), row, matrix)
        stacked.append(matrix)
    return stacked


def failures(back_end, trials, suspects=()):
    """The `Failure` of each trial that has one. The suspects run alone, and so do the others if they fail together."""
    found = {}
    for kind in itertools.product(("dynamic", "pinned"), (False, True)):
        batch = [x for x in trials if (x.sizes, needs_a_batch(back_end, x)) == kind and x not in suspects]
        found |= bisected(back_end, batch) if batch else {}
    return found | {trial: failure for trial in trials if trial in suspects and (failure := attempt(back_end, [trial]))}


def needs_a_batch(back_end, trial):
    return bool(back_end.needs_a_batch and re.search(back_end.needs_a_batch, trial.case))


def bisected(back_end, trials):
    failure = attempt(back_end, trials)
    if not failure or len(trials) == 1:
        return {trials[0]: failure} if failure else {}
    half = len(trials) // 2
    found = bisected(back_end, trials[:half]) | bisected(back_end, trials[half:])
    return found or {trials[0]: Failure(f"{failure.verdict} beside others", f"up to {trials[-1]}: {failure.reason}")}


def attempt(back_end, trials):
    """The first failure of the trials as one graph, or None. The empty batch comes last, so that it hides nothing."""
    graph, c = graph_of(trials, stacked=back_end.is_slow and len(trials) > 1)
    if trials[0].sizes == "dynamic":
        files = [(graph, SIZES[:-1] if needs_a_batch(back_end, trials[0]) else SIZES)]
    else:
        choices = [SIZES[0], SIZES[-1]] if "n" in graph.dynamic_dims and not back_end.is_slow else [SIZES[0]]
        files = [(specialize(graph, {name: sizes[name] for name in graph.dynamic_dims}), [sizes]) for sizes in choices]
    steps = back_end.quantization_steps if CASES[trials[0].case].family == "quantized" else 0
    for written_graph, all_sizes in files:
        all_feeds = [c.feeds(sizes, back_end.integer_bits) for sizes in all_sizes]
        for sizes, feeds, got in zip(all_sizes, all_feeds, outcomes(back_end, written_graph, all_feeds), strict=False):
            failure = got if isinstance(got, Failure) else difference(back_end, got, interpret(graph, feeds), steps)
            if failure:
                return Failure(failure.verdict + (" when empty" if sizes["n"] == 0 else ""), failure.reason)
    return None


def outcomes(back_end, graph, all_feeds):
    """For each of the feeds in turn, the results or a `Failure`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"model{back_end.suffix}")
        try:
            written = EXPORTERS[back_end.suffix].write(graph, path, **back_end.options)
        except tf2ir.ConversionError as error:
            yield Failure("refuses", str(error))
            return
        for feeds in all_feeds:
            renamed = {new: feeds[old] for old, new in zip(graph.inputs, written.inputs, strict=True)}
            arguments = back_end.load, path, tuple(written.outputs), renamed
            yield run_in_child(*arguments) if back_end.may_crash else run(*arguments)


@functools.lru_cache(maxsize=1)
def loaded(load, path, outputs):
    return load(path, list(outputs))


def run(load, path, outputs, feeds):
    try:
        return [np.asarray(result) for result in loaded(load, path, outputs)(feeds)]
    except Exception as error:
        return Failure("fails", str(error))


def run_with_time_limit(*arguments):
    signal.alarm(ENGINE_SECONDS)
    outcome = run(*arguments)
    signal.alarm(0)
    return outcome


@functools.cache
def child():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def run_in_child(*arguments):
    try:
        return child().submit(run_with_time_limit, *arguments).result()
    except BrokenProcessPool:
        child.cache_clear()
        return Failure("fails", "the engine crashed or hung")


def difference(back_end, results, wanted, steps=0):
    """The first result that is not the wanted one, as a `Failure`, or None."""
    if len(results) != len(wanted):
        return Failure("wrong", f"{len(results)} results for {len(wanted)} outputs")
    for got, (name, want) in zip(results, wanted.items(), strict=True):
        if not back_end.keeps_types and got.squeeze().shape == want.squeeze().shape:
            got = got.reshape(want.shape)
        if got.shape != want.shape or (back_end.keeps_types and got.dtype != want.dtype):
            return Failure("wrong", f"{name} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}")
        if want.dtype.kind == "f":
            tolerance = max(TOLERANCES[want.dtype.name], back_end.tolerance)
            agrees = np.isclose(got.astype(float), want.astype(float), tolerance, tolerance, equal_nan=True)
        else:
            agrees = abs(got.astype(object) - want.astype(object)) <= steps
        if not np.all(agrees):
            index = tuple(np.argwhere(~np.asarray(agrees))[0].tolist())
            return Failure("wrong", f"{name}{list(index)} is {got[index]}, not {want[index]}")
    return None
