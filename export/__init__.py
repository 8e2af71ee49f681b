"""Writes IR graphs as ONNX, MLIR and GraphDefs."""
