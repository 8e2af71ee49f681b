"""A builder that turns each IR op into TFLite's builtin ops as it is applied."""

from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np

from tf2ir.export.size_operands import INT32, SizeOperands
from tf2ir.export.target_ops import TargetOp, op_name
from tf2ir.ir import ConversionError, Dim, Node, Origin, TensorType, TupleType, ops, symbol
from tf2ir.ir.errors import Remedy
from tf2ir.ir.frozen import cached_property, frozen
from tf2ir.ir.reachability import closure
from tf2ir.ir.tensor_type import DTYPES, Array
from tf2ir.passes.decompose import Target
from tf2ir.passes.quantization import QuantParams

BOOL, HALF, FLOAT, DOUBLE = (DTYPES[name] for name in ("bool", "f16", "f32", "f64"))
QUANTIZED = (DTYPES["i8"], DTYPES["u8"], DTYPES["i16"])


@frozen(eq=False)
class LiteOp(TargetOp):
    """A builtin op, whose `attributes` are its options. The operands are its inputs, but for the `absent` ones."""

    absent: tuple[int, ...] = ()
    is_complex: bool = False
    """The result is complex64, which the IR lacks."""
    is_variable: bool = False


@frozen(eq=False)
class Refusal(TargetOp):
    """Stands for what TFLite cannot compute. A later rule may do without it, so it raises only if it stays."""

    error: ConversionError


class LiteLowering(SizeOperands):
    """The IR has quantization parameters on its ops, and TFLite on its tensors. This builder labels the tensors."""

    def __init__(self, target: Target, outer: Self | None = None) -> None:
        super().__init__(target, outer)
        self.checks: list[Node] = []
        self.qparams: dict[Node, QuantParams] = {}
        self.in_float32: dict[Node, Node] = {}
        """For a float16 or float64 value, the float32 one that may stand for it."""
        self.unrounded: set[Node] = set()
        """The float16 values whose float32 one has more digits."""
        self.summed: set[Node] = set()
        """The float64 values whose float32 one may have lost digits to cancellation."""
        self._unlabelled: dict[Node, list[Node]] = {}

    @cached_property
    def after_half_layers(self) -> Collection[Node]:
        """The float16 layers of the source graph, and all that is computed from them."""
        return closure(filter(is_half_layer, self.graph.nodes), self.graph.users.__getitem__)

    def op(self, name: str, result: TensorType, *inputs: Node | None, **options: Any) -> Node:
        absent = tuple(index for index, x in enumerate(inputs) if x is None)
        return self.placed(LiteOp(name, result, options, absent), *filter(None, inputs))

    def several(self, name: str, types: Sequence[TensorType], *inputs: Node, **options: Any) -> list[Node]:
        return self.results(self.op(name, TupleType(types), *inputs, **options))

    def refused(self, result: TensorType, what: str, remedy: Remedy | None = None) -> Node:
        error = ConversionError(f"{self.source.label} cannot be written: TFLite has no {what}", remedy=remedy)
        return self.placed(Refusal("", result, {}, error))

    def moving(self, name: str, result: TensorType, *inputs: Node, **options: Any) -> Node:
        """An op that only picks elements. LiteRT wants the same quantization parameters on all its data."""
        if result.dtype not in QUANTIZED:
            return self.op(name, result, *inputs, **options)
        data = [x for x in inputs if x.dtype == result.dtype]
        if known := next(filter(None, map(self.qparams.get, data)), None):
            labelled = [self.labelled(x, known) if x in data else x for x in inputs]
            return self.labelled(self.op(name, result, *labelled, **options), known)
        own = [self.own_constant(x.constant) if x in data and x.constant is not None else x for x in inputs]
        y = self.op(name, result, *own, **options)
        self._join([*(x for x in own if x.dtype == result.dtype), y])
        return y

    def _join(self, nodes: Sequence[Node]) -> None:
        """Let tensors without quantization parameters wait for the same ones."""
        group = self._unlabelled.setdefault(nodes[0], [nodes[0]])
        for node in nodes:
            if (other := self._unlabelled.get(node, [node])) is not group:
                group += other
                self._unlabelled.update(dict.fromkeys(other, group))

    def labelled(self, x: Node, qparams: QuantParams) -> Node:
        """The same integers, in a tensor with these quantization parameters."""
        if x.constant is not None:
            x = self.own_constant(x.constant)
        elif known := self.qparams.get(x):
            if known.matches(qparams):
                return x
            x = self.op("RESHAPE", x.type, x, self.new_shape(x.shape))
        self.qparams.update(dict.fromkeys(self._unlabelled.get(x, [x]), qparams))
        return x

    def own_constant(self, value: Array) -> Node:
        """A constant that no other op reads."""
        return self.kept(Node(ops.Constant(value), (), TensorType(value.dtype, value.shape), self.origin))

    def copied(self, x: Node, result: TensorType | None = None) -> Node:
        """A tensor of its own, whose type may name the same sizes otherwise."""
        return self.moving("RESHAPE", result or x.type, x, self.new_shape(x.shape))

    def copied_in_each_call(self, x: Node) -> Node:
        """LiteRT computes most ops on constants or sizes only once, and lets a RESHAPE share its input's memory."""
        return self.moving("SELECT_V2", x.type, self.constant(True), x, x)

    def size_of(self, count: Node) -> Dim:
        """A new dynamic dimension, for a count that is known not to be negative."""
        self.locate(name := self.fresh_size(), self.reshape(count, ()), None)
        return symbol(name)

    def length(self, x: Node, axis: int) -> Node:
        shape = self.shared(
            ("shape", x), lambda: self.op("SHAPE", TensorType(INT32, (x.rank,)), x, output_type="int32")
        )
        cut = (self.integers([number]) for number in (axis, axis + 1, 1))
        return self.op("STRIDED_SLICE", TensorType(INT32, ()), shape, *cut, shrink_axis_mask=1)

    def floor_div(self, left: Node, right: Node) -> Node:
        quotient = self.op("FLOOR_DIV", TensorType(INT32, ()), self.cast(left, INT32), self.cast(right, INT32))
        return self.cast(quotient, left.dtype)

    def stacked(self, result: TensorType, rows: Sequence[Node]) -> Node:
        return self.op("PACK", result, *rows, values_count=len(rows))

    def check(self, holds: Node, need: str) -> None:
        """TFLite has no assertion, but runs every op. So a table of one element is read at 1 if the condition fails."""
        index = self.reshape(self.cast(self.elementwise("not", holds), INT32), [1])
        origin, self.origin = self.origin, Origin((f"the model needs {need}",))
        self.checks.append(self.op("GATHER", index.type, self.constant([0], INT32), index))
        self.origin = origin


def is_half_layer(node: Node) -> bool:
    return isinstance(node.op, ops.Conv | ops.Dot | ops.Recurrent) and node.operands[0].dtype == HALF


def is_weight(x: Node) -> bool:
    """Whether a node is a constant, or the floats of one that is stored in fewer bits."""
    return (x.operands[0] if op_name(x) == "DEQUANTIZE" else x).constant is not None


def are_float32(*scales: float | Array) -> bool:
    """Whether a file can hold these scales exactly."""
    return all(np.array_equal(np.float32(scale), np.float64(scale)) for scale in scales)
