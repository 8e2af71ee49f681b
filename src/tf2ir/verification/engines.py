"""Runs a written file on the engine that its users have."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf2ir.ir.tensor_type import Array
from tf2ir.verification.libraries import onnxruntime, silenced
from tf2ir.verification.report import Format

_IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
]


class Unavailable(Exception):
    """The file cannot be checked here, which says nothing against it."""


class Rejected(Exception):
    """The engine refuses the file, or fails on it."""


class Engine(NamedTuple):
    """`run` takes a file, its feeds and the names of all its outputs, and gives those in order."""

    name: str
    run: Callable[[Path, Mapping[str, Array], Sequence[str]], list[Array]]


def _one_line(error: BaseException) -> str:
    return textwrap.shorten(str(error), 600)


def _run_onnx(path: Path, feeds: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
    if (runtime := onnxruntime()) is None:
        raise Unavailable("ONNX Runtime is not installed: pip install onnxruntime")
    settings = runtime.SessionOptions()
    settings.log_severity_level = 4
    try:
        return list(runtime.InferenceSession(path, settings, ["CPUExecutionProvider"]).run(None, feeds))
    except Exception as error:
        if type(error).__name__ == "NotImplemented":
            raise Unavailable(f"ONNX Runtime lacks a kernel: {_one_line(error)}") from None
        raise Rejected(_one_line(error)) from None


def _run_mlir(path: Path, feeds: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
    try:
        compiler, runtime = import_module("iree.compiler"), import_module("iree.runtime")
    except ImportError:
        raise Unavailable("IREE is not installed: pip install iree-base-compiler iree-base-runtime") from None
    try:
        binary = compiler.compile_file(str(path), extra_args=_IREE_FLAGS)
        results = runtime.load_vm_flatbuffer(binary, driver="local-sync").main(*feeds.values())
        return [np.array(x.to_host()) for x in (results if isinstance(results, tuple | list) else [results])]
    except Exception as error:
        raise Rejected(_one_line(error)) from None


def _run_graph_def(path: Path, feeds: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
    with silenced():
        try:
            tf = import_module("tensorflow")
        except ImportError:
            raise Unavailable("TensorFlow is not installed: pip install tensorflow") from None
        try:
            return _in_tensorflow(tf, path, feeds, outputs)
        except Exception as error:
            # A session wraps the kernel's own error in one that starts with a traceback.
            raise Rejected(_one_line(error.__context__ or error)) from None


def _in_tensorflow(tf: Any, path: Path, feeds: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
    """On the CPU kernels, or under XLA if the file has channels-first ops, which those refuse."""
    graph_def = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    nodes = [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]
    is_channels_first = any("data_format" in x.attr and x.attr["data_format"].s.startswith(b"NC") for x in nodes)

    def apply(*tensors: Any) -> Any:
        return tf.graph_util.import_graph_def(graph_def, dict(zip(feeds, tensors, strict=True)), list(outputs), "")

    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    rewrites = config.graph_options.rewrite_options
    rewrites.remapping = rewrites.OFF  # It fuses grouped convs into a kernel that refuses them.
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        if is_channels_first:
            holders = {tf.compat.v1.placeholder(x.dtype, x.shape): x for x in feeds.values()}
            results = session.run(tf.function(apply, jit_compile=True, autograph=False)(*holders), holders)
        else:
            tf.graph_util.import_graph_def(graph_def, name="")
            results = session.run(list(outputs), dict(feeds))
    return list(map(np.asarray, results))


ENGINES: dict[Format, Engine] = {
    "onnx": Engine("ONNX Runtime", _run_onnx),
    "mlir": Engine("IREE", _run_mlir),
    "pb": Engine("TensorFlow", _run_graph_def),
}
"""By the suffix of the file."""
