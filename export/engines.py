"""Runs a written file on the engine that its users have, and keeps such libraries' logs off the terminal."""

import contextlib
import logging
import os
import pickle
import subprocess
import sys
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tf2ir.export import onnx_engines
from tf2ir.ir.tensor_type import Array

_IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
]


def onnxruntime() -> Any:
    """The module, or None where it is not installed."""
    is_decided = "ORT_DISABLE_TELEMETRY" in os.environ
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read on import
    try:
        return import_module("onnxruntime")
    except ImportError:
        return None
    finally:
        if not is_decided:
            del os.environ["ORT_DISABLE_TELEMETRY"]


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drop what is logged inside. TensorFlow's own switches would hold for the rest of the caller's process."""
    level, environment = logging.root.manager.disable, set(os.environ)
    sys.stderr.flush()
    kept = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere, warnings.catch_warnings():
            os.dup2(nowhere.fileno(), 2)
            warnings.simplefilter("ignore")
            logging.disable(logging.ERROR)
            yield
    finally:
        logging.disable(level)
        os.dup2(kept, 2)
        os.close(kept)
        for name in os.environ.keys() - environment:  # importing TensorFlow sets some
            del os.environ[name]


class Unavailable(Exception):
    """The file cannot be checked here, which says nothing against it."""


class Rejected(Exception):
    """The engine refuses the file, or fails on it."""


def _one_line(error: BaseException | str) -> str:
    return textwrap.shorten(str(error), 600)


def run_onnx(path: Path, feeds: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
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


def run_onnx_apart(
    loader: str, module: str, package: str, path: Path, feeds: Mapping[str, Array], outputs: Sequence[str]
) -> list[Array]:
    """Run the file in a child process, with a loader of `onnx_engines` that imports `module`."""
    if find_spec(module) is None:
        raise Unavailable(f"its engine is not installed: pip install {package}")
    with TemporaryDirectory() as folder:
        job = Path(folder, "job")
        job.write_bytes(pickle.dumps((loader, path, dict(feeds), outputs)))
        child = subprocess.run([sys.executable, "-P", onnx_engines.__file__, job], capture_output=True, check=False)
        if child.returncode:
            raise Rejected(f"it crashed with status {child.returncode}")
        answer = pickle.loads(job.read_bytes())
    if isinstance(answer, str):
        raise Rejected(_one_line(answer))
    return list(answer)


def run_mlir(path: Path, feeds: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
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


def run_graph_def(path: Path, feeds: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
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


def run_tflite(path: Path, feeds: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
    """On the default kernels. A quantized model gets the reference ones, since only those define its integers."""
    try:
        litert = import_module("ai_edge_litert.interpreter")
    except ImportError:
        raise Unavailable("LiteRT is not installed: pip install 'tf2ir[litert]'") from None
    with silenced():
        try:
            interpreter = litert.Interpreter(str(path), experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF)
            subgraphs = range(interpreter.num_subgraphs())
            tensors = (tensor for index in subgraphs for tensor in interpreter.get_tensor_details(index))
            if not any(tensor["quantization_parameters"]["scales"].size for tensor in tensors):
                interpreter = litert.Interpreter(str(path))
            results = interpreter.get_signature_runner()(**feeds)
        except (RuntimeError, ValueError) as error:
            raise Rejected(_one_line(error)) from None
    return [results[name] for name in outputs]
