"""Activation functions."""

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import require_float, where
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Node

SELU_SCALE = 1.0507009873554805
SELU_ALPHA = 1.6732632423543772


@translates("Elu", "Relu", "Sigmoid", "Softplus", "Tanh")
def activation(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return b.elementwise(node.op.lower(), x)


@translates("Relu6")
def relu6(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return b.elementwise("clip", x, 0, 6)


@translates("LeakyRelu")
def leaky_relu(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    require_float(x)
    return b.elementwise("leaky_relu", x, node.number("alpha", 0.2))


@translates("Selu")
def selu(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    wide = b.widened(x)
    below_zero = b.mul(b.elementwise("expm1", wide), SELU_SCALE * SELU_ALPHA)
    return b.cast(where(b, "less", wide, 0, below_zero, b.mul(wide, SELU_SCALE)), x.dtype)


@translates("Softsign")
def softsign(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    require_float(x)
    return b.div(x, b.add(b.elementwise("abs", x), 1))


@translates("LogSoftmax", "Softmax")
def softmax(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return b.softmax(x, log=node.op == "LogSoftmax")
