"""The dtypes in which ONNX Runtime runs each op, and the wider ones that can stand in for the rest."""

from tf2ir.ir.tensor_type import DTYPE_NAMES, DTYPES, DType

_KERNELS = {
    op_type: dtypes.split()
    for op_types, dtypes in {
        "Conv ConvTranspose AveragePool GlobalAveragePool": "f32",
        "BatchNormalization InstanceNormalization LayerNormalization": "f32",
        "Erf Elu Softplus Gelu HardSigmoid HardSwish LeakyRelu PRelu": "f32",
        "Relu": "f32",  # in float64 it runs, but a file in which a Clip follows it does not load
        "Floor Ceil Round Sqrt Reciprocal Exp Log Sin Cos Tanh Sigmoid Pow": "f32 f64",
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

_WIDER = {"f16": "f32", "bool": "u8", "i32": "i64", "u32": "i64", **dict.fromkeys(("i8", "u8", "i16", "u16"), "i32")}

_ONLY_PICK_CELLS = ("MaxPool", "DepthToSpace", "SpaceToDepth", "Resize")
"""On integers these compute nothing, so a float that holds every value will do."""

_IGNORE_SIGN = ("Neg", "CumSum", "Where")


def working_dtype(op_type: str, dtype: DType) -> DType | None:
    """The dtype in which the op gives exactly what it would in `dtype`, if there is one."""
    if op_type not in _KERNELS:
        return dtype
    name = DTYPE_NAMES[dtype]
    choices = [name, _WIDER.get(name, name)]
    if op_type in _IGNORE_SIGN and name == "u64":
        choices.append("i64")
    if op_type in _ONLY_PICK_CELLS and dtype.itemsize < 8:
        choices.append("f32" if dtype.itemsize < 4 else "f64")
    return next((DTYPES[choice] for choice in choices if choice in _KERNELS[op_type]), None)
