"""The ops of a lowered graph, beside inputs, constants and results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tf2ir.export.onnx_format.records import Attribute
from tf2ir.ir import Graph, Node, TensorType, ops
from tf2ir.ir.guards import Guards
from tf2ir.ir.tensor_type import Array


@dataclass(frozen=True, eq=False)
class Typed(ops.Op):
    type: TensorType
    axis_rule = ops.AxisRule.FIXED
    arity = None

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        return self.type


@dataclass(frozen=True, eq=False)
class Native(Typed):
    """An ONNX op. `absent` lists the places of the optional inputs that it goes without."""

    op_type: str
    attributes: Mapping[str, Attribute]
    absent: tuple[int, ...]
    mnemonic = "onnx"


@dataclass(frozen=True, eq=False)
class Enclosing(Native):
    """Loop or If. Its subgraphs read the nodes around them directly: those are its last `captured` operands."""

    subgraphs: Mapping[str, Graph]
    captured: int


@dataclass(frozen=True, eq=False)
class Regrouped(Typed):
    """A constant whose `value` is reshaped only as it is written, since reshaping a view would copy it."""

    value: Array
    mnemonic = "constant"


def op_type_of(node: Node) -> str | None:
    return node.op.op_type if isinstance(node.op, Native) else None
