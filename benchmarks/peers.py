"""The command lines of other converters, which may live in an environment of their own."""

import shutil
import sys
from pathlib import Path

from benchmarks import processes
from benchmarks.networks import FROZEN_INPUT, FROZEN_OUTPUT

TF2ONNX_FORMATS = {".pb": "--graphdef", ".meta": "--checkpoint", ".tflite": "--tflite", ".json": "--tfjs"}
TF2ONNX_FORMATS |= {".h5": "--keras", ".keras": "--keras"}


def add_option(parser):
    parser.add_argument(
        "--peers", type=Path, help="the bin folder of an environment with tf2onnx and ovc (default: this one)"
    )


def python(options):
    return options.peers / "python" if options.peers else sys.executable


def tf2onnx(options, model, inputs, outputs, result, *flags):
    """Only a frozen graph and a checkpoint need the names. The other formats have their own."""
    source = ["--saved-model" if model.is_dir() else TF2ONNX_FORMATS[model.suffix], model]
    if model.suffix in (".pb", ".meta"):
        source += ["--inputs", ",".join(inputs), "--outputs", ",".join(outputs)]
    return [python(options), "-m", "tf2onnx.convert", *source, "--opset", "18", "--output", result, *flags]


def tf2onnx_file(options, case):
    """tf2onnx's file for a case, or None if it refuses. It is slow, so its answer is kept in `options.keep`."""
    result, refusal = (options.keep / f"{case.name}.{suffix}" for suffix in ("onnx", "refused"))
    if not result.exists() and not refusal.exists():
        options.keep.mkdir(parents=True, exist_ok=True)
        inputs = [name + str(shape or "").replace(" ", "") for name, shape in case.shapes.items()]
        flags = ["--signature_def", case.signature] if case.signature else []
        if not processes.succeeds(
            *tf2onnx(options, case.model, [*inputs, *case.constants], case.outputs, result, *flags)
        ):
            processes.measure(python(options), "-m", "tf2onnx.convert", "--help")  # A broken install is no refusal.
            refusal.touch()
    return result if result.exists() else None


def tf2onnx_channels_first(options, network):
    names = [FROZEN_INPUT], [FROZEN_OUTPUT]
    return tf2onnx(options, network.frozen, *names, network.tf2onnx, "--inputs-as-nchw", FROZEN_INPUT)


def ovc(options, model, result):
    """With the weights left in float32, as the others leave them."""
    program = shutil.which("ovc", path=options.peers or Path(sys.executable).parent) or shutil.which("ovc")
    if program is None:
        raise SystemExit("ovc was not found; install openvino, or name its folder with --peers")
    return [program, model, "--compress_to_fp16=False", "--output_model", result]
