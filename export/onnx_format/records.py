"""An ONNX model as plain records. They refer to the weight arrays, and copy none."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tf2ir.ir import TensorType
from tf2ir.ir.tensor_type import Array

Attribute: TypeAlias = int | float | str | tuple[int, ...] | tuple[float, ...] | tuple[str, ...]

IR_VERSIONS = {
    opset: ir_version
    for ir_version, opsets in {
        6: (11,),
        7: (12, 13, 14),
        8: (15, 16, 17, 18),
        9: (19, 20),
        10: (21, 22),
        11: (23,),
        12: (24,),
        13: (25, 26, 27),
        14: (28,),
    }.items()
    for opset in opsets
}
"""The opsets that can be written, each with the lowest version of the file format that holds it."""

ELEMENT_TYPES = {
    np.dtype(name): number
    for name, number in {
        "float32": 1,
        "uint8": 2,
        "int8": 3,
        "uint16": 4,
        "int16": 5,
        "int32": 6,
        "int64": 7,
        "bool": 9,
        "float16": 10,
        "float64": 11,
        "uint32": 12,
        "uint64": 13,
    }.items()
}
"""ONNX's number for each dtype."""


class NodeRecord(NamedTuple):
    name: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Attribute]
    subgraphs: Mapping[str, "GraphRecord"]


class Initializer(NamedTuple):
    """A tensor of `type` that holds the elements of `array` in row-major order."""

    name: str
    type: TensorType
    array: Array


class GraphRecord(NamedTuple):
    name: str
    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    nodes: Sequence[NodeRecord]
    initializers: Sequence[Initializer]

    def all_nodes(self) -> Iterator[NodeRecord]:
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs.values():
                yield from subgraph.all_nodes()
