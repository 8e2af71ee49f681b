"""The builder that translators get. It works out at import whatever does not depend on the data."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Self

import numpy as np
import numpy.typing as npt

from tf2ir.frontend.building.broadcasting import Broadcaster, compact
from tf2ir.frontend.building.complex_values import ComplexValues
from tf2ir.frontend.building.computed_sizes import MAX_SIZE_ELEMENTS, ComputedSizes
from tf2ir.frontend.building.derived_sizes import DerivedSizes
from tf2ir.frontend.building.overflow import SHAPE_PER_ELEMENT, Overflow, commutes_with_wrapping, wrapped
from tf2ir.frontend.building.random_values import RandomValues
from tf2ir.frontend.building.signed_zeros import without_sign_bit
from tf2ir.frontend.building.size_arithmetic import elements_of, evaluate_sizes
from tf2ir.ir import Builder, ConversionError, Dim, Graph, Guard, Node, Symbolic, TensorType, ops
from tf2ir.ir.builder import infer_type
from tf2ir.ir.dims import MAX_EXPRESSION_LENGTH, at_least, names_in
from tf2ir.ir.errors import Option, Remedy, UnknownSizeError
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.ops.control import Control
from tf2ir.ir.ops.quantized import unquantized
from tf2ir.ir.rewriting import remove_dead_nodes
from tf2ir.ir.tensor_type import Array, DType, TupleType, static
from tf2ir.runtime.reference import evaluate
from tf2ir.runtime.reference.constants import folded_value

MAX_COMPUTED_FORMULA = 200
"""A longer formula over sizes that the data decides is computed at run time, or gets a name of its own."""

_NEVER_FOLDED = (Control, ops.BindSize, ops.NonZero, ops.NonMaxSuppression, ops.TopK, ops.Recurrent)
_OFTEN_ON_WEIGHTS = (ops.Elementwise, ops.Reshape, ops.Transpose)
_OFTEN_ON_SHAPES = (ops.Cast, ops.Concat, ops.Elementwise, ops.Gather, ops.Reduce, ops.Reshape, ops.Slice)
_USUAL_RANK = 8


class FoldingBuilder(Builder):
    """Evaluates ops on constants and on sizes as they are applied.

    It grows no small constant into a large one, and leaves a `fake_quantize` whole for the exporters.
    """

    def __init__(self) -> None:
        super().__init__()
        self.broadcaster = Broadcaster(self, self._name_common)
        self.derived = self._outermost_derived = DerivedSizes(self)
        self.computed = ComputedSizes(self)
        self.complex = ComplexValues(self)
        self.random = RandomValues(self)
        self.batched: dict[Node, tuple[Node, list[int], list[tuple[Dim, Dim]]]] = {}
        """For the result of a SpaceToBatchND: its input, and the block and the pads of each axis."""
        self._input_sizes: set[str] = set()
        self._axis_sizes: set[Dim] = set()
        self._nodes_seen = 0
        self._is_body = False
        self._true_elements: dict[Node, Node] = {}
        self._overflow = Overflow()
        self._ratios: dict[Node, Array] = {}
        self._from_sizes: set[Node] = set()
        self._guards_if_needed: dict[Node, tuple[Guard, ...]] = {}
        self._shape_tensors: set[Node] = set()
        """The `dims` nodes and the short integer constants. Equal constants among them share their op."""
        self._shape_results: dict[Hashable, Node] = {}

    def body(self) -> Self:
        inner = super().body()
        inner._is_body, inner._input_sizes, inner._overflow = True, self._input_sizes, self._overflow
        inner._outermost_derived = self._outermost_derived
        return inner

    def step_builder(self) -> Self:
        inner = self.body()
        inner.random.nodes = self.random.nodes  # A step reads outer nodes as they are.
        return inner

    def apply(self, op: ops.Op, *operands: Node) -> Node:
        """Most of a transformer's nodes compute shapes, and each layer the same ones, so those are remembered."""
        if isinstance(op, ops.Dims) and not operands and Symbolic in map(type, op.values):
            return self._shape_tensor(op, infer_type(op, (), self.guards))
        is_on_shapes = self._shape_tensors.issuperset(operands) and isinstance(op, _OFTEN_ON_SHAPES)
        if not is_on_shapes or not self.random.nodes.keys().isdisjoint(operands):
            return self._applied(op, operands)
        key = (self.guards, op, *[x.op for x in operands])
        if (known := self._shape_results.get(key)) is not None:
            return self._shape_tensor(known.op, known.type)
        if (node := self._applied(op, operands)) in self._shape_tensors and node not in operands:
            self._shape_results[key] = node
        return node

    def _shape_tensor(self, op: ops.Op, result: TensorType) -> Node:
        self._shape_tensors.add(node := self._added(op, (), result))
        if isinstance(op, ops.Dims):
            self._from_sizes.add(node)
        return node

    def _applied(self, op: ops.Op, operands: tuple[Node, ...]) -> Node:
        if isinstance(op, ops.Constant):
            return super().apply(op, *operands)
        if isinstance(op, _OFTEN_ON_WEIGHTS) and (value := self._on_weights(op, operands)) is not None:
            return self.constant(value)
        if isinstance(op, ops.Input):
            self._add_input(op.type)
            return super().apply(op, *operands)
        inner = unquantized(op)
        if isinstance(inner, (ops.Elementwise, ops.Dot)) and len({x.shape for x in operands}) > 1:
            operands = self._aligned(inner, operands)
        if self.random.nodes and not self.random.nodes.keys().isdisjoint(operands):
            return self.random.apply(op, operands)
        if isinstance(op, ops.Result) and (value := folded_value(op, operands)) is not None:
            return self.constant(value)
        if isinstance(op, ops.Concat) and len(operands) > 2 and _formula_length(operands) > MAX_EXPRESSION_LENGTH / 2:
            halves = operands[: len(operands) // 2], operands[len(operands) // 2 :]  # each gets a name for its length
            return self.concat([self.concat(half, op.axis) for half in halves], op.axis)
        if isinstance(op, _NEVER_FOLDED):
            self.broadcaster.names.update(op.binds)
            return super().apply(op, *operands)
        is_data_free = all(operand.constant is not None or operand in self._from_sizes for operand in operands)
        if is_data_free and not isinstance(op, ops.FakeQuantize | ops.Dequantize):
            result = infer_type(op, [operand.type for operand in operands], self.guards)
            if (value := folded_value(op, operands, result, always_runs=not self._is_body)) is not None:
                return self.constant(value)
            with suppress(UnknownSizeError):
                return self._apply_to_sizes(op, operands, result)
        if isinstance(op, (ops.Elementwise, ops.Cast)) and (simpler := self._simplified(op, operands)):
            return simpler
        node = super().apply(op, *operands)
        if node.kind == "and" and (simpler := without_sign_bit(self, node)):
            return simpler
        if is_data_free and (op.symbolic_dims() or not self._from_sizes.isdisjoint(operands)):
            self._from_sizes.add(node)
        if node.dtype.kind == "i" and not is_data_free and (elements := self.computed.follow(node)) is not None:
            return self.reshape(self.dims(elements, node.dtype), node.shape)
        if isinstance(op, ops.Concat) and self._is_unwieldy(length := node.shape[op.axis]):
            named = self.bind_size(self.dims(length))
            return self.reshape(node, with_item(node.shape, op.axis, named))
        return node

    def constant(self, value: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Node:
        array = np.asarray(value, dtype)
        if array.dtype.kind == "i" and array.size <= _USUAL_RANK:
            return self._shape_tensor(*_short_constant(array.dtype, array.shape, array.tobytes()))
        if array.dtype.kind != "c":
            return self._added(op := ops.Constant(array), (), op.infer((), self.guards))
        return self.complex(self.constant(array.real), self.constant(array.imag))

    def non_zero(self, x: Node) -> Node:
        if x.constant is not None:
            return self.constant(np.argwhere(x.constant), np.int64)
        if x not in self._true_elements:  # so that what one mask picks has one size
            self._true_elements[x] = super().non_zero(x)
        return self._true_elements[x]

    def finish(self, outputs: Mapping[str, Node]) -> Graph:
        """The graph of the nodes that the outputs need."""
        for name, node in outputs.items():
            if source := self.random.source(node):
                raise ConversionError(f"the output {name!r} depends on the random numbers of node {source!r}")
            if node in self.complex.known and not self._is_body:
                raise ConversionError(f"the output {name!r} is complex; return its real and imaginary parts instead")
        graph = remove_dead_nodes(super().finish(outputs))
        guards = Guards([*graph.guards, *(g for node in graph.nodes for g in self._guards_if_needed.get(node, ()))])
        for node in graph.nodes:
            if isinstance(node.op, ops.Dims):
                guards.where = f"{node.origin.name}: "
                self._overflow.guard(guards, node.op.values, node.dtype)
        graph = Graph(graph.nodes, graph.outputs, guards.all())
        return graph if self._is_body else self.derived.simplified(graph)

    def known(self, value: Node, what: str) -> Array:
        """The array of a value that must be constant. `what` names it in the error."""
        if value.constant is not None:
            return value.constant
        if value in self._from_sizes and not any(map(self.is_computed, value.op.symbolic_dims())):
            raise UnknownSizeError(f"{what} must be known, but is computed from sizes that are not")
        pin = Remedy("pin it with ", Option("constants", {value.origin.tensor: ...})) if value.origin.tensor else None
        raise ConversionError(f"{what} must be known when converting, but depends on the data", remedy=pin)

    def elements(self, value: Node, what: str) -> Array:
        """The elements of a small integer tensor, as an object array. Each is a size, or else `Computed`."""
        if value.dtype.kind not in "iu":
            raise ConversionError(f"{what} must be integers, not {value.dtype}")
        if value.constant is None and static(value.type.size, f"the length of {what}") > MAX_SIZE_ELEMENTS:
            self.known(value, what)
        elements = self.computed.elements(value)
        if value.constant is None:
            self._overflow.guard(self.guards, elements.flat, value.dtype, SHAPE_PER_ELEMENT)
        return elements

    def sizes(self, value: Node, what: str) -> Array:
        """The elements of a small integer tensor as sizes. Each computed one gets a name, and must not be negative."""
        elements = self.elements(value, what)
        return np.array([self.computed.size(element) for element in elements.flat], object).reshape(elements.shape)

    def size(self, value: Node) -> Dim:
        """One integer that is not negative, as a size."""
        size: Dim = self.sizes(value, "a size").item()
        return size

    def is_computed(self, size: Dim) -> bool:
        """Whether a size is decided by more than the sizes of the model's inputs."""
        return not names_in(size) <= self._input_sizes

    def is_never_negative(self, size: Dim) -> bool:
        """Whether a size is 0 or more. `h - 2` is once a tensor has that size, since the model would fail otherwise."""
        if at_least(size, 0):
            return True
        for node in self._nodes[self._nodes_seen :]:
            if not isinstance(node.type, TupleType):
                self._axis_sizes.update(axis for axis in node.shape if isinstance(axis, Symbolic))
        self._nodes_seen = len(self._nodes)
        return any(at_least(size, axis) for axis in self._axis_sizes)

    @contextmanager
    def guards_only_for(self, results: list[Node]) -> Iterator[None]:
        """The guards that arise inside count only if an output needs a node that was added to `results`."""
        outer, self.guards = self.guards, Guards()
        self.guards.where = outer.where
        try:
            yield
            for node in results:
                self._guards_if_needed[node] = (*self._guards_if_needed.get(node, ()), *self.guards.all())
        finally:
            self.guards = outer

    def _on_weights(self, op: ops.Op, operands: Sequence[Node]) -> Array | None:
        """Fold an op on constants quickly. Most of a frozen graph's nodes compute a batch norm's factors."""
        arrays = [operand.op.value for operand in operands if isinstance(operand.op, ops.Constant)]
        if len(arrays) < len(operands):
            return None
        result = infer_type(op, [operand.type for operand in operands], self.guards)
        keeps_size = result is operands[0].type or (len(operands) == 1 and result.is_static)
        if keeps_size and not self._is_body:
            return evaluate(op, arrays)
        return folded_value(op, operands, result, always_runs=not self._is_body)

    def _add_input(self, type_: TensorType) -> None:
        names = set[str]().union(*map(names_in, type_.shape))
        self.broadcaster.names |= names
        if not self._is_body:
            self._overflow.add_input(type_)
            self._input_sizes |= names

    def _name_common(self, first: Dim, second: Dim) -> Dim:
        """What the inputs' sizes decide is bound outside all bodies, so that no loop takes it for a changing size."""
        if self.is_computed(first) or self.is_computed(second):
            return self.derived.common(first, second)
        size = self._outermost_derived.common(first, second)
        self._input_sizes |= names_in(size)
        return size

    def _is_unwieldy(self, size: Dim) -> bool:
        return isinstance(size, Symbolic) and len(size.text) > MAX_COMPUTED_FORMULA and self.is_computed(size)

    def _aligned(self, op: ops.Elementwise | ops.Dot, operands: tuple[Node, ...]) -> tuple[Node, ...]:
        dynamic_dims = {size for x in operands for size in x.shape if isinstance(size, Symbolic)}
        if not dynamic_dims or len({x.rank for x in operands}) > 1:
            return operands
        return tuple(self.broadcaster.aligned(operands, operands[0].rank - (2 if isinstance(op, ops.Dot) else 0)))

    def _elements(self, node: Node) -> Array:
        if isinstance(node.op, ops.Dims):
            return self.computed.elements(node)
        if node in self._ratios:
            return self._ratios[node]
        if node.constant is None or node.constant.size > MAX_SIZE_ELEMENTS or node.dtype == np.float16:
            raise UnknownSizeError("the value is no tensor of sizes")
        return elements_of(node.constant)

    def _apply_to_sizes(self, op: ops.Op, operands: Sequence[Node], result: TensorType) -> Node:
        is_small = isinstance(result.size, int) and result.size <= MAX_SIZE_ELEMENTS
        if not is_small or op.symbolic_dims() or self._from_sizes.isdisjoint(operands):
            raise UnknownSizeError("the result is no tensor of sizes")
        dtypes = [operand.dtype for operand in operands]
        elements = evaluate_sizes(op, [self._elements(operand) for operand in operands], dtypes, self.guards)
        for x in operands:
            if isinstance(x.op, ops.Dims) and not commutes_with_wrapping(op, x.dtype):
                self._overflow.guard(self.guards, x.op.values, x.dtype)
        if result.dtype.kind == "f":
            if not any(isinstance(ratio.top, Symbolic) for ratio in elements.flat):
                numbers = [ratio.top / ratio.bottom for ratio in elements.flat]
                return self.constant(np.reshape(numbers, elements.shape), result.dtype)
            node = super().apply(op, *operands)
            self._ratios[node] = elements
            self._from_sizes.add(node)
            return node
        values = tuple(wrapped(element, result.dtype) for element in elements.flat)
        if not any(isinstance(element, Symbolic) for element in values):
            return self.constant(np.array(values, result.dtype).reshape(elements.shape))
        if any(map(self._is_unwieldy, values)):
            raise UnknownSizeError("the formula is too long")
        return self.apply(ops.Dims(values, result))

    def _simplified(self, op: ops.Elementwise | ops.Cast, operands: Sequence[Node]) -> Node | None:
        """Compute before a constant is broadcast, and drop what is left of a dropout that keeps everything."""
        small = [compact(operand) for operand in operands]
        function = op.function if isinstance(op, ops.Elementwise) else None
        kept = None
        if len(small) == 3 and function == "select" and (condition := small[0].splat) in (0, 1):
            kept = small[1] if condition else small[2]
        elif len(small) == 2 and function in ("mul", "div") and small[1].splat == 1:
            kept = small[0]
        elif len(small) == 2 and function == "mul" and small[0].splat == 1:
            kept = small[1]
        if kept is None and small == list(operands):
            return None
        shape = infer_type(op, [operand.type for operand in operands], self.guards).shape
        return self.broadcast(kept or self.apply(op, *small), shape)


class EagerBuilder(FoldingBuilder):
    """Evaluates every op, however large its result. Only the arrays of its nodes may go into a graph."""

    def apply(self, op: ops.Op, *operands: Node) -> Node:
        if isinstance(op, ops.Constant):
            return super().apply(op)
        infer_type(op, [operand.type for operand in operands], self.guards)
        return self.constant(evaluate(op, [self.known(operand, "an operand") for operand in operands]))


@lru_cache(4096)
def _short_constant(dtype: DType, shape: tuple[int, ...], content: bytes) -> tuple[ops.Constant, TensorType]:
    return ops.Constant(np.frombuffer(content, dtype).reshape(shape)), TensorType(dtype, shape)


def _formula_length(parts: Sequence[Node]) -> int:
    """A bound on the length of the formula for their total size on any axis, coefficients aside."""
    return sum(len(size.text) + 3 for size in {n for x in parts for n in x.shape} if isinstance(size, Symbolic))
