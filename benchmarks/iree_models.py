"""Compares whole models, compiled by IREE from both MLIR dialects, with TensorFlow.

Runs MobileNetV2 and EfficientNetB0, and the frozen graphs under `--cases`. A case is a folder with a `case.json`:

    {"group": "frozen", "model": "model.pb", "outputs": ["y:0"],
     "inputs": {"x:0": {"dtype": "float32", "range": [0, 1], "shapes": [[1, 32, 32, 3]], "declared": true}}}

`declared` says that the file states the input's shape. The exit status is 1 if any result differs or is missing,
except where `--as-declared` leaves a height or a width unknown, which StableHLO refuses.
"""

import json
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import iree.compiler
import iree.runtime
import numpy as np

import tf2ir
from benchmarks import networks
from tf2ir.export.mlir import DIALECTS

TOLERANCE = 2e-4  # of the largest value in TensorFlow's result
FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]


@dataclass
class Model:
    name: str
    path: Path
    feeds: dict
    outputs: list
    shapes: dict
    """What `convert` is told of each input."""


def keras_models(options):
    for network in networks.prepare(options):
        images = np.load(network.input)[: 2 if options.as_declared else 1]
        shapes = {networks.FROZEN_INPUT: None if options.as_declared else images.shape}
        yield Model(network.name, network.frozen, {networks.FROZEN_INPUT: images}, [networks.FROZEN_OUTPUT], shapes)


def public_models(options):
    for path in sorted(options.cases.rglob("case.json")) if options.cases else []:
        case, rng = json.loads(path.read_text()), np.random.default_rng(0)
        if case["group"] == "frozen":
            feeds, shapes = {}, {}
            for name, spec in case["inputs"].items():
                is_dynamic = options.as_declared and spec["declared"]
                feeds[name] = rng.uniform(*spec["range"], spec["shapes"][-1 if is_dynamic else 0]).astype(spec["dtype"])
                shapes[name] = None if is_dynamic else feeds[name].shape
            yield Model(path.parent.name, path.parent / case["model"], feeds, case["outputs"], shapes)


def tensorflow_results(model):
    import tensorflow as tf

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(model.path.read_bytes()), name="")
        return session.run(model.outputs, model.feeds)


def error(got, want):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return np.inf
    return np.abs(got.astype(np.float64) - want).max() / max(np.abs(want).max(), 1e-30)


def measure(graph, dialect, layout, feeds, expected):
    """The largest error, and the seconds that writing and compiling took."""
    start = time.perf_counter()
    text = tf2ir.to_mlir(graph, dialect, layout)
    written = time.perf_counter()
    binary = iree.compiler.compile_str(text, extra_args=FLAGS)
    compiled = time.perf_counter()
    results = iree.runtime.load_vm_flatbuffer(binary, driver="local-task").main(*feeds.values())
    results = results if len(expected) > 1 else [results]
    errors = [error(result.to_host(), want) for result, want in zip(results, expected, strict=True)]
    return np.max(errors), written - start, compiled - written


def main():
    parser = networks.argument_parser(__doc__)
    parser.set_defaults(networks=["MobileNetV2", "EfficientNetB0"])
    parser.add_argument("--cases", type=Path, help="a folder that holds case folders")
    parser.add_argument("--as-declared", action="store_true", help="leave unknown sizes, such as the batch, unknown")
    parser.add_argument("--layout", choices=["NHWC", "NCHW"], help="of the convs and pools")
    options = parser.parse_args()
    if options.cases and not any(options.cases.rglob("case.json")):
        parser.error(f"there is no case.json under {options.cases}")
    # Without oneDNN, TensorFlow's CPU kernels refuse channels-first convs.
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
    import tensorflow  # noqa: F401 (it reads the variable now, before a build of a network can change it)

    print("| Model | Dialect | Error | Write, s | Compile, s |\n|---|---|---|---|---|")
    failures = 0
    for model in [*keras_models(options), *public_models(options)]:
        expected = tensorflow_results(model)
        graph = tf2ir.convert(model.path, inputs=model.shapes, outputs=model.outputs)
        for dialect in DIALECTS:
            try:
                worst, writing, compiling = measure(graph, dialect, options.layout, model.feeds, expected)
            except (tf2ir.ConversionError, iree.compiler.CompilerToolError) as refusal:
                if options.as_declared and "in StableHLO only the batch" in str(refusal):
                    print(f"| {model.name} | {dialect} | needs --inputs | | |", flush=True)
                    continue
                print(f"{model.name}, {dialect}: {refusal}"[:2000], file=sys.stderr)
                worst = writing = compiling = np.nan
            failures += not worst <= TOLERANCE
            print(f"| {model.name} | {dialect} | {worst:.1e} | {writing:.2f} | {compiling:.1f} |", flush=True)
    print(f"{failures} results are missing or past the tolerance of {TOLERANCE}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
