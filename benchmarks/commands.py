"""Each way into tf2ir, from the command and from Python, beside a peer that does the like.

A command is timed as a whole process, and its peer as a script. From Python, both are timed after a first call.
"""

import contextlib
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks import networks, processes, report


class Script(NamedTuple):
    setup: str
    statement: str


class Way(NamedTuple):
    """It runs in a folder with `model.pb`, `model.tfir`, `model.onnx`, `saved_model` and `image.npy`."""

    name: str
    arguments: str | None
    script: Script | None
    peer: str | None = None


IMAGE = f"import numpy; feeds = {{{networks.FROZEN_INPUT!r}: numpy.load('image.npy')}}"
GRAPH = "graph = tf2ir.load('model.tfir')"
SESSION = "onnxruntime.InferenceSession('model.onnx', settings, providers=['CPUExecutionProvider'])"
ONNX_RUNTIME = "import onnxruntime; onnxruntime.set_default_logger_severity(4); settings = onnxruntime.SessionOptions()"
PEERS = {
    "OpenVINO converts": Script(
        "import openvino", "openvino.save_model(openvino.convert_model('model.pb'), 'out.xml', compress_to_fp16=False)"
    ),
    "ONNX Runtime loads and runs": Script(f"{IMAGE}; {ONNX_RUNTIME}", f"{SESSION}.run(None, feeds)"),
    "ONNX Runtime optimizes": Script(f"{ONNX_RUNTIME}; settings.optimized_model_filepath = 'out.onnx'", SESSION),
    "onnx loads": Script("import onnx", "onnx.load('model.onnx')"),
    "TensorFlow loads and runs": Script(
        f"{IMAGE}; import tensorflow as tf",
        "model = tf.saved_model.load('saved_model'); model.serve(*feeds.values())",
    ),
}
LAYOUTS = {".onnx": "NCHW", ".tfir": "NCHW", ".mlir": "NCHW", ".tflite": "NHWC", ".pb": "NHWC"}
WAYS = [
    *(
        Way(
            f"convert to {suffix}",
            f"convert model.pb -o out{suffix}",
            Script("", f"tf2ir.save(tf2ir.convert('model.pb', layout={layout!r}), 'out{suffix}')"),
            "OpenVINO converts",
        )
        for suffix, layout in LAYOUTS.items()
    ),
    *(
        Way(
            f"run {suffix}",
            f"run model{suffix} --feed image.npy -o result{suffix}.npy",
            Script(IMAGE, f"tf2ir.run(tf2ir.{read}('model{suffix}'), feeds)"),
            "ONNX Runtime loads and runs",
        )
        for suffix, read in {".pb": "convert", ".tfir": "load"}.items()
    ),
    Way("load", None, Script("", GRAPH), "onnx loads"),
    Way(
        "opt",
        "opt model.tfir --passes optimize -o out.tfir",
        Script("", f"{GRAPH}; tf2ir.save(tf2ir.passes.run(graph, ['optimize']), 'out.tfir')"),
        "ONNX Runtime optimizes",
    ),
    Way(
        "verify",
        "verify model.pb --feed image.npy",
        Script(IMAGE, "assert tf2ir.verify('model.pb', feeds).ok"),
        "TensorFlow loads and runs",
    ),
    Way("inspect", "inspect model.pb", None),
    Way("inspect --html", "inspect model.pb --html out.html", None),
]


def warm_seconds(script, rounds):
    arguments = f"{script.statement!r}, gc.enable, globals=globals(), number=1, repeat={1 + rounds}"
    timing = f"import gc, timeit; print(*timeit.repeat({arguments}))"
    done = subprocess.run([sys.executable, "-c", f"{script.setup}\n{timing}"], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{script.statement} failed:\n{done.stderr[-2000:]}")
    return median(map(float, done.stdout.splitlines()[-1].split()[1:]))


def row(way, ours, theirs=None):
    """It starts with its ratio, to be sorted by."""
    beside = [way.peer, f"{theirs * 1e3:.1f}", f"{ours / theirs:.2f}"] if theirs else ["-"] * 3
    return ours / theirs if theirs else 0, [way.name, f"{ours * 1e3:.1f}", *beside]


def measure(network, ways, rounds):
    """The rows of the commands, and those of the calls."""
    commands, calls = [], []
    peer_seconds = cache(lambda peer: warm_seconds(PEERS[peer], rounds))
    for way in ways:
        if way.arguments:
            peers = [[sys.executable, "-c", "\n".join(PEERS[way.peer])]] if way.peer else []
            usages = processes.medians([[*processes.TF2IR, *way.arguments.split()], *peers], rounds)
            commands.append(row(way, *(usage.seconds for usage in usages)))
        if way.script:
            ours = warm_seconds(Script(f"import tf2ir; {way.script.setup}", way.script.statement), rounds)
            calls.append(row(way, ours, peer_seconds(way.peer)))
    for result in Path().glob("result.*.npy"):
        report.require_match(np.load(result), np.load(network.expected)[:1], f"{result} of {network.name}")
    return commands, calls


def prepare_folder(network):
    Path("model.pb").symlink_to(network.frozen)
    Path("saved_model").symlink_to(network.saved_model)
    np.save("image.npy", np.load(network.input, "r")[:1])
    for suffix in (".tfir", ".onnx"):
        processes.measure(*processes.TF2IR, "convert", "model.pb", "-o", f"model{suffix}")


def main():
    parser = networks.argument_parser(__doc__, (networks.TINY, *networks.NAMES))
    parser.set_defaults(networks=(networks.TINY, "ConvNeXtTiny"))
    parser.add_argument("--rounds", type=int, default=3, help="turns that each takes, after one to warm up")
    parser.add_argument("--ways", nargs="+", default=[""], metavar="WORD", help="only those whose names start so")
    options = parser.parse_args()
    options.folder = options.folder.absolute()
    ways = [way for way in WAYS if way.name.startswith(tuple(options.ways))]
    chosen = networks.prepare(options)
    processes.compile_package()
    report.print_machine()
    for network in chosen:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            prepare_folder(network)
            tables = measure(network, ways, options.rounds)
        for title, rows in zip(("from the command", "from Python"), tables, strict=True):
            worst_first = [cells for _, cells in sorted(rows, reverse=True)]
            report.print_table(f"{network.name}, {title}", ["Way", "ms", "Peer", "Its ms", "Ratio"], worst_first)


if __name__ == "__main__":
    main()
