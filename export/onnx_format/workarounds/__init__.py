"""The workarounds of each engine that runs ONNX files."""

from tf2ir.export.onnx_format.workarounds.onnx_runtime import ONNX_RUNTIME
from tf2ir.export.onnx_format.workarounds.openvino import OPENVINO

ENGINES = {"onnxruntime": ONNX_RUNTIME, "openvino": OPENVINO}
