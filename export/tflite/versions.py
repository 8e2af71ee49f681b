"""The lowest version of each op that holds an operator. A runtime refuses a version that is newer than its own."""

from collections.abc import Iterator

from tf2ir.export.tflite.subgraphs import Operator

_BY_DTYPE = {
    op: {dtype: int(version) for dtype, version in (pair.split("=") for pair in pairs.split())}
    for ops, pairs in {
        "AVERAGE_POOL_2D MAX_POOL_2D BATCH_MATMUL CONCATENATION LOGISTIC TANH SOFTMAX": "int8=2 int16=3",
        "MEAN MIRROR_PAD REDUCE_MAX REDUCE_MIN RELU6 RSQRT": "int8=2 int16=3",
        "ARG_MAX ARG_MIN DEPTH_TO_SPACE SPACE_TO_DEPTH LOG_SOFTMAX STRIDED_SLICE SUM": "int8=2",
        "MAXIMUM MINIMUM RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE": "int8=2 int16=4",
        "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL SQUARED_DIFFERENCE": "int8=2",
        "EXP LOG SQRT": "int8=2 int16=2",
        "ABS RELU": "int8=2 uint8=2 int16=3",
        "ADD": "int8=2 int16=3 int64=4",
        "BROADCAST_TO": "int8=3 int16=3",
        "CAST": "uint32=2 int8=3 uint16=4 float16=5 float64=5",
        "CONV_2D": "int8=3 int16=4",
        "DEPTHWISE_CONV_2D": "int8=3 int16=5",
        "DEQUANTIZE": "int8=2 int16=3 float16=3",
        "DYNAMIC_UPDATE_SLICE": "float16=3 int16=4",
        "FILL": "bool=2",
        "FLOOR_DIV": "float32=2",
        "FULLY_CONNECTED": "int8=4 int16=7",
        "GATHER": "int8=2 bool=3 int16=4",
        "GELU": "int8=2 uint8=2",
        "LEAKY_RELU QUANTIZE": "int16=2",
        "MUL": "int8=2 int16=4 int64=5",
        "PAD PADV2": "int8=2 int16=3 bool=5",
        "REVERSE_V2": "bool=2 int8=3",
        "SELECT_V2": "uint32=2",
        "SUB": "int8=2 int64=4 int16=5",
        "TRANSPOSE": "int8=2 bool=3 int16=5",
        "TRANSPOSE_CONV": "int8=2 int16=2",
    }.items()
    for op in ops.split()
}
_BY_DTYPE["STRIDED_SLICE"]["bool"] = 3

_FOR_FIVE_AXES = {"SLICE": 5, "STRIDED_SLICE": 4, "PAD": 4, "PADV2": 4, "TRANSPOSE": 4}
_FOR_BROADCASTING_FIVE_AXES = {"SUB": 3, "DIV": 2, "MAXIMUM": 3, "MINIMUM": 3}
_FOR_DYNAMIC_RANGE = {"CONV_2D": (2, 5), "DEPTHWISE_CONV_2D": (4, 6), "FULLY_CONNECTED": (3, 12)}
"""With one scale for the weights, and with one for each channel."""


def version_of(op: Operator) -> int:
    by_dtype = _BY_DTYPE.get(op.name, {})
    typed = op.outputs[:1] if op.name in ("QUANTIZE", "FILL", "TRANSPOSE_CONV") else op.inputs[:1]
    typed = [*op.inputs, *op.outputs] if op.name == "CAST" else typed
    return max([1, *(by_dtype.get(x.dtype, 1) for x in typed if x), *_for_features(op)])


def _for_features(op: Operator) -> Iterator[int]:
    inputs, options, result = [x for x in op.inputs if x], op.options, op.outputs[0]
    first, second = inputs[0], inputs[min(1, len(inputs) - 1)]
    if max(len(x.shape) for x in inputs) > 4:
        yield _FOR_FIVE_AXES.get(op.name, 1)
        yield _FOR_BROADCASTING_FIVE_AXES.get(op.name, 1) if first.shape != second.shape else 1
    if op.name in _FOR_DYNAMIC_RANGE and first.dtype == "float32" and second.qparams:
        yield _FOR_DYNAMIC_RANGE[op.name][second.qparams.scales.size > 1]
    match op.name:
        case "BROADCAST_TO":
            yield 2
        case "CONV_2D" if first.shape[-1] != second.shape[-1]:
            yield 6
        case "DEPTHWISE_CONV_2D" if (options["dilation_h"], options["dilation_w"]) != (1, 1):
            yield 2
        case "FULLY_CONNECTED":
            yield 9 if options["asymmetric"] else 5 if options["keep_num_dims"] else 1
        case "TRANSPOSE_CONV":
            yield 4 if "activation" in options else 3 if len(inputs) == 4 else 2 if second.dtype == "int8" else 1
        case "TRANSPOSE" if len(first.shape) > 5:
            yield 6
        case "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR":
            is_new = options["half_pixel_centers"] or (options["align_corners"] and op.name != "RESIZE_BILINEAR")
            yield 3 if is_new else 1
        case "DEQUANTIZE" if first.qparams and first.qparams.scales.size > 1:
            yield 5
        case "MUL" if first.qparams and second.qparams and result.qparams:
            yield 3 if first.qparams.scale * second.qparams.scale >= result.qparams.scale else 1
