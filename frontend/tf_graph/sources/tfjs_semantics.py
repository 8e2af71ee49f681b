"""Rewrites a TensorFlow.js graph so that TensorFlow's ops compute what TensorFlow.js's executors do."""

import numpy as np

from tf2ir.frontend.tf_graph.sources.tensors import decode_tensor
from tf2ir.wire.tensorflow_schema import DATA_TYPES, Proto

_FLOAT, _INT32 = DATA_TYPES.index("FLOAT"), DATA_TYPES.index("INT32")
_WIDER = {DATA_TYPES.index("HALF"): _FLOAT, DATA_TYPES.index("INT8"): _INT32, DATA_TYPES.index("UINT8"): _INT32}
_MAY_OVERFLOW = frozenset(
    {"Abs", "Add", "AddN", "AddV2", "BiasAdd", "Cumsum", "Mul", "Neg", "Prod", "Square", "Sub", "Sum"}
)

_SAME_AS = {"BiasAdd": "AddV2", "Mod": "FloorMod", "Select": "SelectV2"}
_FUSED_OPS = ("_FusedConv2D", "FusedDepthwiseConv2dNative", "_FusedMatMul")
_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
_POOLS = ("AvgPool", "MaxPool", "AvgPool3D", "MaxPool3D")
_SLIDING_OPS = frozenset(
    {"Conv2D", "Conv2DBackpropInput", "Conv3D", "DepthwiseConv2dNative", "Dilation2D", "MaxPoolWithArgmax"}
).union(_POOLS, _FUSED_OPS[:2])
_UNREAD = {
    **dict.fromkeys(["BiasAdd", *_POOLS, *_BATCH_NORMS], ("data_format",)),
    "Conv2DBackpropInput": ("data_format", "dilations"),
    "NonMaxSuppressionV5": ("pad_to_max_output_size",),
    "OneHot": ("axis",),
}


def widen_dtypes(graph_def: Proto) -> None:
    """TensorFlow.js holds every number in 32 bits. A graph keeps its narrow dtypes if it only passes them on."""
    functions = graph_def.library.function
    nodes = [*graph_def.node, *(node for function in functions for node in function.node_def)]
    if not any(map(_computes_narrowly, nodes)):
        return
    arguments = [x for function in functions for x in (*function.signature.input_arg, *function.signature.output_arg)]
    for typed in [*arguments, *(value for node in nodes for value in node.attr.values())]:
        if typed.type in _WIDER:
            typed.type = _WIDER[typed.type]
    for value in (value for node in nodes for value in node.attr.values()):
        if value.list.type:
            value.list.type[:] = [_WIDER.get(code, code) for code in value.list.type]
        if value.tensor.dtype in _WIDER and not (value.tensor.tensor_content or value.tensor.half_val):
            value.tensor.dtype = _WIDER[value.tensor.dtype]


def _computes_narrowly(node: Proto) -> bool:
    name = "DstT" if node.op == "Cast" else "T"
    code = node.attr[name].type if name in node.attr else 0
    if node.op == "Cast" or node.op in _MAY_OVERFLOW:
        return code in _WIDER
    return _WIDER.get(code) == _FLOAT and node.op != "Identity"


def rewrite_ops(nodes: Proto, is_function: bool) -> None:
    """Change the nodes of one graph or function in place."""
    by_name = {node.name: node for node in nodes}
    for node in list(nodes):
        for name in _UNREAD.get(node.op, ()):
            node.attr.pop(name, None)
        if node.op in _SLIDING_OPS:
            _rewrite_window(node)
        if node.op in _FUSED_OPS:
            _rewrite_fused(node)
        elif node.op in _BATCH_NORMS:
            node.attr["is_training"].b = False
            if "epsilon" not in node.attr:
                node.attr["epsilon"].f = 1e-3
        elif node.op in ("Div", "RealDiv") and "T" in node.attr and "INT" in _name_of(node.attr["T"].type):
            node.op = "FloorDiv"
        elif node.op == "FakeQuantWithMinMaxVars":
            node.op = "Identity"
            node.ClearField("attr")
            node.attr["T"].type = _FLOAT
            del node.input[1:3]
        elif node.op.startswith("NonMaxSuppressionV") and node.input[3:]:
            node.attr["_soft_drops"].b = True  # the threshold holds in soft suppression too
            _suppress_at_threshold(nodes, node, by_name.get(node.input[3].partition(":")[0]), is_function)
        elif node.op in ("RFFT", "IRFFT"):
            node.attr["_ignores_length"].b = True
        node.op = _SAME_AS.get(node.op, node.op)


def _name_of(code: int) -> str:
    return DATA_TYPES[code] if 0 <= code < len(DATA_TYPES) else ""


def _is_channels_first(node: Proto) -> bool:
    return "data_format" in node.attr and bool(node.attr["data_format"].s.startswith(b"NC"))


def _rewrite_window(node: Proto) -> None:
    """Only the entries between the first and the last are read, whatever the data format."""
    for name in ("strides", "dilations", "ksize", "rates"):
        if name in node.attr and len(values := node.attr[name].list.i) > 2:
            values[:] = [1, 1, *values[1:-1]] if _is_channels_first(node) else [1, *values[1:-1], 1]


def _rewrite_fused(node: Proto) -> None:
    """The first fused op is a bias or has no effect, the second is the activation, and a bias broadcasts."""
    steps = list(node.attr["fused_ops"].list.s)
    if steps[:1] == [b"BiasAdd"]:
        node.attr["fused_ops"].list.s[0] = b"BiasAdd" if _is_channels_first(node) else b"Add"
    elif steps[:1] == [b"NoOp"] or (len(steps) == 1 and all(name.startswith("^") for name in node.input[2:])):
        del node.attr["fused_ops"].list.s[0]


def _suppress_at_threshold(nodes: Proto, node: Proto, threshold: Proto | None, is_function: bool) -> None:
    """An overlap that equals the threshold suppresses too, so the threshold becomes the float before it.

    Overlaps are float64 there, so one of 0.6 stays below the float32 that stands for 0.6.
    """
    if threshold is not None and threshold.op == "Const":
        stated = decode_tensor(threshold.attr["value"].tensor)
        if stated.dtype != np.float32 or stated.shape or float(stated) > float(str(stated)):
            return
    factor = nodes.add(name=f"{node.name}/tf2ir_to_previous_float", op="Const")
    lower = nodes.add(name=f"{node.name}/tf2ir_iou_threshold", op="Mul")
    factor.attr["dtype"].type = factor.attr["value"].tensor.dtype = lower.attr["T"].type = _FLOAT
    factor.attr["value"].tensor.float_val.append(1 - 2.0**-24)
    lower.input[:] = [node.input[3], f"{factor.name}:output:0" if is_function else factor.name]
    node.input[3] = f"{lower.name}:z:0" if is_function else lower.name
