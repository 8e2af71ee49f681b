"""Hugging Face transformers with dynamic sizes: our ONNX files beside tf2onnx's, on ONNX Runtime.

The environment of `--peers` needs TensorFlow 2.15, transformers 4.44 and tf2onnx.
"""

import argparse
import contextlib
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import quant_pre_process
from onnxruntime.transformers.optimizer import optimize_model

import tf2ir
from benchmarks import peers, processes, report
from benchmarks.engines import REST_SECONDS

ATTENTIONS = {"bert": 4, "gpt2": 4, "t5": 12, "vit": 4, "swin": 4, "segformer": 4, "whisper": 4}
TURNS, TURN_SECONDS = 3, 0.05


def prepare(options, name):
    folder = options.keep / name
    if not (folder / "sample_1.npz").exists():
        processes.measure(peers.python(options), "-m", "benchmarks.transformer_models", options.keep, name)
    if not (folder / "tf2onnx.onnx").exists():
        processes.succeeds(*peers.tf2onnx(options, folder / "saved_model", [], [], folder / "tf2onnx.onnx"))
    return folder


def load(path, threads=1):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)[0]


def fault(make_runner, samples):
    """Why a model does not give TensorFlow's results, or None."""
    try:
        run = make_runner()
        error = max(report.relative_error(run(feeds), want) for feeds, want in samples)
    except Exception:  # ONNX Runtime's errors share no other base
        return "fails"
    return None if error <= report.TOLERANCE else f"off by {error:.0e}"


def optimized(path):
    optimize_model(str(path), opt_level=0).save_model_to_file(str(result := path.with_name("optimized.onnx")))
    return load(result)


def preprocessed(path):
    with contextlib.chdir(path.parent):  # It leaves files in the working folder.
        quant_pre_process(path, result := path.with_name("preprocessed.onnx"))
    return load(result)


def least_seconds(paths, feeds, options):
    """The least time of each file. They take turns, in several sessions, since each lays out memory anew."""
    clock = time.process_time if options.threads == 1 else time.perf_counter
    best = dict.fromkeys(paths, np.inf)
    for _ in range(options.sessions):
        runs = {name: load(path, options.threads) for name, path in paths.items()}
        for name, run in [*runs.items()] * TURNS:
            time.sleep(REST_SECONDS)
            end, count = clock() + TURN_SECONDS, 0
            while count < 2 or clock() < end:
                start = clock()
                run(feeds)
                best[name], count = min(best[name], clock() - start), count + 1
    return best


def measure(options, name, scratch):
    """A row of checks, and the seconds of each file that is right."""
    folder = prepare(options, name)
    samples = [dict(np.load(folder / f"sample_{number}.npz")) for number in (0, 1)]
    samples = [(feeds, feeds.pop("output")) for feeds in samples]
    graph = tf2ir.convert(folder / "saved_model")
    paths = {"Ours": scratch / "18.onnx", "Opset 23": scratch / "23.onnx", "tf2onnx's": folder / "tf2onnx.onnx"}
    tf2ir.save(graph, paths["Ours"])
    tf2ir.save(graph, paths["Opset 23"], opset=23)
    faults = {label: fault(lambda path=path: load(path), samples) for label, path in paths.items()}
    right = {label: path for label, path in paths.items() if not faults[label]}
    program = tf2ir.compile(graph)
    faults["NumPy"] = fault(lambda: lambda feeds: program(feeds)["output"], samples)
    faults["optimize_model"] = fault(lambda: optimized(paths["Ours"]), samples)
    faults["quant_pre_process"] = fault(lambda: preprocessed(paths["Ours"]), samples)
    kinds = Counter(node.op_type for node in onnx.load(paths["Opset 23"]).graph.node)
    faults["Native attention"] = None if (kinds["Attention"], kinds["Softmax"]) == (ATTENTIONS[name], 0) else "no"
    return faults, least_seconds(right, samples[0][0], options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=ATTENTIONS, metavar="NAME", help=", ".join(ATTENTIONS))
    parser.add_argument("--keep", type=Path, default=Path("build/transformers"), help="where the models are kept")
    parser.add_argument("--sessions", type=int, default=5, help="sessions that each file is timed in")
    parser.add_argument("--threads", type=int, default=1, help="one is timed in CPU time, and more in elapsed time")
    peers.add_option(parser)
    options = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    report.print_machine()
    faults, seconds = {}, {}
    for name in options.names:
        with tempfile.TemporaryDirectory() as scratch:
            faults[name], seconds[name] = measure(options, name, Path(scratch))
    rows = [[name, *(found or "right" for found in row.values())] for name, row in faults.items()]
    report.print_table("Results at two sizes", ["Model", *next(iter(faults.values()))], rows)
    columns = ("Ours", "Opset 23", "tf2onnx's")
    rows = [[name, *(f"{t[x] * 1e3:.2f}" if x in t else "" for x in columns)] for name, t in seconds.items()]
    report.print_table("Batch 1, in ms", ["Model", *columns], rows)
    failed = sum(bool(found) for row in faults.values() for label, found in row.items() if label != "tf2onnx's")
    ratios = {name: t["Ours"] / t["tf2onnx's"] for name, t in seconds.items() if {"Ours", "tf2onnx's"} <= t.keys()}
    targets = [("Checks that fail", failed, 0), *((f"{name}: ours / tf2onnx's", x, 1) for name, x in ratios.items())]
    report.finish(targets + ([("Geometric mean", geometric_mean(ratios.values()), 0.85)] if ratios else []))


if __name__ == "__main__":
    main()
