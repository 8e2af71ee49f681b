"""Writes a frozen GraphDef of standard TensorFlow ops, without TensorFlow."""

from tf2ir.export.graph_def.writer import GraphDefSummary, write_graph_def

__all__ = ["GraphDefSummary", "write_graph_def"]
