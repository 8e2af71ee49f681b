"""A builder that writes ONNX ops, and what it can tell of their values before the file runs."""

import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Self

import numpy as np
import numpy.typing as npt

from tf2ir.export.onnx_format.dtypes import working_dtype
from tf2ir.export.onnx_format.ranges import SIZE, Ranges
from tf2ir.export.onnx_format.records import ELEMENT_TYPES, Attribute, Enclosing, Native, Regrouped
from tf2ir.export.size_formulas import SizeFormulas
from tf2ir.export.target_ops import MAX_SHARED_ELEMENTS, TargetLowering, op_name
from tf2ir.ir import ConversionError, Dim, Graph, Node, TensorType, ops
from tf2ir.ir.dims import at_least
from tf2ir.ir.frozen import cached_property, frozen
from tf2ir.ir.shared_weights import shared_weights
from tf2ir.ir.tensor_type import Array, DType, Shape, TupleType, static_shape
from tf2ir.passes.decompose import Target
from tf2ir.passes.precision.choice import may_skip_rounding

_AXES_AS_INPUT_FROM = {"Squeeze": 13, "Unsqueeze": 13, "ReduceSum": 13}
_STOP_A_TRANSPOSE = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Shape")

_NEVER_NEGATIVE = {"Shape", "Range", "NonZero", "NonMaxSuppression", "ArgMax", "ArgMin", "Relu"}
_SIGN_FROM = {
    **dict.fromkeys(
        ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand"), slice(1)
    ),
    **dict.fromkeys(("Slice", "Gather", "Floor", "Ceil", "Round", "CumSum", "ReduceMax", "ReduceMin"), slice(1)),
    **dict.fromkeys(("Add", "Mul", "Div", "Min", "Concat"), slice(None)),
    **dict.fromkeys(("Where", "Clip"), slice(1, None)),
    "Pad": slice(None, None, 2),
}
"""The operands that must not be negative, for the result not to be."""


@dataclass
class ValueFacts:
    """One for a whole model, its subgraphs included."""

    non_negative: set[Node] = field(default_factory=set)
    """Values without a negative element."""
    behind_transpose: dict[Node, bool] = field(default_factory=dict)
    """The values to which ONNX Runtime's optimizer might push a Transpose, and whether it is NHWC to NCHW."""
    quantized_weights: dict[Node, tuple[ops.Op, Sequence[Array]]] = field(default_factory=dict)
    unsigned: dict[Node, Node] = field(default_factory=dict)
    """For an int8 value, the uint8 one that is 128 more."""
    serial_numbers: Iterator[int] = field(default_factory=itertools.count)
    signed: dict[Node, Node] = field(default_factory=dict)
    """For a uint8 value, the int8 one that is 128 less."""
    held: dict[Node, Node] = field(default_factory=dict)
    """For an integer in a dtype that the engine lacks, the same value in a wider one."""
    masked_layers: set[Node] = field(default_factory=set)
    """The recurrent nodes whose `sequence_lens` come of a mask."""

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges()

    def note(self, node: Node, op: Native) -> Node:
        op_type, operands = op.name, node.operands
        self.ranges.note(node, op_type)
        pushed = [self.behind_transpose[x] for x in operands if x in self.behind_transpose]
        if op_type == "Transpose":
            self.behind_transpose[node] = not pushed and op.attributes["perm"] == (0, 3, 1, 2)
        elif pushed and op_type not in _STOP_A_TRANSPOSE:
            self.behind_transpose[node] = all(pushed)
        if op_type in _SIGN_FROM:
            could_wrap = op_type == "Cast" and node.dtype.itemsize < 4
            is_non_negative = not could_wrap and self.are_non_negative(*operands[_SIGN_FROM[op_type]])
        elif op_type == "Max":
            is_non_negative = any(map(self.are_non_negative, operands))
        elif op_type == "Mod":
            is_non_negative = not op.attributes and self.are_non_negative(operands[1])
        else:
            is_non_negative = op_type in _NEVER_NEGATIVE
        if is_non_negative:
            self.non_negative.add(node)
        return node

    def are_non_negative(self, *values: Node) -> bool:
        unknown = [x.constant for x in values if x not in self.non_negative and x.dtype.kind in "if"]
        return all(x is not None for x in unknown) and all(x is not None and x.min(initial=0) >= 0 for x in unknown)


@frozen(kw_only=True)
class OnnxTarget(Target):
    opset: int
    qdq: bool

    @cached_property
    def has_one_engine(self) -> bool:
        return len({workaround.engine for workaround in self.workarounds}) == 1

    @cached_property
    def missing_kernels(self) -> frozenset[tuple[str, str]]:
        """The ops and dtypes that ONNX allows and some engine lacks."""
        lacks = (item for workaround in self.workarounds for item in workaround.lacks.items())
        return frozenset((op_type, dtype) for dtype, op_types in lacks for op_type in op_types.split())


class OnnxLowering(TargetLowering):
    """One for a subgraph may read the nodes of its `outer` one."""

    target: OnnxTarget

    def __init__(self, target: OnnxTarget, outer: Self | None = None) -> None:
        super().__init__(target, outer)
        self.opset = target.opset
        self.facts: ValueFacts = outer.facts if outer else ValueFacts()
        self.formulas: SizeFormulas[Node] | None = None
        self.sequences: dict[Node, Node] = {}
        """For data that a recurrent node reads, the copy that the last such node got."""
        self.least_sizes: list[tuple[Dim, int]] = []
        """Sizes with the least value at which the written ops are right."""

    def repeat(self, node: Node, *operands: Node) -> Node:
        """Skips working out a type that is known."""
        pairs = zip(operands, node.operands, strict=True)
        if isinstance(node.op, ops.Result) or any(x.type is not y.type and x.type != y.type for x, y in pairs):
            return self.apply(node.op, *operands)
        return self.lowered_op(node.op, node.type, *operands)

    def dims(self, values: Dim | Sequence[Dim], dtype: npt.DTypeLike = np.int64) -> Node:
        make = super().dims
        if isinstance(values, list | tuple):
            return self.shared((repr(values), dtype), lambda: make(values, dtype))
        return make(values, dtype)

    @cached_property
    def weights_held_once(self) -> Container[Node]:
        """The source's large constants that stand in several of its bodies."""
        return self.outer.weights_held_once if self.outer else shared_weights(self.graph)

    def locate(self, name: str, x: Node, axis: int | None) -> None:
        super().locate(name, x, axis)
        if axis is None:
            self.facts.ranges.known[x] = SIZE

    def is_found(self, name: str) -> bool:
        """Whether the data decides a size, and not the shapes of the model's inputs."""
        if self.outer:
            return name in self.size_sources or self.outer.is_found(name)
        x, axis = self.size_sources[name][0]
        return axis is None or not isinstance(x.op, ops.Input)

    def require_size(self, size: Dim, least: int) -> None:
        """Make the file fail at run time where `size` is below `least`."""
        if not any(at_least(size - least, other - bound) for other, bound in [(0, 0), *self.least_sizes]):
            stronger = [
                (other, bound) for other, bound in self.least_sizes if not at_least(other - bound, size - least)
            ]
            self.least_sizes = [*stronger, (size, least)]

    def runs(self, op_type: str, dtype: DType) -> bool:
        return self.working_dtype(op_type, dtype) is not None

    def working_dtype(self, op_type: str, dtype: DType) -> DType | None:
        """The dtype in which the opset and the engines run the op exactly as they would in this one, if any."""
        if op_type == "DequantizeLinear" and self.opset >= 28 and self.works_around("no_qdq_in_opset_28"):
            return None
        missing = self.target.missing_kernels
        if dtype == np.float16 and op_type != "BitCast" and self.works_around("round_half_by_casts"):
            wide = working_dtype(op_type, dtype, self.opset, missing | {(op_type, "f16")})
            if wide != dtype and self.source not in self._unrounded:
                return wide
        return working_dtype(op_type, dtype, self.opset, missing)

    @cached_property
    def _unrounded(self) -> set[Node]:
        return self.outer._unrounded if self.outer else may_skip_rounding(self.graph)

    def native(self, op_type: str, result: TensorType, *inputs: Node | None, **attributes: Attribute) -> Node:
        return self.written(Native(op_type, result, attributes, _absent(inputs)), *filter(None, inputs))

    def written(self, op: Native, *operands: Node) -> Node:
        """One ONNX op, unless a rule that names it gives another form."""
        for rule in self.target.rules_for(Native, op.name):
            if found := rule.rewrite(self, op, op.type, *operands):
                return found
        return self.as_it_is(op, *operands)

    def as_it_is(self, op: Native, *operands: Node) -> Node:
        """One ONNX op, between casts where it must work in a wider dtype."""
        dtype, result = operands[-1 if op.name == "Where" else 0].dtype, op.type
        if (wide := self.working_dtype(op.name, dtype)) is None:
            raise ConversionError(f"{op.name} does not run on {dtype} in opset {self.opset}; cast the model to float32")
        if wide != dtype:
            operands = tuple(self.cast(x, wide) if x.dtype == dtype else x for x in operands)
            if result.dtype == dtype and op.name not in ("ArgMax", "ArgMin"):
                op = Native(op.name, TensorType(wide, result.shape), op.attributes, op.absent)
        key = (op.name, op.type, op.absent, *operands, *op.attributes.items())
        node = self.shared(key, lambda: self.facts.note(self.placed(op, *operands), op))
        return node if op.type is result else self.cast(node, result.dtype)

    def along_axes(self, op_type: str, result: TensorType, x: Node, axes: Sequence[int], **attributes: int) -> Node:
        """An op whose axes were an attribute before they became an input."""
        if self.opset >= _AXES_AS_INPUT_FROM.get(op_type, 18):
            return self.native(op_type, result, x, self.dims(axes), **attributes)
        return self.native(op_type, result, x, axes=tuple(axes), **attributes)

    def several(
        self, op_type: str, results: Sequence[TensorType], *inputs: Node | None, **attributes: Attribute
    ) -> list[Node]:
        """The results of one ONNX op, which must run on these dtypes as they are."""
        return self._picked(Native(op_type, TupleType(results), attributes, _absent(inputs)), inputs)

    def enclose(
        self,
        op_type: str,
        results: Sequence[TensorType],
        *inputs: Node | None,
        attributes: Mapping[str, Attribute] = MappingProxyType({}),
        **bodies: Graph,
    ) -> list[Node]:
        """The results of an op with subgraphs."""
        captured: dict[Node, None] = {}
        for body in bodies.values():
            own = set(body.nodes)
            read = [*(operand for node in body.nodes for operand in node.operands), *body.outputs.values()]
            captured |= {node: None for node in read if node not in own}
        op = Enclosing(op_type, TupleType(results), attributes, _absent(inputs), bodies, len(captured))
        return self._picked(op, [*inputs, *captured])

    def _picked(self, op: Native, inputs: Sequence[Node | None]) -> list[Node]:
        assert isinstance(op.type, TupleType)
        node = self.placed(op, *filter(None, inputs))
        return [self.kept(Node(ops.Result(index), (node,), x, self.origin)) for index, x in enumerate(op.type.items)]

    def fenced(self, x: Node) -> Node:
        """`x` behind a Max of one operand, which ONNX Runtime's optimizer neither drops nor fuses across."""
        if not self.runs("Max", x.dtype):
            return self.elementwise("neg", self.elementwise("neg", x))
        return self.native("Max", x.type, x)

    def copied(self, x: Node) -> Node:
        """`x` behind an Identity of its own, which most engines drop."""
        op = Native("Identity", x.type, {}, ())
        return self.facts.note(self.placed(op, x), op)

    def unfolded_zero(self, dtype: DType) -> Node:
        """The vector [0], in a form that every engine but OpenVINO folds."""
        zero = self.constant([0], np.float32)
        return self.cast(self.native("Elu", zero.type, zero), dtype)

    def widened_in_the_file(self, x: Node, dtype: DType) -> Node:
        """As `cast`, but integer weights that fit in a byte are stored in one."""
        if x.constant is None or x.constant.size <= MAX_SHARED_ELEMENTS or x.dtype.kind not in "iu":
            return self.cast(x, dtype)
        if x.dtype.itemsize > 1 and x.constant.min() >= -128 and x.constant.max() <= 127:
            x = self.constant(x.constant.astype(np.int8))
        return x if x.dtype == dtype else self.native("Cast", TensorType(dtype, x.shape), x, to=ELEMENT_TYPES[dtype])

    def regrouped(self, x: Node, shape: Shape) -> Node:
        """As `reshape`, but it never copies a constant. Only a native op may read the result."""
        if x.constant is None or x in self.facts.quantized_weights:
            return self.reshape(x, shape)
        return self.placed(Regrouped("", TensorType(x.dtype, shape), {}, x.constant))

    def full(self, result: TensorType, value: npt.ArrayLike) -> Node:
        """A tensor of one value."""
        if result.is_static and 0 in result.shape:
            return self.constant(np.empty(static_shape(result.shape), result.dtype))
        return self.native("Expand", result, self.constant(value, result.dtype), self.dims(result.shape))


def is_fence(x: Node) -> bool:
    return op_name(x) == "Max" and len(x.operands) == 1


def _absent(inputs: Sequence[Node | None]) -> tuple[int, ...]:
    return tuple([place for place, node in enumerate(inputs) if node is None])
