"""Records to bytes, in protobuf's wire format with the field numbers of onnx.proto.

The `onnx` package takes longer to import than most models take to convert, and its messages would hold a second
copy of every weight. Here a weight stays an array until it is written.
"""

from collections.abc import Callable
from functools import lru_cache

from tf2ir.export.onnx_format.records import ELEMENT_TYPES, IR_VERSIONS, Attribute, GraphRecord, Initializer, NodeRecord
from tf2ir.ir import Dim, TensorType
from tf2ir.ir.dims import name_of
from tf2ir.ir.pieces import Piece
from tf2ir.ir.tensor_type import static_shape
from tf2ir.wire.protobuf import float_field, integer_field, nested_field, text_field

MODEL_IR_VERSION, MODEL_PRODUCER, MODEL_GRAPH, MODEL_OPSET, OPSET_DOMAIN, OPSET_VERSION = 1, 2, 7, 8, 1, 2
GRAPH_NODE, GRAPH_NAME, GRAPH_INITIALIZER, GRAPH_INPUT, GRAPH_OUTPUT = 1, 2, 5, 11, 12
NODE_INPUT, NODE_OUTPUT, NODE_NAME, NODE_OP_TYPE, NODE_ATTRIBUTE = 1, 2, 3, 4, 5
ATTRIBUTE_NAME, ATTRIBUTE_GRAPH, ATTRIBUTE_TYPE, GRAPH_KIND = 1, 6, 20, 5
TENSOR_DIMS, TENSOR_DATA_TYPE, TENSOR_NAME, TENSOR_RAW_DATA = 1, 2, 8, 9
TENSOR_EXTERNAL_DATA, TENSOR_LOCATION, EXTERNAL, ENTRY_KEY, ENTRY_VALUE = 13, 14, 1, 1, 2
VALUE_NAME, VALUE_TYPE, TYPE_TENSOR, TYPE_ELEMENT, TYPE_SHAPE, SHAPE_DIM, DIM_VALUE, DIM_PARAM = 1, 2, 1, 1, 2, 1, 1, 2
_ATTRIBUTE_FORMS: dict[type, tuple[Callable[..., bytes], tuple[int, int], tuple[int, int]]] = {
    float: (float_field, (2, 1), (7, 6)),
    int: (integer_field, (3, 2), (8, 7)),
    str: (text_field, (4, 3), (9, 8)),
}
"""How an item is encoded; then the field and the AttributeType of one item, and of a list."""

_INLINE_BYTES = 1024  # shape inference reads small tensors, and cannot follow them to another file
_PAGE_BYTES = 4096  # external tensors start on a page, so that a runtime can map them


def encode(graph: GraphRecord, opset: int, data_file: str | None = None) -> tuple[list[Piece], list[Piece]]:
    """The pieces of the model's file, and of the file named `data_file` that takes the weights if it is given."""
    encoder = _Encoder(data_file)
    header = integer_field(MODEL_IR_VERSION, IR_VERSIONS[opset]) + text_field(MODEL_PRODUCER, "tf2ir")
    opsets = text_field(MODEL_OPSET, text_field(OPSET_DOMAIN, "") + integer_field(OPSET_VERSION, opset))
    return [header, *nested_field(MODEL_GRAPH, encoder.graph(graph, names_sizes=True)), opsets], encoder.data


class _Encoder:
    def __init__(self, data_file: str | None) -> None:
        self.data: list[Piece] = []
        self._data_file, self._offset = data_file, 0

    def graph(self, graph: GraphRecord, names_sizes: bool = False) -> list[Piece]:
        """A runtime takes sizes of one name to be equal, which those in subgraphs need not be."""
        pieces = [*(piece for node in graph.nodes for piece in self._node(node)), text_field(GRAPH_NAME, graph.name)]
        pieces += [piece for initializer in graph.initializers for piece in self._initializer(initializer)]
        for number, tensors in ((GRAPH_INPUT, graph.inputs), (GRAPH_OUTPUT, graph.outputs)):
            pieces += [text_field(number, _value_info(name, x, names_sizes)) for name, x in tensors.items()]
        return pieces

    def _node(self, node: NodeRecord) -> list[Piece]:
        parts = [text_field(NODE_INPUT, x) for x in node.inputs] + [text_field(NODE_OUTPUT, x) for x in node.outputs]
        parts += [text_field(NODE_NAME, node.name), text_field(NODE_OP_TYPE, node.op_type)]
        parts += [_attribute(name, value) for name, value in node.attributes.items()]
        if not node.subgraphs:
            return [text_field(GRAPH_NODE, b"".join(parts))]
        pieces: list[Piece] = [b"".join(parts)]
        for name, subgraph in node.subgraphs.items():
            graph, kind = nested_field(ATTRIBUTE_GRAPH, self.graph(subgraph)), integer_field(ATTRIBUTE_TYPE, GRAPH_KIND)
            pieces += nested_field(NODE_ATTRIBUTE, [text_field(ATTRIBUTE_NAME, name), *graph, kind])
        return nested_field(GRAPH_NODE, pieces)

    def _initializer(self, initializer: Initializer) -> list[Piece]:
        array, header = initializer.array, _tensor_header(initializer)
        if self._data_file is None or array.nbytes <= _INLINE_BYTES:
            return nested_field(GRAPH_INITIALIZER, [header, *nested_field(TENSOR_RAW_DATA, [array])])
        gap = -self._offset % _PAGE_BYTES
        place = {"location": self._data_file, "offset": str(self._offset + gap), "length": str(array.nbytes)}
        for key, value in place.items():
            header += text_field(TENSOR_EXTERNAL_DATA, text_field(ENTRY_KEY, key) + text_field(ENTRY_VALUE, value))
        self.data += [bytes(gap), array]
        self._offset += gap + array.nbytes
        return [text_field(GRAPH_INITIALIZER, header + integer_field(TENSOR_LOCATION, EXTERNAL))]


@lru_cache(maxsize=1024, typed=True)
def _attribute(name: str, value: Attribute) -> bytes:
    items = value if isinstance(value, tuple) else (value,)
    write, single, listed = _ATTRIBUTE_FORMS[next((x for x in (float, str) if items and isinstance(items[0], x)), int)]
    field, kind = listed if isinstance(value, tuple) else single
    fields = b"".join(write(field, item) for item in items)
    return text_field(NODE_ATTRIBUTE, text_field(ATTRIBUTE_NAME, name) + fields + integer_field(ATTRIBUTE_TYPE, kind))


def _tensor_header(initializer: Initializer) -> bytes:
    dims = b"".join(integer_field(TENSOR_DIMS, dim) for dim in static_shape(initializer.type.shape))
    dtype = integer_field(TENSOR_DATA_TYPE, ELEMENT_TYPES[initializer.type.dtype])
    return dims + dtype + text_field(TENSOR_NAME, initializer.name)


def _value_info(name: str, tensor: TensorType, names_sizes: bool) -> bytes:
    def dim_fields(dim: Dim) -> bytes:
        if isinstance(dim, int):
            return integer_field(DIM_VALUE, dim)
        return text_field(DIM_PARAM, name_of(dim) or str(dim)) if names_sizes else b""

    shape = text_field(TYPE_SHAPE, b"".join(text_field(SHAPE_DIM, dim_fields(dim)) for dim in tensor.shape))
    typed = text_field(TYPE_TENSOR, integer_field(TYPE_ELEMENT, ELEMENT_TYPES[tensor.dtype]) + shape)
    return text_field(VALUE_NAME, name) + text_field(VALUE_TYPE, typed)
