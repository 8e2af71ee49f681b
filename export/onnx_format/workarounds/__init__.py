"""The engines for which ONNX files are written, with the workarounds of each."""

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.workarounds.onnx_runtime import ONNX_RUNTIME
from tf2ir.export.onnx_format.workarounds.opencv import OPENCV
from tf2ir.export.onnx_format.workarounds.openvino import OPENVINO
from tf2ir.export.onnx_format.workarounds.tensorrt import TENSORRT
from tf2ir.export.onnx_format.workarounds.tract import TRACT
from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.errors import UsageError
from tf2ir.ir.terms import Term
from tf2ir.passes.decompose.driver import decomposed
from tf2ir.passes.rules import Scope, Stage, Workaround


def precise_softplus(b: OnnxLowering, op: ops.Op, result: TensorType, x: Node) -> Node | None:
    """Takes the logarithm of `1 + exp(x)`, so that small results lose their digits."""
    if x.dtype != np.float32:
        return None
    # OpenVINO would cancel the terms of the usual decomposition, so the tail takes the series of log1p.
    small = Term(b, x).apply("exp")
    tail = small * (1 - small * (1 / 2 - small * (1 / 3 - small / 4)))
    return b.elementwise("select", b.elementwise("less", x, -4), tail.node, b.native("Softplus", result, x))


def decompose_log_softmax(b: OnnxLowering, op: ops.Softmax, result: TensorType, x: Node) -> Node | None:
    """Takes the logarithm of a softmax, which is minus infinity for a score about 100 below the best."""
    return decomposed(b, op, result, x) if op.log else None


for _engine in (OPENCV, TRACT):
    _engine.rule(ops.Softmax, "`Exp`, `ReduceSum` and `Log` in place of `LogSoftmax`")(decompose_log_softmax)
for _engine in (OPENVINO, OPENCV, TRACT):
    _engine.rule("softplus", "A series for the tail of softplus, where small results matter", Stage.PRECISE)(
        precise_softplus
    )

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
