"""Workarounds for valid ONNX that OpenCV gets wrong or cannot run."""

from tf2ir.passes.decompose import Engine

OPENCV = Engine("OpenCV", "5.1")
