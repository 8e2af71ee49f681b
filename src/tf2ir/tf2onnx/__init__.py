"""The Python interface of tf2onnx: write `from tf2ir import tf2onnx` in place of `import tf2onnx`."""

import sys

from tf2ir.tf2onnx import convert, optimizer, tf_loader, tfonnx

__all__ = ["convert", "install", "optimizer", "tf_loader", "tfonnx"]

__version__ = "1.17.0"
"""The release of tf2onnx for which this stands. Keras asks for that one at least."""


def install() -> None:
    """From now on in this process, `import tf2onnx` gives this package, in other libraries too."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "tf2onnx"]:
        del sys.modules[name]
    for module in (sys.modules[__name__], convert, optimizer, tf_loader, tfonnx):
        sys.modules[module.__name__.removeprefix("tf2ir.")] = module
