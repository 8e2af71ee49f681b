"""Any models, worst ratio first: our ONNX file beside tf2onnx's on ONNX Runtime, and NumPy beside our file."""

import contextlib
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import onnxruntime

import tf2ir
from benchmarks import cases, peers, report
from tf2ir.ir import ops
from tf2ir.ir.rewriting import all_nodes

TURN_SECONDS, TURN_CALLS = 0.04, 3
SHORTEST_FILE_SECONDS, SMALL_MODEL_SECONDS = 0.2e-3, 1e-3
QUANTIZED_TOLERANCE = 0.05
"""Of the mean error, as a share of the largest value. ONNX has no form of TFLite's rounding."""


@dataclass
class Times:
    """The seconds of one call. tf2onnx has none where it refuses the model, or its file gives other results."""

    name: str
    kind: str
    first_call: float
    numpy: float
    ours: float
    tf2onnx: float | None = None

    file_ratio = property(lambda self: self.ours / self.tf2onnx)
    numpy_ratio = property(lambda self: self.numpy / self.ours)


def kind_of(graph):
    nodes = list(all_nodes(graph))
    if any(isinstance(node.op, ops.Requantize | ops.Quantized) for node in nodes):
        return "integer"
    has_integer_layer = any(isinstance(node.op, ops.Conv | ops.Dot) and node.type.dtype.kind == "i" for node in nodes)
    return "dynamic-range" if has_integer_layer else "float"


def load_onnx(path, feeds, outputs, threads):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads or 0
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return partial(session.run, outputs, {x.name: feeds[x.name] for x in session.get_inputs()})


def agrees(results, wanted, kind, tolerance):
    def is_close(got, want):
        if kind == "float" and want.dtype.kind == "f":
            return report.relative_error(got, want) <= tolerance
        if got.shape != want.shape or not want.size:
            return got.shape == want.shape
        if kind == "float":
            return np.mean(got != want) <= 10 * tolerance  # A near tie can fall either way.
        return np.abs(got - want.astype(float)).mean() <= QUANTIZED_TOLERANCE * np.abs(want.astype(float)).max()

    return all(is_close(got, want) for got, want in zip(results, wanted, strict=True))


def seconds_of(function, clock):
    start = clock()
    function()
    return clock() - start


def median_seconds(function, clock):
    function()
    times, end = [], clock() + TURN_SECONDS
    while len(times) < TURN_CALLS or clock() < end:
        times.append(seconds_of(function, clock))
    return median(times)


def measure(options, case, ours):
    graph, feeds, threads = case.convert(), case.feeds(), options.threads
    tf2ir.save(graph, ours)
    kind, wanted = kind_of(graph), tf2ir.run(graph, feeds)

    # One step of rounding can swap two of a quantized detector's boxes.
    may_swap = kind != "float" and any(isinstance(node.op, ops.NonMaxSuppression) for node in all_nodes(graph))
    ordered = partial(np.sort, axis=None) if may_swap else np.asarray

    def is_right(load):
        return agrees(map(ordered, load()()), map(ordered, wanted.values()), kind, case.tolerance)

    loaders = {
        "numpy": lambda: partial(tf2ir.compile(graph, threads), feeds),
        "ours": partial(load_onnx, ours, feeds, list(wanted), threads),
    }
    if not is_right(loaders["ours"]):
        raise SystemExit(f"NumPy and ONNX Runtime disagree on {case.name}")
    if theirs := peers.tf2onnx_file(options, case):
        with contextlib.suppress(Exception):  # ONNX Runtime's errors share no other base.
            if is_right(load := partial(load_onnx, theirs, feeds | case.constants, list(wanted), threads)):
                loaders["tf2onnx"] = load

    # Each turn has a new session, since each lays out memory anew. Ending it also ends its spinning threads.
    clock = time.process_time if threads == 1 else time.perf_counter
    turns = [{name: median_seconds(load(), clock) for name, load in loaders.items()} for _ in range(options.rounds)]
    first_call = min(seconds_of(loaders["numpy"](), clock) for _ in range(options.rounds))
    return Times(case.name, kind, first_call, **{name: min(turn[name] for turn in turns) for name in loaders})


def milliseconds(*seconds):
    return [f"{x * 1e3:.3g}" for x in seconds]


def print_tables(found):
    files = sorted((x for x in found if x.tf2onnx), key=lambda x: -x.file_ratio)
    rows = [[x.name, x.kind, *milliseconds(x.ours, x.tf2onnx), f"{x.file_ratio:.2f}"] for x in files]
    report.print_table("ONNX Runtime, in ms", ["Model", "Kind", "Our file", "tf2onnx's", "Ratio"], rows)
    print("\nWithout a right file from tf2onnx:", ", ".join(x.name for x in found if not x.tf2onnx) or "none")
    rows = [
        [x.name, x.kind, *milliseconds(x.first_call, x.numpy, x.ours), f"{x.numpy_ratio:.2f}"]
        for x in sorted(found, key=lambda x: -x.numpy_ratio)
    ]
    report.print_table("NumPy, in ms", ["Model", "Kind", "First call", "Later calls", "ONNX Runtime", "Ratio"], rows)


def targets(found):
    timed = [x for x in found if x.tf2onnx and max(x.ours, x.tf2onnx) >= SHORTEST_FILE_SECONDS]
    files = [x.file_ratio for x in timed if x.kind != "dynamic-range"]
    dynamic_range = [x.file_ratio for x in found if x.tf2onnx and x.kind == "dynamic-range"]
    large = [x.numpy_ratio for x in found if x.kind == "float" and x.ours >= SMALL_MODEL_SECONDS]
    small = [x.numpy_ratio for x in found if x.kind == "float" and x.ours < SMALL_MODEL_SECONDS]
    rows = [
        ("Our file / tf2onnx's, geometric mean", geometric_mean, files, 0.75),
        ("Our file / tf2onnx's, worst", max, files, 1.15),
        ("The same for dynamic-range models, worst", max, dynamic_range, 2.5),
        ("ONNX Runtime on our file / NumPy, worst", max, [1 / x.numpy_ratio for x in found], 2),
        ("NumPy / ONNX Runtime, float models of 1 ms or more, geometric mean", geometric_mean, large, 1.2),
        ("The same, worst", max, large, 2.5),
        ("NumPy / ONNX Runtime, smaller float models, geometric mean", geometric_mean, small, 2),
    ]
    return [(f"{what} of {len(ratios)}", summary(ratios), limit) for what, summary, ratios, limit in rows if ratios]


def main():
    parser = cases.argument_parser(__doc__)
    peers.add_option(parser)
    parser.add_argument("--keep", type=Path, default=Path("build/tf2onnx"), help="where tf2onnx's files are kept")
    parser.add_argument("--threads", type=int, help="one is timed in CPU time (default: all cores, in elapsed time)")
    options = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    report.print_machine()
    with tempfile.TemporaryDirectory() as folder:
        found = [measure(options, case, Path(folder) / "ours.onnx") for case in options.cases]
    print_tables(found)
    report.finish(targets(found))


if __name__ == "__main__":
    main()
