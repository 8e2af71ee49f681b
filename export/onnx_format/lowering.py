"""A builder that turns each IR op into ONNX ops as it is applied."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Self, TypeAlias

import numpy as np
import numpy.typing as npt

from tf2ir.export.onnx_format.dtypes import working_dtype
from tf2ir.export.onnx_format.natives import Enclosing, Native, Regrouped, Typed
from tf2ir.export.onnx_format.records import ELEMENT_TYPES, Attribute
from tf2ir.export.onnx_format.value_facts import ValueFacts, invites_wrong_fusion
from tf2ir.export.size_formulas import SizeFormulas
from tf2ir.ir import ConversionError, Dim, Graph, Node, TensorType, ops
from tf2ir.ir.dims import at_least, name_of
from tf2ir.ir.tensor_type import Array, DType, Shape, TupleType, static_shape
from tf2ir.passes.decompose import Lowering
from tf2ir.passes.rounding import Sensitivity
from tf2ir.runtime.reference.constants import SMALL_CONSTANT_ELEMENTS, folded_value

Rule: TypeAlias = Callable[..., Node | None]
"""`rule(lowering, op, result type, *operands)` gives the node that holds the op's result, or None if ONNX lacks it."""

VIEWS = (ops.Reshape, ops.Transpose, ops.Slice)

_AXES_AS_INPUT_FROM = {"Squeeze": 13, "Unsqueeze": 13, "ReduceSum": 13}
_MAX_SHARED_ELEMENTS = 16


class OnnxLowering(Lowering):
    """Its nodes are inputs, constants and `Native` ops. A rule may apply other IR ops, which are lowered in turn.

    One for a subgraph has an `outer` one, whose nodes it may read.
    """

    target = "ONNX"

    def __init__(self, rules: Mapping[type[ops.Op], Rule], opset: int, qdq: bool, outer: Self | None = None) -> None:
        super().__init__()
        self.opset, self.qdq, self.outer = opset, qdq, outer
        self.facts: ValueFacts = outer.facts if outer else ValueFacts()
        self.exposure = Exposure.NONE
        """What can become of a small error in the node that is being written, if ONNX Runtime approximates it."""
        self.places: dict[str, list[tuple[Node, int | None]]] = {}
        """For each size name of this graph, the nodes and axes that have it. Without an axis, the node holds it."""
        self.formulas: SizeFormulas[Node] | None = None
        self.least_sizes: list[tuple[Dim, int]] = []
        """Sizes with the least value at which the written ops are right."""
        self._rules = rules
        self._shared: dict[object, Node] = {}

    def inside(self, body: Graph) -> Self:
        """A builder for the subgraph that stands for a body."""
        raise NotImplementedError

    def natively(self, node: Node) -> Node | None:
        op, operands = node.op, node.operands
        if isinstance(op, ops.Constant):
            return self._add_constant(node, op.value)
        if isinstance(op, ops.Input):
            return self._add_input(node)
        if 0 in node.shape:
            return self.full(node.type, 0)
        if isinstance(op, VIEWS) and operands[0] in self.facts.quantized_weights:
            return self._move_quantized(op, operands[0])
        if self._folds(op, node) and (value := folded_value(op, operands)) is not None:
            return self.constant(value)
        rule = self._rules.get(type(op))
        result = rule and rule(self, op, node.type, *operands)
        for index, axis, name in op.bound_axes if result else ():
            assert result is not None
            self.places.setdefault(name, [(result if index is None else result.operands[index], axis)])
        return result

    def _folds(self, op: ops.Op, node: Node) -> bool:
        if any(operand.constant is None for operand in node.operands) or isinstance(node.type, TupleType):
            return False
        if isinstance(op, ops.FakeQuantize):
            return not self.qdq
        if isinstance(op, ops.Dequantize):
            return node.type.size == 1
        return isinstance(op, VIEWS) or (
            node.type.is_static and math.prod(static_shape(node.shape)) <= SMALL_CONSTANT_ELEMENTS
        )

    def _move_quantized(self, op: ops.Op, weights: Node) -> Node:
        """Move weights before they are quantized, so that DequantizeLinear stands right before its reader."""
        quantize, arrays = self.facts.quantized_weights[weights]
        shape = static_shape(weights.shape)
        return self.apply(quantize, *(self.apply(op, self.constant(np.broadcast_to(x, shape))) for x in arrays))

    def _add_input(self, x: Node) -> Node:
        for axis, size in enumerate(() if self.outer else x.shape):
            if (name := name_of(size)) is not None:
                self.places.setdefault(name, []).append((x, axis))
        return self.kept(x)

    def _add_constant(self, node: Node, value: Array) -> Node:
        if value.size > _MAX_SHARED_ELEMENTS:
            return self.kept(node)
        return self.shared((value.dtype, value.shape, value.tobytes()), lambda: self.kept(node))

    def _add(self, op: Typed, *operands: Node) -> Node:
        return self.kept(Node(op, operands, op.type, self.origin))

    def dims(self, values: Dim | Sequence[Dim], dtype: npt.DTypeLike = np.int64) -> Node:
        make = super().dims
        if isinstance(values, list | tuple):
            return self.shared((repr(values), dtype), lambda: make(values, dtype))
        return make(values, dtype)

    def shared(self, key: object, make: Callable[[], Node]) -> Node:
        """The node that `make` gives, which is called once for each key."""
        if (node := self._shared.get(key)) is None:
            node = self._shared[key] = make()
        return node

    def is_found(self, name: str) -> bool:
        """Whether the data decides a size, and not the shapes of the model's inputs."""
        if self.outer:
            return name in self.places or self.outer.is_found(name)
        x, axis = self.places[name][0]
        return axis is None or not isinstance(x.op, ops.Input)

    def require_size(self, size: Dim, least: int) -> None:
        """Make the file fail at run time where `size` is below `least`."""
        if not any(at_least(size - least, other - bound) for other, bound in [(0, 0), *self.least_sizes]):
            stronger = [
                (other, bound) for other, bound in self.least_sizes if not at_least(other - bound, size - least)
            ]
            self.least_sizes = [*stronger, (size, least)]

    def runs(self, op_type: str, dtype: DType) -> bool:
        """Whether the opset has the op, and ONNX Runtime can run it exactly on this dtype."""
        return working_dtype(op_type, dtype, self.opset) is not None

    def native(self, op_type: str, result: TensorType, *inputs: Node | None, **attributes: Attribute) -> Node:
        """One ONNX op, between casts where it must work in a wider dtype than its data's."""
        operands = [
            self.fenced(node) if invites_wrong_fusion(op_type, inputs, place) else node
            for place, node in enumerate(inputs)
            if node is not None
        ]
        dtype = operands[-1 if op_type == "Where" else 0].dtype
        wide = working_dtype(op_type, dtype, self.opset)
        if wide is None:
            cause = f"ONNX Runtime cannot run {op_type} on {dtype} in opset {self.opset}"
            raise ConversionError(f"{cause}; cast the model's tensors to float32")
        if wide != dtype:
            operands = [self.cast(node, wide) if node.dtype == dtype else node for node in operands]
        is_widened = wide != dtype and result.dtype == dtype and op_type not in ("ArgMax", "ArgMin")
        op = Native(TensorType(wide, result.shape) if is_widened else result, op_type, attributes, _absent(inputs))
        key = (op_type, op.type, op.absent, *operands, *attributes.items())
        if (node := self._shared.get(key)) is None:
            node = self._shared[key] = self._add(op, *operands)
            self.facts.note(node, op)
        return self.cast(node, result.dtype) if is_widened else node

    def along_axes(self, op_type: str, result: TensorType, x: Node, axes: Sequence[int], **attributes: int) -> Node:
        """An op whose axes were an attribute before they became an input."""
        if self.opset >= _AXES_AS_INPUT_FROM.get(op_type, 18):
            return self.native(op_type, result, x, self.dims(axes), **attributes)
        return self.native(op_type, result, x, axes=tuple(axes), **attributes)

    def several(
        self, op_type: str, results: Sequence[TensorType], *inputs: Node | None, **attributes: Attribute
    ) -> list[Node]:
        """The results of one ONNX op, which must run on these dtypes as they are."""
        return self._picked(Native(TupleType(results), op_type, attributes, _absent(inputs)), inputs)

    def enclose(self, op_type: str, results: Sequence[TensorType], *inputs: Node | None, **bodies: Graph) -> list[Node]:
        """The results of an op with subgraphs."""
        captured: dict[Node, None] = {}
        for body in bodies.values():
            own = set(body.nodes)
            read = [*(operand for node in body.nodes for operand in node.operands), *body.outputs.values()]
            captured |= {node: None for node in read if node not in own}
        op = Enclosing(TupleType(results), op_type, {}, _absent(inputs), bodies, len(captured))
        return self._picked(op, [*inputs, *captured])

    def _picked(self, op: Native, inputs: Sequence[Node | None]) -> list[Node]:
        assert isinstance(op.type, TupleType)
        node = self._add(op, *(x for x in inputs if x is not None))
        return [self.kept(Node(ops.Result(index), (node,), x, self.origin)) for index, x in enumerate(op.type.items)]

    def fenced(self, x: Node) -> Node:
        """`x` behind a Max of one operand, which ONNX Runtime's optimizer neither drops nor fuses across."""
        if not self.runs("Max", x.dtype):
            return self.elementwise("neg", self.elementwise("neg", x))
        return self.native("Max", x.type, x)

    def widened_in_the_file(self, x: Node, dtype: DType) -> Node:
        """As `cast`, but integer weights that fit in a byte are stored in one."""
        if x.constant is None or x.constant.size <= _MAX_SHARED_ELEMENTS or x.dtype.kind not in "iu":
            return self.cast(x, dtype)
        if x.dtype.itemsize > 1 and x.constant.min() >= -128 and x.constant.max() <= 127:
            x = self.constant(x.constant.astype(np.int8))
        return x if x.dtype == dtype else self.native("Cast", TensorType(dtype, x.shape), x, to=ELEMENT_TYPES[dtype])

    def regrouped(self, x: Node, shape: Shape) -> Node:
        """As `reshape`, but it never copies a constant. Only a native op may read the result."""
        if x.constant is None or x in self.facts.quantized_weights:
            return self.reshape(x, shape)
        return self._add(Regrouped(TensorType(x.dtype, shape), x.constant))

    def full(self, result: TensorType, value: npt.ArrayLike) -> Node:
        """A tensor of one value."""
        if result.is_static and 0 in result.shape:
            return self.constant(np.empty(static_shape(result.shape), result.dtype))
        return self.native("Expand", result, self.constant(value, result.dtype), self.dims(result.shape))


def _absent(inputs: Sequence[Node | None]) -> tuple[int, ...]:
    return tuple([place for place, node in enumerate(inputs) if node is None])
