"""Writes IR graphs as ONNX and MLIR."""
