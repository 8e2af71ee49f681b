"""The dtypes in which each op is written, and the wider ones that can stand in for the rest."""

from functools import cache

from tf2ir.ir.tensor_type import DTYPE_NAMES, DTYPES, DType

_KERNELS = {
    op_type: dtypes.split()
    for op_types, dtypes in {
        "Conv ConvTranspose AveragePool GlobalAveragePool LSTM GRU RNN Atan Asin Acos": "f32 f64",
        "BatchNormalization InstanceNormalization LayerNormalization": "f32 f64",
        "Attention RMSNormalization": "f32",
        "Erf Relu Elu Softplus Gelu HardSigmoid HardSwish LeakyRelu PRelu": "f32 f64",
        "Floor Ceil Round Sqrt Reciprocal Exp Log Sin Cos Tanh Sigmoid Pow": "f32 f64",
        "DFT Softmax LogSoftmax Gemm ReduceMean": "f32 f64",
        "Neg CumSum TopK": "f32 f64 i32 i64",
        "Add Sub Mul Div Mod Abs Sign MatMul ReduceSum ReduceProd": "f32 f64 i32 i64 u32 u64",
        "Max Min Clip Pad": "f32 f64 i8 u8 i32 i64 u32 u64",
        "Equal Less LessOrEqual Greater GreaterOrEqual": "f32 f64 i32 i64 u32 u64 bool",
        "Where": "f32 f64 u8 i32 i64",
        "ReduceMax ReduceMin ArgMax ArgMin": "f32 f64 i8 u8 i32 i64",
        "MaxPool": "f32 f64 i8 u8",
        "DepthToSpace SpaceToDepth": "f32 f64",
        "ScatterElements": "f32 f64 i8 u8 i16 u16 i32 u32 i64 u64 bool",
        "BitwiseAnd BitwiseOr BitwiseXor": "i8 u8 i16 u16 i32 u32 i64 u64",
        "BitCast": "f16 f32 f64 i16 i32 i64",
        "DequantizeLinear": "i8 u8 i16 u16 i32",
        "Resize": "f32 f64 i8 u8 i32",
    }.items()
    for op_type in op_types.split()
}
"""An op that is not listed takes every dtype that it is given."""

_BEFORE: dict[str, tuple[int, list[str]]] = {
    op_type: (opset, dtypes.split())
    for opset, op_types, dtypes in [
        (12, "Clip", "f32"),
        (12, "Max Min MaxPool", "f32 f64"),
        (12, "ReduceMax ReduceMin", "f32 f64 i32 i64"),
        (12, "LessOrEqual GreaterOrEqual", ""),
        (14, "HardSwish", ""),
        (17, "LayerNormalization DFT", ""),
        (18, "BitwiseAnd BitwiseOr BitwiseXor", ""),
        (20, "Gelu", ""),
        (21, "DequantizeLinear", "i8 u8 i32"),
        (23, "Attention RMSNormalization", ""),
        (26, "BitCast", ""),
    ]
    for op_type in op_types.split()
}
"""The fewer dtypes that an op has below some opset."""

_WIDE_ONLY = ("ReduceSum", "ReduceProd", "CumSum", "DFT", "ScatterElements")
"""An engine may keep their running totals in the operand's dtype. Every other op of float32 runs on float16 too."""

_WIDER = {"f16": "f32", "bool": "u8", "i32": "i64", "u32": "i64", **dict.fromkeys(("i8", "u8", "i16", "u16"), "i32")}

_ONLY_PICK_ELEMENTS = ("MaxPool", "DepthToSpace", "SpaceToDepth", "Resize")
"""On integers these compute nothing, so a float that holds every value will do."""

_IGNORE_SIGN = ("Neg", "CumSum", "Where")


@cache
def working_dtype(op_type: str, dtype: DType, opset: int, missing: frozenset[tuple[str, str]]) -> DType | None:
    """The dtype in which the op gives exactly what it would in `dtype`, if there is one."""
    if op_type not in _KERNELS:
        return dtype
    name = DTYPE_NAMES[dtype]
    choices = [name] if op_type == "DequantizeLinear" else [name, _WIDER.get(name, name)]
    if op_type in _IGNORE_SIGN and name == "u64":
        choices.append("i64")
    if op_type in _ONLY_PICK_ELEMENTS and dtype.itemsize < 8:
        choices.append("f32" if dtype.itemsize < 4 else "f64")
    first, earlier = _BEFORE.get(op_type, (0, []))
    kernels = earlier if opset < first else _KERNELS[op_type]
    if "f32" in kernels and op_type not in _WIDE_ONLY:
        kernels = [*kernels, "f16"]
    return next((DTYPES[choice] for choice in choices if choice in kernels and (op_type, choice) not in missing), None)
