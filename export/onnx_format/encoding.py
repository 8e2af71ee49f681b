"""Records to bytes, in protobuf's wire format with the field numbers of onnx.proto.

The `onnx` package takes longer to import than most models take to convert, and its messages would hold a second
copy of every weight. Here a weight stays an array until it is written.
"""

from functools import lru_cache

from tf2ir.export.onnx_format.records import (
    ELEMENT_TYPES,
    IR_VERSIONS,
    Attribute,
    GraphRecord,
    Initializer,
    NodeRecord,
)
from tf2ir.ir import Dim, TensorType
from tf2ir.ir.dims import name_of
from tf2ir.ir.tensor_type import static_shape
from tf2ir.wire.protobuf import Piece, float_field, integer_field, nested_field, text_field

_INLINE_BYTES = 1024  # shape inference reads small tensors, and cannot follow them to another file
_PAGE_BYTES = 4096  # external tensors start on a page, so that a runtime can map them


def encode(graph: GraphRecord, opset: int, data_file: str | None = None) -> tuple[list[Piece], list[Piece]]:
    """The pieces of the model's file, and of the file named `data_file` that takes the weights if it is given."""
    encoder = _Encoder(data_file)
    header = integer_field(1, IR_VERSIONS[opset]) + text_field(2, "tf2ir")
    opsets = text_field(8, text_field(1, "") + integer_field(2, opset))
    return [header, *nested_field(7, encoder.graph(graph, names_sizes=True)), opsets], encoder.data


class _Encoder:
    def __init__(self, data_file: str | None) -> None:
        self.data: list[Piece] = []
        self._data_file, self._offset = data_file, 0

    def graph(self, graph: GraphRecord, names_sizes: bool = False) -> list[Piece]:
        """A runtime takes sizes of one name to be equal, which those in subgraphs need not be."""
        pieces = [*(piece for node in graph.nodes for piece in self._node(node)), text_field(2, graph.name)]
        pieces += [piece for initializer in graph.initializers for piece in self._initializer(initializer)]
        for number, tensors in ((11, graph.inputs), (12, graph.outputs)):
            pieces += [text_field(number, _value_info(name, x, names_sizes)) for name, x in tensors.items()]
        return pieces

    def _node(self, node: NodeRecord) -> list[Piece]:
        parts = [text_field(1, name) for name in node.inputs] + [text_field(2, name) for name in node.outputs]
        parts += [text_field(3, node.name), text_field(4, node.op_type)]
        parts += [_attribute(name, value) for name, value in node.attributes.items()]
        if not node.subgraphs:
            return [text_field(1, b"".join(parts))]
        pieces: list[Piece] = [b"".join(parts)]
        for name, subgraph in node.subgraphs.items():
            pieces += nested_field(5, [text_field(1, name), *nested_field(6, self.graph(subgraph)), _kind(5)])
        return nested_field(1, pieces)

    def _initializer(self, initializer: Initializer) -> list[Piece]:
        array, header = initializer.array, _tensor_header(initializer)
        if self._data_file is None or array.nbytes <= _INLINE_BYTES:
            return nested_field(5, [header, *nested_field(9, [array])])
        gap = -self._offset % _PAGE_BYTES
        place = {"location": self._data_file, "offset": str(self._offset + gap), "length": str(array.nbytes)}
        entries = b"".join(text_field(13, text_field(1, key) + text_field(2, value)) for key, value in place.items())
        self.data += [bytes(gap), array]
        self._offset += gap + array.nbytes
        return [text_field(5, header + entries + integer_field(14, 1))]


@lru_cache(maxsize=1024, typed=True)
def _attribute(name: str, value: Attribute) -> bytes:
    """A list has the field and the kind of its items, plus 5."""
    is_list = isinstance(value, tuple)
    fields, kind = [], 2
    for item in value if isinstance(value, tuple) else [value]:
        if isinstance(item, float):
            fields.append(float_field(2 + 5 * is_list, item))
            kind = 1
        elif isinstance(item, str):
            fields.append(text_field(4 + 5 * is_list, item))
            kind = 3
        else:
            fields.append(integer_field(3 + 5 * is_list, item))
    return text_field(5, text_field(1, name) + b"".join(fields) + _kind(kind + 5 * is_list))


def _kind(number: int) -> bytes:
    return integer_field(20, number)


def _tensor_header(initializer: Initializer) -> bytes:
    dims = b"".join(integer_field(1, dim) for dim in static_shape(initializer.type.shape))
    return dims + integer_field(2, ELEMENT_TYPES[initializer.type.dtype]) + text_field(8, initializer.name)


def _value_info(name: str, tensor: TensorType, names_sizes: bool) -> bytes:
    def dim_fields(dim: Dim) -> bytes:
        if isinstance(dim, int):
            return integer_field(1, dim)
        return text_field(2, name_of(dim) or str(dim)) if names_sizes else b""

    shape = text_field(2, b"".join(text_field(1, dim_fields(dim)) for dim in tensor.shape))
    return text_field(1, name) + text_field(2, text_field(1, integer_field(1, ELEMENT_TYPES[tensor.dtype]) + shape))
