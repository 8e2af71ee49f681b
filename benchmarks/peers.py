"""The command lines of other converters, which may live in an environment of their own."""

import shutil
import sys
from pathlib import Path

from benchmarks.networks import FROZEN_INPUT, FROZEN_OUTPUT


def add_option(parser):
    parser.add_argument(
        "--peers", type=Path, help="the bin folder of an environment with tf2onnx and ovc (default: this one)"
    )


def tf2onnx(options, model, inputs, outputs, result, *flags):
    """For a frozen graph, or for the folder of a SavedModel, whose signature names its own inputs and outputs."""
    python = options.peers / "python" if options.peers else sys.executable
    names = ["--inputs", ",".join(inputs), "--outputs", ",".join(outputs)]
    source = ["--saved-model", model] if model.is_dir() else ["--graphdef", model, *names]
    return [python, "-m", "tf2onnx.convert", *source, "--opset", "18", "--output", result, *flags]


def tf2onnx_channels_first(options, network):
    names = [FROZEN_INPUT], [FROZEN_OUTPUT]
    return tf2onnx(options, network.frozen, *names, network.tf2onnx, "--inputs-as-nchw", FROZEN_INPUT)


def ovc(options, model, result):
    """With the weights left in float32, as the others leave them."""
    program = shutil.which("ovc", path=options.peers or Path(sys.executable).parent) or shutil.which("ovc")
    if program is None:
        raise SystemExit("ovc was not found; install openvino, or name its folder with --peers")
    return [program, model, "--compress_to_fp16=False", "--output_model", result]
