"""The formats that can be written. The API, the command and `verify` know a format only by its row here."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from tf2ir.export.files import Written, replacing
from tf2ir.ir import Graph
from tf2ir.ir.archive import write_archive
from tf2ir.ir.tensor_type import Array

BOUNDARY_OPTIONS = ("inputs_as_nchw", "outputs_as_nchw", "inputs_as_nhwc", "outputs_as_nhwc")
"""Every format takes these. They are applied before its `write` gets the graph."""


class Exporter(NamedTuple):
    title: str
    options: tuple[str, ...]
    write: Callable[..., Written]
    """`write(graph, path, **options)`."""
    engine: str = ""
    run: Callable[..., list[Array]] | None = None
    """How `verify` runs the file on that engine: `run(path, feeds, names of all outputs)` gives those in order."""
    layout: str = "NCHW"
    """The layout to which the command converts a model for this format."""
    targets: Mapping[str, tuple[str, Callable[..., list[Array]]]] = {}
    """The `engine` and the `run` of each value of the option `target` that has its own."""

    def for_target(self, target: str | None) -> "Exporter":
        engine, run = self.targets.get(target or "", (self.engine, self.run))
        return self._replace(engine=engine, run=run)


def _lazy(name: str) -> Callable[..., Any]:
    """A function that is imported when it is called, so that a command pays for one format only."""
    return lambda *args, **options: resolve_name(f"tf2ir.export.{name}")(*args, **options)


def _write_tfir(graph: Graph, path: Path, **layouts: str) -> Written:
    """The graph has its layouts already."""
    with replacing(path) as file:
        write_archive(graph, file)
    return Written.of(graph, [path])


_ONNX_TARGETS = {
    target: (engine, partial(_lazy("engines:run_onnx_apart"), target, module, package))
    for target, engine, module, package in [
        ("openvino", "OpenVINO", "openvino", "openvino"),
        ("opencv", "OpenCV", "cv2", "opencv-python-headless"),
        ("tract", "tract", "tract", "tract"),
    ]
}
_LAYOUTS = ("layout", "kernel_layout")
EXPORTERS = {
    ".onnx": Exporter(
        "ONNX",
        ("opset", "qdq", "target"),
        _lazy("onnx_format:write_onnx"),
        "ONNX Runtime",
        _lazy("engines:run_onnx"),
        targets=_ONNX_TARGETS,
    ),
    ".mlir": Exporter("MLIR", ("dialect", *_LAYOUTS), _lazy("mlir:write_mlir"), "IREE", _lazy("engines:run_mlir")),
    ".tfir": Exporter("IR", _LAYOUTS, _write_tfir),
    ".pb": Exporter(
        "GraphDef",
        ("layout",),
        _lazy("graph_def.writer:write_graph_def"),
        "TensorFlow",
        _lazy("engines:run_graph_def"),
        "NHWC",
    ),
    ".tflite": Exporter(
        "TFLite", ("qdq",), _lazy("tflite.writer:write_tflite"), "LiteRT", _lazy("engines:run_tflite"), "NHWC"
    ),
}
"""By suffix."""
