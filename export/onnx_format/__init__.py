"""Writes a graph as ONNX."""

from tf2ir.export.onnx_format.writer import OnnxSummary, to_onnx, write_onnx

__all__ = ["OnnxSummary", "to_onnx", "write_onnx"]
