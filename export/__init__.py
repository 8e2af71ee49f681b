"""Writes IR graphs as ONNX, MLIR, GraphDefs and TFLite."""
