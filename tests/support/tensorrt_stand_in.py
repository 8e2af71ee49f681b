"""TensorRT needs a GPU. A file to which its digest has no objection runs on another engine in its place."""

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import op_conv_transpose

from tests.support.tensorrt_digest import objections

INTEGERS = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)


class ConvTranspose(op_conv_transpose.ConvTranspose):
    """The evaluator's own fails on an empty batch, so this adds an image and drops it."""

    op_domain = ""

    def _run(self, x, *others, **attributes):
        (y,) = super()._run(np.concatenate([x, np.zeros((1, *x.shape[1:]), x.dtype)]), *others, **attributes)
        return (y[:-1],)


def load(path, outputs):
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    if found := objections(model):
        raise ValueError("; ".join(found[:3]))
    graph = onnx.shape_inference.infer_shapes(model).graph
    integers = {x.name for x in (*graph.value_info, *graph.output) if x.type.tensor_type.elem_type in INTEGERS}
    if any(node.op_type in ("ReduceSum", "ReduceProd") and node.output[0] in integers for node in graph.node):
        session = ReferenceEvaluator(model, new_ops=[ConvTranspose])  # ONNX Runtime takes those through float64.
    else:
        options = onnxruntime.SessionOptions()  # The file has no workarounds for its optimizer.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(outputs, feeds)
