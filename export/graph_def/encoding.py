"""A lowered graph as the bytes of a GraphDef. A weight stays an array until it is written."""

from collections.abc import Mapping, Sequence

import numpy as np

from tf2ir.export.graph_def.tensorflow_ops import (
    STRING,
    Attribute,
    Function,
    NodeNames,
    OtherType,
    ShapeAttribute,
    Single,
    TensorFlowOp,
    data_type,
    result_in_function,
)
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.pieces import Piece
from tf2ir.ir.tensor_type import Array, DType, Shape
from tf2ir.wire.protobuf import float_field, integer_field, nested_field, text_field
from tf2ir.wire.tensorflow_schema import DATA_TYPES

PRODUCER = 716
"""The GraphDef version of TensorFlow 2.5."""
_TYPE_NAMES = {"float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE"}


class Encoder:
    """Gathers the functions that the nodes refer to."""

    def __init__(self) -> None:
        self._functions: list[Piece] = []
        self._function_count = 0

    def graph_def(self, graph: Graph, names: Mapping[Node, str]) -> list[Piece]:
        def reference(node: Node) -> str:
            return f"{names[node.operands[0]]}:{node.op.index}" if isinstance(node.op, ops.Result) else names[node]

        references = {node: reference(node) for node in graph.nodes}
        nodes = [self._node(node, names, references) for node in graph.nodes if node in names]
        pieces = [piece for node in nodes for piece in nested_field(1, node)]
        library = nested_field(2, self._functions) if self._functions else []
        return [*pieces, *library, text_field(4, integer_field(1, PRODUCER))]

    def _function(self, function: Function) -> str:
        self._function_count += 1
        title, body = f"{function.role}_{self._function_count}", function.body
        references = {node: f"argument_{index}" for index, node in enumerate(function.arguments)}
        results = {f"result_{index}": node for index, node in enumerate(body.outputs.values())}
        names = dict(references)
        NodeNames([*references.values(), *results]).give(body, names)
        nodes = [node for node in body.nodes if node not in references]
        for node in nodes:
            source, port = (node.operands[0], node.op.index) if isinstance(node.op, ops.Result) else (node, 0)
            references[node] = f"{names[source]}:{result_in_function(op_name(source) or 'Const', port)}"
        signature = [text_field(1, title), *(_argument(2, references[node], node) for node in function.arguments)]
        signature += [*(_argument(3, name, node) for name, node in results.items()), integer_field(17, True)]
        pieces: list[Piece] = [text_field(1, b"".join(signature))]
        for node in nodes:
            pieces += nested_field(3, self._node(node, names, references)) if node in names else []
        pieces += [text_field(4, text_field(1, name) + text_field(2, references[x])) for name, x in results.items()]
        self._functions += nested_field(1, pieces)
        return title

    def _node(self, node: Node, names: Mapping[Node, str], references: Mapping[Node, str]) -> list[Piece]:
        op = node.op
        attributes: Mapping[str, Attribute | Array]
        if isinstance(op, TensorFlowOp):
            kind, attributes, count = op.name, op.attributes, len(node.operands) - op.controls
        elif isinstance(op, ops.Constant):
            kind, attributes, count = "Const", {"dtype": node.dtype, "value": op.value}, 0
        else:
            kind, attributes, count = "Placeholder", {"dtype": node.dtype, "shape": ShapeAttribute(node.shape)}, 0
        inputs = [*(references[x] for x in node.operands[:count]), *(f"^{names[x]}" for x in node.operands[count:])]
        pieces: list[Piece] = [text_field(1, names[node]), text_field(2, kind), *(text_field(3, x) for x in inputs)]
        for key, value in attributes.items():
            pieces += nested_field(5, [text_field(1, key), *nested_field(2, self._attribute(key, value))])
        return pieces

    def _attribute(self, key: str, value: Attribute | Array) -> list[Piece]:
        if isinstance(value, np.ndarray):
            return nested_field(8, [_tensor_header(value.dtype, value.shape), *nested_field(4, [value])])
        if key == "value":
            return [text_field(8, _tensor_header(STRING, ()) + text_field(8, str(value).encode(errors="replace")))]
        return [text_field(1, b"".join(map(self._single, value))) if isinstance(value, list) else self._single(value)]

    def _single(self, value: Single) -> bytes:
        """An AttrValue and its ListValue number these fields alike."""
        if isinstance(value, Function):
            return text_field(10, text_field(1, self._function(value)))
        if isinstance(value, ShapeAttribute):
            return text_field(7, _shape(value.sizes))
        if isinstance(value, np.dtype | OtherType):
            return integer_field(6, _code(value))
        if isinstance(value, int):
            return integer_field(5 if isinstance(value, bool) else 3, value)
        return float_field(4, value) if isinstance(value, float) else text_field(2, value)


def _argument(field: int, name: str, node: Node) -> bytes:
    return text_field(field, text_field(1, name) + integer_field(3, _code(data_type(node))))


def _code(dtype: DType | OtherType) -> int:
    return DATA_TYPES.index(_TYPE_NAMES.get(dtype.name, dtype.name.upper()))


def _tensor_header(dtype: DType | OtherType, shape: Sequence[int]) -> bytes:
    return integer_field(1, _code(dtype)) + text_field(2, _shape(tuple(shape)))


def _shape(shape: Shape) -> bytes:
    return b"".join(text_field(2, integer_field(1, size if isinstance(size, int) else -1)) for size in shape)
