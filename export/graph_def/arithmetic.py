"""Rules for the ops that compute on elements or along axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tf2ir.export.graph_def.lowering import GraphDefLowering
from tf2ir.export.graph_def.tensorflow_ops import TensorFlowOp
from tf2ir.export.size_operands import INT32, INT64, without_leading_ones
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.tensor_type import DType

_SAME_NAME = """
    abs acos asin atan atan2 ceil cos elu equal erf erfc exp expm1 floor greater greater_equal less less_equal log log1p
    mul neg not_equal pow rsqrt sigmoid sign sin softplus sqrt sub tanh"""
_FUNCTIONS = {
    **{name: "".join(map(str.capitalize, name.split("_"))) for name in _SAME_NAME.split()},
    **{name: f"Logical{name.title()}" for name in ("and", "or", "not")},
    **{f"bit_{name}": f"Bitwise{name.title()}" for name in ("and", "or", "xor")},
    "add": "AddV2",
    "max": "Maximum",
    "min": "Minimum",
    "mod": "FloorMod",
    "round": "Rint",
}
_REDUCTIONS = {"argmax": "ArgMax", "argmin": "ArgMin"}
_HAVE_BIAS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "Conv2DBackpropInput", "MatMul")


def working_dtype(op: ops.Op, dtype: DType) -> DType:
    """One that TensorFlow's kernels have for every op, and that gives the same result when it is cast back."""
    if dtype.kind in "iu" and dtype.itemsize < 8:
        return INT64 if dtype == np.uint32 else INT32
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def cast(b: GraphDefLowering, op: ops.Cast, result: TensorType, x: Node) -> Node:
    return b.op("Cast", result, x, T=None, SrcT=x.dtype, DstT=op.dtype)


def elementwise(b: GraphDefLowering, op: ops.Elementwise, result: TensorType, *operands: Node) -> Node | None:
    function, x, is_float = op.function, operands[0], operands[-1].dtype.kind == "f"
    numbers = [y.scalar for y in operands[1:]]
    if is_float and x.shape == result.shape:
        if function == "relu" or (function == "clip" and numbers == [0, 6]):
            return b.op("Relu" if function == "relu" else "Relu6", result, x)
        if function == "leaky_relu" and numbers[0] is not None and x.dtype == np.float32:
            return b.op("LeakyRelu", result, x, alpha=float(numbers[0]))
        if function == "add" and (biased := _biased(b, x, operands[1])):
            return biased
    name = {"div": "RealDiv" if is_float else "TruncateDiv", "select": "SelectV2"}.get(
        function, _FUNCTIONS.get(function)
    )
    if name is None or (x.dtype == np.uint64 and function in ("abs", "neg", "sign", "pow")):
        return None
    dtype = None if name.startswith("Logical") else operands[-1].dtype
    shortened = without_leading_ones(b, operands, [y.constant is not None for y in operands])
    return b.op(name, result, *shortened, T=dtype)


def _biased(b: GraphDefLowering, x: Node, bias: Node) -> Node | None:
    if op_name(x) not in _HAVE_BIAS or not isinstance(x.op, TensorFlowOp) or bias.constant is None:
        return None
    is_first = str(x.op.attributes.get("data_format")).startswith("NC")
    axis = 1 if is_first else x.rank - 1
    is_grouped = op_name(x) == "Conv2D" and x.operands[0].shape[axis] != x.operands[1].shape[2]
    if (is_grouped and b.works_around("add_after_grouped_conv")) or not bias.constant.size == bias.shape[
        axis
    ] == x.shape[axis]:
        return None
    return b.op("BiasAdd", x.type, x, b.reshape(bias, [bias.shape[axis]]), data_format="NCHW" if is_first else "NHWC")


def reduce(b: GraphDefLowering, op: ops.Reduce, result: TensorType, x: Node) -> Node:
    if op.kind not in _REDUCTIONS:
        dtype = None if x.dtype == bool else x.dtype
        return b.op(op.kind.title(), result, x, b.integers(op.axes), T=dtype, keep_dims=True)
    (axis,) = op.axes
    found = TensorType(INT64, (*x.shape[:axis], *x.shape[axis + 1 :]))
    return b.reshape(b.op(_REDUCTIONS[op.kind], found, x, b.integers(axis)), result.shape)


def softmax(b: GraphDefLowering, op: ops.Softmax, result: TensorType, x: Node) -> Node | None:
    return b.op("LogSoftmax" if op.log else "Softmax", result, x) if op.axis == x.rank - 1 else None


def dot(b: GraphDefLowering, op: ops.Dot, result: TensorType, left: Node, right: Node) -> Node:
    return b.op("MatMul" if left.rank == 2 else "BatchMatMulV2", result, left, right)


def cumulate(b: GraphDefLowering, op: ops.Cumulate, result: TensorType, x: Node) -> Node | None:
    return b.op(f"Cum{op.kind}", result, x, b.integers(op.axis)) if op.kind in ("sum", "prod") else None


def fake_quantize(
    b: GraphDefLowering, op: ops.FakeQuantize, result: TensorType, x: Node, low: Node, high: Node
) -> Node | None:
    """TensorFlow's three ops round differently next to ties, and each takes its own form of range."""
    write: Callable[..., Node] = lambda name, *bounds, **more: b.op(  # noqa: E731
        f"FakeQuantWithMinMax{name}", result, x, *bounds, T=None, num_bits=op.bits, narrow_range=op.narrow_range, **more
    )
    if x.shape != result.shape or low.shape != high.shape:
        return None
    if low.type.size == 1 and not op.by_inverse:
        return write("Vars", b.reshape(low, ()), b.reshape(high, ()))
    numbers: list[Any] = [
        bound.constant.item() for bound in (low, high) if bound.constant is not None and low.type.size == 1
    ]
    if len(numbers) == 2 and numbers[0] < numbers[1]:
        return write("Args", min=numbers[0], max=numbers[1])
    if op.by_inverse and x.rank in (1, 2, 4) and low.type.size == low.shape[-1] == x.shape[-1]:
        return write("VarsPerChannel", b.reshape(low, x.shape[-1:]), b.reshape(high, x.shape[-1:]))
    return None
