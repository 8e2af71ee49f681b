"""A digest of what TensorRT 10.1 takes, from onnx-tensorrt's parser and operator table and from TensorRT's reference.

It reads a written file, and shares nothing with the exporter. Of the table and the parser, the stricter counts.
"""

import numpy as np
import onnx
from onnx import numpy_helper

FLOATS = {"float16", "float32"}
NUMBERS = FLOATS | {"int32", "int64"}
DTYPES_OF_OPS = {
    op_type: dtypes
    for op_types, dtypes in [
        ("Acos Asin Atan Ceil Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log PRelu Pow", FLOATS),
        ("Reciprocal Relu Round Sigmoid Sin Softplus Sqrt Tanh Softmax LogSoftmax Clip CumSum NonZero", FLOATS),
        ("AveragePool GlobalAveragePool MaxPool Conv ConvTranspose Gemm MatMul Resize NonMaxSuppression", FLOATS),
        ("BatchNormalization InstanceNormalization LayerNormalization GRU LSTM RNN QuantizeLinear", FLOATS),
        ("Abs Add Div Max Min Mod Mul Neg Sign Sub Sum Equal Greater GreaterOrEqual Less LessOrEqual", NUMBERS),
        ("ArgMax ArgMin ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum TopK Range Pad", NUMBERS),
        ("DepthToSpace SpaceToDepth ScatterElements ScatterND", NUMBERS),
        ("Concat Expand Flatten Gather GatherElements Identity Reshape Shape Size Slice Split", NUMBERS | {"bool"}),
        ("Squeeze Tile Transpose Unsqueeze Where If Loop", NUMBERS | {"bool"}),
        ("Cast", NUMBERS | {"bool", "uint8"}),
        ("And Not Or Xor", {"bool"}),
        ("DequantizeLinear", {"int8"}),
    ]
    for op_type in op_types.split()
}
"""Of the ops that it has, those that a converter might write, with the dtypes of their data."""
CONSTANT_INPUTS = {"CumSum": 1, "Slice": 3, "Squeeze": 1, "Unsqueeze": 1, "QuantizeLinear": 2, "DequantizeLinear": 2}
CONSTANT_INPUTS |= {op_type: 1 for op_type in DTYPES_OF_OPS if op_type.startswith("Reduce")}
RESIZE_COORDINATES = {b"half_pixel", b"pytorch_half_pixel", b"asymmetric", b"align_corners"}


def objections(model):
    """Why TensorRT would not take a model, or would take it for another."""
    found = [] if 9 <= model.opset_import[0].version <= 20 else ["the opset"]
    model = onnx.shape_inference.infer_shapes(model, data_prop=False)
    boundary = {x.name for x in (*model.graph.input, *model.graph.output)}
    return found + list(in_graph(model.graph, {}, {}, boundary))


def in_graph(graph, outer_types, outer_constants, boundary):
    constants = outer_constants | {x.name: numpy_helper.to_array(x) for x in graph.initializer}
    types = outer_types | {name: (x.dtype.name, list(x.shape)) for name, x in constants.items()}
    for x in (*graph.input, *graph.value_info, *graph.output):
        tensor = x.type.tensor_type
        shape = [size.dim_value if size.HasField("dim_value") else None for size in tensor.shape.dim]
        types[x.name] = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, shape
    for name in types.keys() - outer_types.keys():
        dtype, shape = types[name]
        if dtype not in NUMBERS | {"bool", "int8"} and not (dtype == "uint8" and name in boundary):
            yield f"{name} is {dtype}"
        if len(shape) > 8:
            yield f"{name} has more than 8 axes"
    for node in graph.node:
        yield from (f"{node.op_type} {node.name}: {objection}" for objection in in_node(node, types, constants))
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from in_graph(attribute.g, types, constants, boundary)


def in_node(node, types, constants):
    op_type, attributes = node.op_type, {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}
    given = [types[name] for name in node.input if name]
    dtype, shape = given[-1 if op_type == "Where" else 0]
    results = {types[name][0] for name in node.output if name in types}
    if dtype not in DTYPES_OF_OPS.get(op_type, ()):
        yield f"no such op on {dtype}"
    place = CONSTANT_INPUTS.get(op_type)
    if place and node.input[place:] and node.input[place] not in constants:
        yield f"input {place} is no initializer"
    if op_type.endswith("uantizeLinear"):
        zero = constants[node.input[2]] if node.input[2:] else np.uint8(0)
        if zero.dtype != np.int8 or zero.any() or not np.all(constants[node.input[1]] > 0):
            yield "not symmetric int8"
        if op_type == "QuantizeLinear" and zero.size > 1 and node.input[0] not in constants:
            yield "a scale for each channel of an activation"
    elif "int8" in results | {x for x, _ in given}:
        yield "int8 outside of QDQ"
    if op_type == "Cast" and "uint8" in results | {dtype} and not FLOATS & (results | {dtype}):
        yield "uint8 is converted only to and from floats"
    if op_type in ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "InstanceNormalization") and len(shape) > 5:
        yield "more than 3 spatial axes"
    if op_type.endswith("Pool") and set(attributes.get("dilations", [1])) != {1}:
        yield "a dilated pool"
    if op_type == "Resize" and attributes.get("mode") == b"cubic":
        yield "a cubic resize"
    if op_type == "Resize" and attributes.get("coordinate_transformation_mode") not in {None, *RESIZE_COORDINATES}:
        yield "other coordinates"
    if op_type == "ScatterND" and "reduction" in attributes:
        yield "a reduction"
    if op_type == "TopK" and constants.get(node.input[1], 0) >= 3840:
        yield "k is too large"
    if op_type in ("GRU", "LSTM", "RNN") and "activation_alpha" in attributes:
        yield "it matches the slopes to the activations by their place"
    if op_type == "NonMaxSuppression" and given[1][1][1:2] not in ([], [1], [None]):
        yield "it would mix the classes in the order of their scores"
    if op_type == "NonMaxSuppression" and shape and (shape[1] or 0) > 5000:
        yield "it would drop boxes"
    if op_type == "Loop" and not node.input[0] and len(node.output) > len(node.input) - 2:
        yield "a stacked result with no trip count"
