"""Workarounds for valid ONNX that tract gets wrong or cannot run."""

from tf2ir.passes.decompose import Engine

TRACT = Engine("tract", "0.23")
