"""The engines for which ONNX files are written, with the workarounds of each."""

from tf2ir.export.onnx_format.workarounds.onnx_runtime import ONNX_RUNTIME
from tf2ir.export.onnx_format.workarounds.opencv import OPENCV
from tf2ir.export.onnx_format.workarounds.openvino import OPENVINO
from tf2ir.export.onnx_format.workarounds.tensorrt import TENSORRT
from tf2ir.export.onnx_format.workarounds.tract import TRACT
from tf2ir.ir.errors import UsageError
from tf2ir.passes.rules import Scope, Workaround

ENGINES = {"onnxruntime": ONNX_RUNTIME, "openvino": OPENVINO, "opencv": OPENCV, "tract": TRACT, "tensorrt": TENSORRT}
"""By the name of their target."""
STANDARD = "standard"


def workarounds_of(target: str | None) -> list[Workaround]:
    """With no target they are those of the portable file, which serves every engine."""
    if target is None:
        return [x for engine in ENGINES.values() for x in engine.workarounds if x.scope != Scope.TARGET]
    if target == STANDARD:
        return []
    if not isinstance(target, str) or target not in ENGINES:
        raise UsageError(f"there is no target {target!r}; choose one of {', '.join([*ENGINES, STANDARD])}")
    return list(ENGINES[target].workarounds)
