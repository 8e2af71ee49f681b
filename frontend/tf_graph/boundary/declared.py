"""What a graph says about a tensor's dtype and shape, without anything being translated."""

from tf2ir.frontend.tf_graph.evaluation.flat_graph import FlatGraph
from tf2ir.frontend.tf_graph.sources.model import Endpoint, NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import PLACEHOLDER_OPS, VARIABLE_OPS
from tf2ir.frontend.tf_graph.sources.tensors import DeclaredShape, decode_shape, dtype_name
from tf2ir.wire.tensorflow_schema import DATA_TYPES

DTYPE_CODES = {dtype_name(code): code for code in range(len(DATA_TYPES))}
PARSING_OPS = ("ParseExample", "ParseExampleV2", "ParseSingleExample")
_LAST_PRODUCER_WITHOUT_SCALARS = 21  # until then, a Placeholder's `shape {}` meant an unknown shape

# Ops whose result does not have the dtype `T`, when no attribute says otherwise.
_RESULTS = {
    "BOOL": """
        All Any ApproximateEqual Equal Greater GreaterEqual IsFinite IsInf IsNan Less LessEqual LogicalAnd LogicalNot
        LogicalOr NotEqual RegexFullMatch StaticRegexFullMatch""",
    "INT32": "Rank Shape ShapeN Size StringLength",
    "INT64": """
        ArgMax ArgMin StringSplit StringSplitV2 StringToHashBucket StringToHashBucketFast StringToHashBucketStrong
        Where""",
    "STRING": """
        AsString DecodeBase64 DecodeCompressed EncodeBase64 EncodeJpeg EncodePng ReadFile ReduceJoin RegexReplace
        StaticRegexReplace StringFormat StringJoin StringLower StringStrip StringUpper Substr UnicodeTranscode""",
    "UINT8": "DecodeBmp DecodeGif DecodeImage DecodeJpeg DecodePng",
    "FLOAT": "CropAndResize Dequantize ResizeArea ResizeBicubic ResizeBilinear ScaleAndTranslate",
}
_RESULT_DTYPES = {op: DATA_TYPES.index(name) for name, ops in _RESULTS.items() for op in ops.split()}
# The same for the results after the first.
_LATER_RESULTS = {
    **dict.fromkeys(["DecodeWav", "Merge", "TopKV2"], "INT32"),
    **dict.fromkeys(["FusedBatchNormV2", "FusedBatchNormV3"], "FLOAT"),
}


def declared_endpoint(graph: FlatGraph, tensor: Tensor) -> Endpoint:
    """Give a tensor the dtype and shape that the graph declares for it."""
    node = graph.nodes[tensor.node]
    dtype = _own_dtype(node, tensor.port) or _dtype_from_users(graph, tensor)
    return Endpoint(tensor, dtype, _shape(node, tensor.port, graph.model.producer))


def _own_dtype(node: NodeDef, port: int) -> int:
    def stated(*names: str) -> int:
        for name in names:
            if name in node.attr:
                listed = node.attr[name].list.type
                return int(listed[port] if port < len(listed) else node.attr[name].type)
        return 0

    if node.op in PARSING_OPS:
        return ([dtype for _, dtype in parsed_results(node)][port:] or [0])[0]
    if node.op.startswith("StringSplit") and port == 1:
        return DATA_TYPES.index("STRING")
    if port and node.op in _LATER_RESULTS:
        return DATA_TYPES.index(_LATER_RESULTS[node.op])
    if node.op == "Const" and "value" in node.attr:
        return int(node.attr["value"].tensor.dtype)
    return (
        stated(
            "dtype", "DstT", "out_type", "output_type", "output_types", "component_types", "Tout", "dtypes", "OUT_TYPE"
        )
        or _RESULT_DTYPES.get(node.op)
        or stated("T", "Tparams")
    )


def parsed_results(node: NodeDef) -> list[tuple[str, int]]:
    """List the kind and the dtype of each result of an op that parses tf.Example messages."""

    def listed(name: str) -> list[int]:
        return list(node.attr[name].list.type) if name in node.attr else []

    sparse, numbers = listed("sparse_types"), DATA_TYPES.index("INT64")
    kinds = {"indices": [numbers] * len(sparse), "values": sparse, "shape": [numbers] * len(sparse)}
    kinds |= {"dense": listed("Tdense"), "ragged": listed("ragged_value_types"), "splits": listed("ragged_split_types")}
    return [(kind, dtype) for kind, dtypes in kinds.items() for dtype in dtypes]


def _dtype_from_users(graph: FlatGraph, tensor: Tensor) -> int:
    """Ops such as Mfcc and FakeQuant have one dtype and state none."""
    for user in graph.first_readers.get(tensor, ()):
        if not user.op.startswith("Select"):
            for name in ("T", "SrcT"):
                if name in user.attr and user.attr[name].type:
                    return int(user.attr[name].type)
    return DATA_TYPES.index("FLOAT")


def _shape(node: NodeDef, port: int, producer: int) -> DeclaredShape:
    if node.op == "Const" and "value" in node.attr:
        return decode_shape(node.attr["value"].tensor.tensor_shape)
    if node.op in PLACEHOLDER_OPS | VARIABLE_OPS and "shape" in node.attr:
        shape = decode_shape(node.attr["shape"].shape)
        is_legacy = shape == () and node.op == "Placeholder" and producer <= _LAST_PRODUCER_WITHOUT_SCALARS
        if shape is not None and not is_legacy:
            return shape
    for name in ("output_shapes", "shapes", "_output_shapes"):
        if name in node.attr and port < len(node.attr[name].list.shape):
            return decode_shape(node.attr[name].list.shape[port])
    return None
