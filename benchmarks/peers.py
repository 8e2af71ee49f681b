"""The command lines of other converters, which may live in an environment of their own."""

import shutil
import sys
from pathlib import Path

from benchmarks.networks import FROZEN_INPUT, FROZEN_OUTPUT


def add_option(parser):
    parser.add_argument(
        "--peers", type=Path, help="the bin folder of an environment with tf2onnx and ovc (default: this one)"
    )


def tf2onnx(options, network, result):
    """With the input channels first."""
    python = options.peers / "python" if options.peers else sys.executable
    ends = ["--inputs", FROZEN_INPUT, "--outputs", FROZEN_OUTPUT, "--inputs-as-nchw", FROZEN_INPUT]
    return [python, "-m", "tf2onnx.convert", "--graphdef", network.frozen, *ends, "--opset", "18", "--output", result]


def ovc(options, network, result):
    """With the weights left in float32, as the others leave them."""
    program = shutil.which("ovc", path=options.peers or Path(sys.executable).parent) or shutil.which("ovc")
    if program is None:
        raise SystemExit("ovc was not found; install openvino, or name its folder with --peers")
    return [program, network.frozen, "--compress_to_fp16=False", "--output_model", result]
