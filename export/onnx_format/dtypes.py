"""The dtypes in which ONNX Runtime runs each op, and the wider ones that can stand in for the rest."""

import numpy as np

from tf2ir.ir.tensor_type import DTYPE_NAMES, DTYPES, DType

_KERNELS = {
    op_type: dtypes.split()
    for op_types, dtypes in {
        "Conv ConvTranspose AveragePool GlobalAveragePool LRN": "f32",
        "BatchNormalization InstanceNormalization LayerNormalization": "f32",
        "Erf Elu Softplus Gelu HardSigmoid HardSwish LeakyRelu PRelu": "f32",
        "Relu Floor Ceil Round Sqrt Reciprocal Exp Log Sin Cos Tanh Sigmoid Pow": "f32 f64",
        "Softmax LogSoftmax Gemm ReduceMean ReduceSum ReduceProd": "f32 f64",
        "Neg CumSum": "f32 f64 i32 i64",
        "Add Sub Mul Div Mod Abs Sign MatMul": "f32 f64 i32 i64 u32 u64",
        "Max Min Clip Pad": "f32 f64 i8 u8 i32 i64 u32 u64",
        "Equal Less LessOrEqual Greater GreaterOrEqual": "f32 f64 i32 i64 u32 u64 bool",
        "Where": "f32 f64 u8 i32 i64",
        "ReduceMax ReduceMin ArgMax ArgMin": "f32 f64 i8 u8 i32 i64",
        "MaxPool": "f32 f64 i8 u8",
        "DepthToSpace SpaceToDepth": "f32 f64",
        "Resize": "f32 i8 u8 i32",
    }.items()
    for op_type in op_types.split()
}
"""In every opset from 13. An op that is not listed takes every dtype that it is given."""

_HOLDERS = {
    "f16": ("f32",),
    "bool": ("u8", "f32"),
    **dict.fromkeys(("i8", "u8", "i16", "u16"), ("i32", "f32")),
    **dict.fromkeys(("i32", "u32"), ("i64", "f64")),
}
"""The dtypes that hold every value of each. The ops that do arithmetic on integers all have an integer one."""

_IGNORE_SIGN = ("Neg", "CumSum", "Where")


def working_dtype(op_type: str, dtype: DType) -> DType | None:
    """The dtype in which the op gives exactly what it would in `dtype`, if there is one."""
    name = DTYPE_NAMES[dtype]
    if op_type not in _KERNELS:
        return dtype
    if name == "u64" and op_type in _IGNORE_SIGN:
        return np.dtype(np.int64)
    return next((DTYPES[choice] for choice in (name, *_HOLDERS.get(name, ())) if choice in _KERNELS[op_type]), None)
