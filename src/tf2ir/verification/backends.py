"""The files that users run, each on a real engine."""

import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np

from tf2ir.api import save
from tf2ir.ir import ConversionError, Graph
from tf2ir.ir.graph import find_name
from tf2ir.ir.tensor_type import Array
from tf2ir.verification.libraries import onnxruntime

Backend = Callable[[Graph, Mapping[str, Array]], dict[str, Array]]

ENGINES = {"onnx": "ONNX Runtime", "mlir": "IREE"}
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


@dataclass(frozen=True)
class Export:
    """A format with the options of `save`. Feeds and results are in the graph's layout, whatever the file's."""

    format: Literal["onnx", "mlir"]
    options: Mapping[str, Any]

    def run(self, graph: Graph, feeds: Mapping[str, Array]) -> dict[str, Array]:
        moved_inputs = {find_name(name, graph.inputs) for name in self.options.get("inputs_as_nchw", ())}
        moved_outputs = {find_name(name, graph.outputs) for name in self.options.get("outputs_as_nchw", ())}
        arrays = {
            name: np.moveaxis(feeds[name], -1, 1) if name in moved_inputs else feeds[name] for name in graph.inputs
        }
        with TemporaryDirectory() as folder:
            try:
                save(graph, path := Path(folder, f"model.{self.format}"), **self.options)
            except ConversionError as error:
                if self.options:  # the caller asked for this very file
                    raise
                raise Unavailable(f"the graph cannot be exported: {error}") from None
            engine = _run_onnx if self.format == "onnx" else _run_mlir
            results = engine(path, {name: np.asarray(x, order="C") for name, x in arrays.items()})
        named = zip(graph.outputs, results, strict=True)
        return {name: np.moveaxis(x, 1, -1) if name in moved_outputs else x for name, x in named}

    def run_part(self, graph: Graph, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Without the options that name the whole graph's inputs and outputs."""
        return Export(self.format, {k: v for k, v in self.options.items() if not k.endswith("_as_nchw")}).run(
            graph, feeds
        )


def usual_exports(dialect: str | None) -> list[Export]:
    """ONNX, and MLIR only if it is asked for, since IREE takes long to compile it."""
    return [Export("onnx", {}), *([Export("mlir", {"dialect": dialect})] if dialect else [])]


def _one_line(error: Exception) -> str:
    return textwrap.shorten(str(error), 600)


def _run_onnx(path: Path, feeds: Mapping[str, Array]) -> list[Array]:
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


def _run_mlir(path: Path, feeds: Mapping[str, Array]) -> list[Array]:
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
