"""The files that users run, each on a real engine."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np

from tf2ir.api import save
from tf2ir.ir import ConversionError, Graph, Node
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
        fed, given = self._moves("inputs", graph.inputs), self._moves("outputs", graph.outputs)
        arrays = {name: np.moveaxis(feeds[name], *fed.get(name, ((), ()))) for name in graph.inputs}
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
        return {name: np.moveaxis(x, *given.get(name, ((), ()))[::-1]) for name, x in named}

    def _moves(self, side: str, ends: Mapping[str, Node]) -> dict[str | None, tuple[Sequence[int], Sequence[int]]]:
        """Where the channels of an input or an output are in the graph, and where in the file."""
        moves = {"nchw": ([-1], [1]), "nhwc": ([1], [-1])}
        return {find_name(name, ends): moves[to] for to in moves for name in self.options.get(f"{side}_as_{to}", ())}

    def run_part(self, graph: Graph, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Without the options that name the whole graph's inputs and outputs."""
        options = {name: value for name, value in self.options.items() if "_as_" not in name}
        try:
            return Export(self.format, options).run(graph, feeds)
        except ConversionError as error:
            raise Unavailable(f"a part of the graph cannot be exported: {error}") from None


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
