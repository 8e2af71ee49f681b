"""The Python interface of tf2onnx: write `from tf2ir import tf2onnx` in place of `import tf2onnx`."""

from tf2ir.tf2onnx import convert

__all__ = ["convert"]
