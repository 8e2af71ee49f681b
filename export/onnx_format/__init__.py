"""Writes a graph as ONNX."""

from tf2ir.export.onnx_format.writer import to_onnx, write_onnx

__all__ = ["to_onnx", "write_onnx"]
