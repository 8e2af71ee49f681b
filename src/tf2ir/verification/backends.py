"""The ways in which users run a converted graph. Each takes a graph and feeds, and gives the outputs by name."""

from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tf2ir.export.onnx_format import write_onnx
from tf2ir.frontend.tf_graph.sources.live import summary
from tf2ir.ir import ConversionError, Graph
from tf2ir.ir.graph import find_name
from tf2ir.ir.tensor_type import Array
from tf2ir.verification.libraries import onnxruntime

Backend = Callable[[Graph, Mapping[str, Array]], dict[str, Array]]


class Unavailable(Exception):
    """The ONNX file cannot be checked here, which says nothing against it."""


class Rejected(Exception):
    """ONNX Runtime refuses the file, or fails on it."""


def run_onnx(graph: Graph, feeds: Mapping[str, Array], options: Mapping[str, Any]) -> dict[str, Array]:
    """Write the graph with the exporter's options, and run the file. Feeds and results are in the graph's layout."""
    if (runtime := onnxruntime()) is None:
        raise Unavailable("ONNX Runtime is not installed: pip install onnxruntime")
    moved_inputs = {find_name(name, graph.inputs) for name in options.get("inputs_as_nchw", ())}
    moved_outputs = {find_name(name, graph.outputs) for name in options.get("outputs_as_nchw", ())}
    settings = runtime.SessionOptions()
    settings.log_severity_level = 4
    with TemporaryDirectory() as folder:
        try:
            write_onnx(graph, Path(folder, "model.onnx"), **options)
        except ConversionError as error:
            if options:  # the caller asked for this very file
                raise
            raise Unavailable(f"the graph cannot be exported: {error}") from None
        arrays = {name: np.moveaxis(x, -1, 1) if name in moved_inputs else x for name, x in feeds.items()}
        try:
            session = runtime.InferenceSession(Path(folder, "model.onnx"), settings, ["CPUExecutionProvider"])
            results = session.run(None, {name: np.asarray(x, order="C") for name, x in arrays.items()})
        except Exception as error:
            if type(error).__name__ == "NotImplemented":
                raise Unavailable(f"ONNX Runtime lacks a kernel: {summary(error)}") from None
            raise Rejected(summary(error)) from None
    named = zip(graph.outputs, results, strict=True)
    return {name: np.moveaxis(x, 1, -1) if name in moved_outputs else x for name, x in named}
