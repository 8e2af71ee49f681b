"""The step of tf2onnx that follows `process_tf_graph`."""

from typing import Any

from tf2ir.tf2onnx.convert import note_optimizers
from tf2ir.tf2onnx.tfonnx import ConvertedGraph


def optimize_graph(graph: ConvertedGraph, catch_errors: bool = True, optimizers: Any = None) -> ConvertedGraph:
    """The graph is optimised already."""
    note_optimizers(optimizers)
    return graph
