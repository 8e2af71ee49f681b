"""Exact conversion of TensorFlow, Keras and TFLite models to a typed IR, NumPy, ONNX, TFLite and MLIR."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tf2ir import ir, passes, tf2onnx
    from tf2ir.api import convert, load, save
    from tf2ir.convolution import conv_general_dilated, conv_output_shape, conv_transpose
    from tf2ir.export.mlir import to_mlir
    from tf2ir.export.onnx_format import to_onnx
    from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
    from tf2ir.frontend.tf_graph.translators.registry import register_op
    from tf2ir.ir import ConversionError
    from tf2ir.runtime.fast import compile, run
    from tf2ir.verification import verify

__version__ = "0.2.0"

__all__ = [
    "ConversionError",
    "TensorFlowNode",
    "compile",
    "conv_general_dilated",
    "conv_output_shape",
    "conv_transpose",
    "convert",
    "ir",
    "load",
    "passes",
    "register_op",
    "run",
    "save",
    "tf2onnx",
    "to_mlir",
    "to_onnx",
    "verify",
]

# Each name is imported on first use, so that a command pays only for what it needs.
_HOMES = {
    "ConversionError": "ir",
    "TensorFlowNode": "frontend.tf_graph.translators.node",
    "compile": "runtime.fast",
    "conv_general_dilated": "convolution",
    "conv_output_shape": "convolution",
    "conv_transpose": "convolution",
    "convert": "api",
    "load": "api",
    "register_op": "frontend.tf_graph.translators.registry",
    "run": "runtime.fast",
    "save": "api",
    "to_mlir": "export.mlir",
    "to_onnx": "export.onnx_format",
    "verify": "verification",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"tf2ir.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"tf2ir.{name}")
    raise AttributeError(f"module 'tf2ir' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
