"""Lets ONNX Runtime choose the dtype of 8-bit weights as it loads the file.

Its kernels for int8 weights are twice as fast as those for uint8 on a processor with VNNI, and saturate on an x86
processor without. So the file holds uint8, and one `If` gives the weights as int8 where a product of constants comes
out right. ONNX Runtime computes that with the processor's own kernel, and keeps only the branch that is taken.
"""

import numpy as np
import numpy.typing as npt

from tf2ir.export.onnx_format.records import ELEMENT_TYPES, Attribute, GraphRecord, Initializer, NodeRecord
from tf2ir.export.target_ops import Names
from tf2ir.ir import TensorType
from tf2ir.ir.tensor_type import DTYPES, static

FEWEST_WEIGHTS = 1 << 14
"""A smaller model gains too little to be worth a branch."""

_FLOAT = DTYPES["f32"]


def with_signed_weights(model: GraphRecord) -> GraphRecord:
    stored = {x.name: x for x in model.initializers}
    dequantized = {node.outputs[0]: node for node in model.nodes if node.op_type == "DequantizeLinear"}
    layers = [x for x in model.nodes if x.op_type in ("Conv", "Gemm") and dequantized.keys() >= set(x.inputs[:2])]
    weights = {
        name: found.type
        for name in (layer.inputs[1] for layer in layers)
        if (found := stored.get(dequantized[name].inputs[0])) and found.type.dtype == np.uint8
    }
    if sum(static(x.size) for x in weights.values()) < FEWEST_WEIGHTS:
        return model
    writer = _Writer(model)
    unsigned = [writer.again(dequantized[name]) for name in weights]
    branches = {"else_branch": writer.branch("uint8", dict(zip(unsigned, weights.values(), strict=True)))}
    signed = [_signed(writer, dequantized[name], stored) for name in weights]
    branches["then_branch"] = writer.branch("int8", dict(zip(signed, weights.values(), strict=True)))
    choice = NodeRecord(writer.fresh("If"), "If", (_sums_exactly(writer),), tuple(weights), {}, branches)
    rest = (node for node in model.nodes if node.outputs[0] not in weights)
    return model._replace(nodes=[*writer.nodes, choice, *rest], initializers=[*model.initializers, *writer.constants])


class _Writer:
    """Writes records under names that the model does not use."""

    def __init__(self, model: GraphRecord) -> None:
        taken = (name for node in model.all_nodes() for name in (node.name, *node.inputs, *node.outputs))
        self._names = Names([*model.inputs, *taken])
        self.nodes: list[NodeRecord] = []
        self.constants: list[Initializer] = []

    def fresh(self, name: str) -> str:
        return self._names.fresh(f"weights/{name}")

    def constant(self, value: npt.ArrayLike, dtype: npt.DTypeLike) -> str:
        array = np.asarray(value, dtype)
        self.constants.append(Initializer(self.fresh("constant"), TensorType(array.dtype, array.shape), array))
        return self.constants[-1].name

    def node(self, op_type: str, *inputs: str, **attributes: Attribute) -> str:
        name = self.fresh(op_type)
        self.nodes.append(NodeRecord(name, op_type, inputs, (name,), attributes, {}))
        return name

    def again(self, node: NodeRecord, *inputs: str) -> str:
        return self.node(node.op_type, *(inputs or node.inputs), **node.attributes)

    def branch(self, name: str, weights: dict[str, TensorType]) -> GraphRecord:
        """A subgraph of the nodes that were written since the last one."""
        nodes, self.nodes = self.nodes, []
        return GraphRecord(name, {}, {key: TensorType(_FLOAT, x.shape) for key, x in weights.items()}, nodes, [])


def _signed(writer: _Writer, node: NodeRecord, stored: dict[str, Initializer]) -> str:
    """The same real numbers, from integers and zero points that are 128 less."""
    integers, scales, zero_points = node.inputs
    wide = writer.node("Cast", integers, to=ELEMENT_TYPES[DTYPES["i32"]])
    lowered = writer.node("Sub", wide, writer.constant(128, np.int32))
    signed = writer.node("Cast", lowered, to=ELEMENT_TYPES[DTYPES["i8"]])
    return writer.again(node, signed, scales, writer.constant(stored[zero_points].array.astype(int) - 128, np.int8))


def _sums_exactly(writer: _Writer) -> str:
    """Whether an integer kernel sums the largest products right.

    An engine that folds this product in floats would say nothing of its kernels, so the real number overflows.
    OpenVINO is such an engine, and it too saturates without VNNI.
    """
    depth, wanted, result_scale = 4, 100, 2.0**125
    data_scale = result_scale * wanted / (depth * 255 * 127)
    constant = writer.constant
    data = constant(np.full((2, depth), 255), np.uint8), constant(data_scale, _FLOAT), constant(0, np.uint8)
    weights = constant(np.full((depth, 2), 127), np.int8), constant(1, _FLOAT), constant(0, np.int8)
    product = writer.node("QLinearMatMul", *data, *weights, constant(result_scale, _FLOAT), constant(0, np.uint8))
    least = writer.node("ReduceMin", writer.node("Cast", product, to=ELEMENT_TYPES[DTYPES["i32"]]), keepdims=0)
    return writer.node("Equal", least, constant(wanted, np.int32))
