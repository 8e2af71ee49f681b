"""Records to bytes, in protobuf's wire format with the field numbers of onnx.proto.

The `onnx` package takes longer to import than most models take to convert, and its messages would hold a second
copy of every weight. Here a weight stays an array until it is written.
"""

from tf2ir.export.onnx_format.records import (
    ELEMENT_TYPES,
    IR_VERSIONS,
    Attribute,
    Initializer,
    ModelRecord,
    NodeRecord,
)
from tf2ir.ir import Symbolic, TensorType
from tf2ir.ir.dims import name_of
from tf2ir.ir.tensor_type import static_shape
from tf2ir.wire.protobuf import Piece, float_field, integer_field, nested_field, text_field

_INLINE_BYTES = 1024  # shape inference reads small tensors, and cannot follow them to another file
_PAGE_BYTES = 4096  # external tensors start on a page, so that a runtime can map them


def encode(model: ModelRecord, data_file: str | None = None) -> tuple[list[Piece], list[Piece]]:
    """The pieces of the model's file, and of the file named `data_file` that takes the weights if it is given."""
    graph: list[Piece] = [*(text_field(1, _node(node)) for node in model.nodes), text_field(2, "main")]
    data: list[Piece] = []
    offset = 0
    for initializer in model.initializers:
        array = initializer.array
        if data_file is None or array.nbytes <= _INLINE_BYTES:
            graph += nested_field(5, [_tensor_header(initializer), *nested_field(9, [array])])
            continue
        gap = -offset % _PAGE_BYTES
        place = {"location": data_file, "offset": str(offset + gap), "length": str(array.nbytes)}
        entries = b"".join(text_field(13, text_field(1, key) + text_field(2, value)) for key, value in place.items())
        graph.append(text_field(5, _tensor_header(initializer) + entries + integer_field(14, 1)))
        data += [bytes(gap), array]
        offset += gap + array.nbytes
    graph += [text_field(11, _value_info(*item)) for item in model.inputs.items()]
    graph += [text_field(12, _value_info(*item)) for item in model.outputs.items()]
    header = integer_field(1, IR_VERSIONS[model.opset]) + text_field(2, "tf2ir")
    return [header, *nested_field(7, graph), text_field(8, text_field(1, "") + integer_field(2, model.opset))], data


def _node(node: NodeRecord) -> bytes:
    inputs = b"".join(text_field(1, name) for name in node.inputs)
    attributes = b"".join(
        text_field(5, text_field(1, name) + _attribute(value)) for name, value in node.attributes.items()
    )
    return inputs + text_field(2, node.output) + text_field(3, node.name) + text_field(4, node.op_type) + attributes


def _attribute(value: Attribute) -> bytes:
    """The value's field, then the field that says which one that is."""
    if isinstance(value, float):
        return float_field(2, value) + integer_field(20, 1)
    if isinstance(value, str):
        return text_field(4, value) + integer_field(20, 3)
    if isinstance(value, tuple):
        return b"".join(integer_field(8, item) for item in value) + integer_field(20, 7)
    return integer_field(3, value) + integer_field(20, 2)


def _tensor_header(initializer: Initializer) -> bytes:
    dims = b"".join(integer_field(1, dim) for dim in static_shape(initializer.type.shape))
    return dims + integer_field(2, ELEMENT_TYPES[initializer.type.dtype]) + text_field(8, initializer.name)


def _value_info(name: str, tensor: TensorType) -> bytes:
    dims = (integer_field(1, dim) if isinstance(dim, int) else text_field(2, _dim_name(dim)) for dim in tensor.shape)
    shape = b"".join(text_field(1, dim) for dim in dims)
    return text_field(1, name) + text_field(
        2, text_field(1, integer_field(1, ELEMENT_TYPES[tensor.dtype]) + text_field(2, shape))
    )


def _dim_name(dim: Symbolic) -> str:
    return name_of(dim) or str(dim)
