"""TensorFlow's ops and functions as nodes of a lowered graph, and the names that they may have."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from tf2ir.export.target_ops import Names, TargetOp, op_name
from tf2ir.ir import Graph, Node
from tf2ir.ir.frozen import frozen
from tf2ir.ir.tensor_type import DType, Shape

MAX_PORT = 4096


class ShapeAttribute(NamedTuple):
    sizes: Shape


@frozen(eq=False)
class Function:
    """`arguments` are the inputs of `body`, in the order of the call."""

    role: str
    arguments: Sequence[Node]
    body: Graph


@frozen
class OtherType:
    """A DataType that the IR lacks, by its name in TensorFlow's schema."""

    name: str


STRING, VARIANT = OtherType("STRING"), OtherType("VARIANT")
Single: TypeAlias = bool | int | float | str | DType | OtherType | ShapeAttribute | Function
Attribute: TypeAlias = Single | list[Single]


@frozen(eq=False)
class TensorFlowOp(TargetOp):
    """The last `controls` operands only have to run first. `other_type` is the result's real one, if that is set."""

    controls: int = 0
    other_type: OtherType | None = None


def data_type(node: Node) -> DType | OtherType:
    return (node.op.other_type if isinstance(node.op, TensorFlowOp) else None) or node.dtype


_RESULT_NAMES = {
    "y": """
        Abs Acos Asin Atan Cast Ceil Cos Erf Erfc Exp Expm1 Floor Log Log1p LogicalNot Neg Rint Rsqrt Sigmoid Sign Sin
        Sqrt Tanh Transpose""",
    "z": """
        AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual
        LogicalAnd LogicalOr Maximum Minimum Mul NotEqual Pow RealDiv Sub TruncateDiv""",
    "activations": "Elu LeakyRelu Relu Relu6 Softplus",
    "outputs": "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
    "resized_images": "ResizeBicubic ResizeBilinear ResizeNearestNeighbor",
    "out": "Cumprod Cumsum",
    "product": "MatMul",
    "softmax": "Softmax",
    "logsoftmax": "LogSoftmax",
    "index": "Where",
    "selected_indices": "NonMaxSuppressionV3",
    "handle": "TensorListReserve",
    "output_handle": "TensorListSetItem",
    "tensor": "TensorListStack",
}
_RESULT_NAME_OF = {op: name for name, listed in _RESULT_NAMES.items() for op in listed.split()}


def result_in_function(op: str, port: int) -> str:
    """Inside a function, a node's result goes by its name in the op's definition."""
    return f"{('values', 'indices')[port]}:0" if op == "TopKV2" else f"{_RESULT_NAME_OF.get(op, 'output')}:{port}"


class NodeNames(Names):
    """Its names have only the letters that TensorFlow takes."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        super().__init__(taken, r"Conv.*|Depthwise.*|.*MatMul.*|.*Pool.*|Resize.*|While|If")

    def fresh(self, wanted: str) -> str:
        return super().fresh(re.sub(r"^(?![A-Za-z0-9.])", "x", re.sub(r"[^A-Za-z0-9_.\-/]", "_", wanted)))

    def give(self, graph: Graph, named: dict[Node, str]) -> None:
        """Name the ops and constants that have no name yet."""
        named |= self.of_nodes([x for x in graph.nodes if x not in named and (op_name(x) or x.constant is not None)])


def node_and_port(tensor: str) -> tuple[str, int]:
    node, colon, port = tensor.rpartition(":")
    is_port = colon and port.isdecimal() and len(port) < 10 and int(port) < MAX_PORT
    return (node, int(port)) if is_port else (tensor, 0)
