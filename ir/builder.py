"""The builder makes nodes. It infers each type as it goes, so that no shape goes stale."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count
from typing import Self, TypeVar

import numpy as np
import numpy.typing as npt

from tf2ir.ir import ops
from tf2ir.ir.dims import Dim, Symbolic, name_of, names_in, symbol
from tf2ir.ir.errors import InvalidGraphError
from tf2ir.ir.graph import Graph, Node, Origin, kind_of
from tf2ir.ir.guards import Guard, Guards
from tf2ir.ir.ops.base import BoundAxis, require, with_item
from tf2ir.ir.tensor_type import TensorType, TupleType
from tf2ir.ir.window import Window, data_layout, spatial_letters

Operand = Node | float
"""A node, or a Python number that takes the dtype of the nodes beside it."""


class Builder:
    """Builds a graph node by node. `apply` takes any op; the other methods are shorthands that skip no-ops.

    Each new node gets `origin`, and the conditions on sizes that cannot be proved gather in `guards`.
    """

    def __init__(self, guards: Iterable[Guard] = ()) -> None:
        self.guards = Guards(guards)
        self._nodes: list[Node] = []
        self._fresh: set[Node] = set()
        self._origin = Origin()
        self._size_names: set[str] = set()
        self._rebuilt_from: list[Graph] = []

    @property
    def origin(self) -> Origin:
        return self._origin

    @origin.setter
    def origin(self, origin: Origin) -> None:
        self._origin = origin
        self.guards.where = f"{origin.nodes[0]}: " if origin.nodes else ""
        self._fresh = set()

    def apply(self, op: ops.Op, *operands: Node) -> Node:
        if picked := picked_from_pack(op, operands):
            return picked
        return self._added(op, operands, infer_type(op, [operand.type for operand in operands], self.guards))

    def _added(self, op: ops.Op, operands: tuple[Node, ...], result: TensorType) -> Node:
        node = Node(op, operands, result, self._origin)
        self._nodes.append(node)
        self._fresh.add(node)
        return node

    def adopt(self, node: Node) -> Node:
        """Add a node of another graph as it is. Its operands must have been adopted."""
        self._nodes.append(node)
        return node

    def repeat(self, node: Node, *operands: Node) -> Node:
        """Apply a node's op to other operands. The builder must have the guards of that node's graph."""
        for new, old in zip(operands, node.operands, strict=True):
            if new.type is not old.type and new.type != old.type:
                self.origin = node.origin
                return self.apply(node.op, *operands)
        return picked_from_pack(node.op, operands) or self.adopt(node.with_operands(*operands))

    def mark(self, node: Node, tensor: str | None, order: tuple[int, ...] | None = None) -> None:
        """Record the source tensor that a node holds, if the node was made since `origin` was last set.

        This is the one change that a node can undergo. Only the caller of a rule knows which of the new nodes is its
        result, and a copy would leave that node's users stale. Nothing but the origin changes, and only once.
        """
        if node in self._fresh and tensor is not None and node.origin.tensor is None:
            is_identity = order is None or order == tuple(range(len(order)))
            object.__setattr__(node, "origin", Origin(node.origin.nodes, tensor, None if is_identity else order))

    def finish(self, outputs: Mapping[str, Node]) -> Graph:
        """The graph of every node so far. Its inputs are in the order in which they were made."""
        return Graph(tuple(self._nodes), outputs, self.guards.all())

    def input(self, name: str, dtype: npt.DTypeLike, shape: Sequence[Dim | str]) -> Node:
        """An input. A string in `shape` names a size that is known only at run time."""
        dims = tuple(symbol(dim) if isinstance(dim, str) else dim for dim in shape)
        self._size_names.update(*map(names_in, dims))
        return self.apply(ops.Input(name, TensorType(np.dtype(dtype), dims)))

    def constant(self, value: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Node:
        """A constant. An array is not copied, so it must not be changed afterwards."""
        return self.apply(ops.Constant(np.asarray(value, dtype)))

    def dims(self, values: Dim | Sequence[Dim], dtype: npt.DTypeLike = np.int64) -> Node:
        """Sizes as a scalar or a vector."""
        elements = np.array(values, object)
        if not any(isinstance(element, Symbolic) for element in elements.flat):
            return self.constant(elements.astype(dtype))
        return self.apply(ops.Dims(tuple(elements.flat), TensorType(np.dtype(dtype), elements.shape)))

    def elementwise(self, function: str, *operands: Operand) -> Node:
        """One of the elementwise functions. Operands broadcast as in NumPy."""
        values = operands[1:] if function == "select" else operands
        if not (typed := [operand for operand in values if isinstance(operand, Node)]):
            raise InvalidGraphError(f"{function} needs a node among its values, to give them a dtype")
        rank = max([operand.rank for operand in operands if isinstance(operand, Node)])
        nodes = [
            self.with_rank(x, rank) if isinstance(x, Node) else self.constant(np.full((1,) * rank, x, typed[0].dtype))
            for x in operands
        ]
        return self.apply(ops.Elementwise(function), *nodes)

    def add(self, a: Operand, b: Operand) -> Node:
        return self.elementwise("add", a, b)

    def sub(self, a: Operand, b: Operand) -> Node:
        return self.elementwise("sub", a, b)

    def mul(self, a: Operand, b: Operand) -> Node:
        return self.elementwise("mul", a, b)

    def div(self, a: Operand, b: Operand) -> Node:
        return self.elementwise("div", a, b)

    def cast(self, x: Node, dtype: npt.DTypeLike) -> Node:
        return x if x.dtype == np.dtype(dtype) else self.apply(ops.Cast(np.dtype(dtype)), x)

    def widened(self, x: Node) -> Node:
        """Cast half precision to float32, so that an op that is decomposed rounds only once."""
        return self.cast(x, np.float32) if x.dtype == np.float16 else x

    def positions(self, length: Dim, axis: int = 0, rank: int = 1, dtype: npt.DTypeLike = np.int64) -> Node:
        """0, 1, ..., length - 1 along one axis of a tensor whose other sizes are 1."""
        ones: tuple[Dim, ...] = (1,) * rank
        return self.reshape(self.apply(ops.Iota(length, np.dtype(dtype))), with_item(ones, axis_in(rank, axis), length))

    def reshape(self, x: Node, shape: Sequence[Dim]) -> Node:
        return x if x.shape == tuple(shape) else self.apply(ops.Reshape(tuple(shape)), x)

    def with_rank(self, x: Node, rank: int) -> Node:
        """`x` with axes of size 1 in front, up to `rank`."""
        return x if x.rank == rank else self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def transpose(self, x: Node, order: Sequence[int]) -> Node:
        return x if list(order) == list(range(x.rank)) else self.apply(ops.Transpose(tuple(order)), x)

    def broadcast(self, x: Node, shape: Sequence[Dim]) -> Node:
        x = self.with_rank(x, len(shape))
        return x if x.shape == tuple(shape) else self.apply(ops.Broadcast(tuple(shape)), x)

    def filled(self, value: float, dtype: npt.DTypeLike, shape: Sequence[Dim]) -> Node:
        return self.broadcast(self.constant(value, dtype), shape)

    def slice(self, x: Node, starts: Sequence[Dim], sizes: Sequence[Dim], steps: Sequence[int] | None = None) -> Node:
        op = ops.Slice(tuple(starts), tuple(sizes), (1,) * x.rank if steps is None else tuple(steps))
        return x if op == ops.Slice((0,) * x.rank, x.shape, (1,) * x.rank) else self.apply(op, x)

    def slice_axis(self, x: Node, axis: int, start: Dim, size: Dim, step: int = 1) -> Node:
        axis = axis_in(x.rank, axis)
        zeros: tuple[Dim, ...] = (0,) * x.rank
        steps = with_item((1,) * x.rank, axis, step)
        return self.slice(x, with_item(zeros, axis, start), with_item(x.shape, axis, size), steps)

    def reverse(self, x: Node, axes: Iterable[int]) -> Node:
        flipped = {axis_in(x.rank, axis) for axis in axes}
        steps = [-1 if axis in flipped and x.shape[axis] not in (0, 1) else 1 for axis in range(x.rank)]
        return self.slice(x, [n - 1 if step < 0 else 0 for n, step in zip(x.shape, steps, strict=True)], x.shape, steps)

    def pad(self, x: Node, pads: Sequence[Sequence[Dim]], mode: str = "constant", value: float = 0) -> Node:
        pairs = tuple((low, high) for low, high in pads)
        return x if pairs == ((0, 0),) * x.rank else self.apply(ops.Pad(pairs, mode, value), x)

    def pad_axis(self, x: Node, axis: int, pads: tuple[Dim, Dim], value: float = 0) -> Node:
        nothing: Sequence[tuple[Dim, Dim]] = [(0, 0)] * x.rank
        return self.pad(x, with_item(nothing, axis, pads), value=value)

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        require(bool(parts), "concat needs at least one operand")
        axis = axis_in(parts[0].rank, axis)
        return parts[0] if len(parts) == 1 else self.apply(ops.Concat(axis), *parts)

    def gather(self, x: Node, indices: Node, axis: int) -> Node:
        """As `numpy.take`: the axes of `indices` take the place of `axis`."""
        axis = axis_in(x.rank, axis)
        picked = self.apply(ops.Gather(axis), x, self.reshape(indices, [indices.type.size]))
        return self.reshape(picked, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))

    def reduce(self, kind: str, x: Node, axes: Iterable[int], keep_dims: bool = True) -> Node:
        reduced = tuple(sorted({axis_in(x.rank, axis) for axis in axes}))
        result = self.apply(ops.Reduce(kind, reduced), x) if reduced else x
        return result if keep_dims else self.reshape(result, [n for i, n in enumerate(x.shape) if i not in reduced])

    def softmax(self, x: Node, axis: int = -1, log: bool = False) -> Node:
        return self.apply(ops.Softmax(axis_in(x.rank, axis), log), x)

    def dot(self, a: Node, b: Node) -> Node:
        """As `numpy.matmul`, for operands of rank 2 or more."""
        require(min(a.rank, b.rank) >= 2, f"dot takes operands of rank 2 or more, not {a.type} and {b.type}")
        rank = max(a.rank, b.rank)
        return self.apply(ops.Dot(), self.with_rank(a, rank), b if b.rank == 2 else self.with_rank(b, rank))

    def conv(
        self,
        data: Node,
        kernel: Node,
        window: Window | None = None,
        layout: str | None = None,
        kernel_layout: str | None = None,
        groups: int = 1,
    ) -> Node:
        """A conv whose result has the data's layout. The defaults are TensorFlow's: NHWC, HWIO and no padding."""
        count = data.rank - 2
        layout = layout or data_layout(count, channels_first=False)
        kernel_layout = kernel_layout or f"{spatial_letters(count)}IO"
        return self.apply(ops.Conv(window or Window.of(count), layout, kernel_layout, layout, groups), data, kernel)

    def results(self, node: Node) -> list[Node]:
        """Each result of a node that has several, or else the node."""
        if not isinstance(node.type, TupleType):
            return [node]
        return [self.apply(ops.Result(index), node) for index in range(len(node.type.items))]

    def pack(self, values: Sequence[Node]) -> Node:
        """Bundle values, for a rule that replaces a node with several results. The bundle stays out of the graph."""
        return Node(_Pack(), tuple(values), TupleType(x.type for x in values), self._origin)

    def fresh_size(self, wanted: str = "") -> str:
        """Make a new name for a size that a node binds. It is the wanted one, if that is free."""
        while self._rebuilt_from:  # The names are gathered late, since most passes make none.
            graph = self._rebuilt_from.pop()
            self._size_names.update(graph.dynamic_dims, graph.binders)
            self._rebuilt_from += (body for node in graph.nodes for body in node.op.bodies)
        numbered = (f"dyn{number}" for number in count(len(self._size_names)))
        name = next(name for name in chain([wanted], numbered) if name and name not in self._size_names)
        self._size_names.add(name)
        return name

    def bind_size(self, x: Node) -> Dim:
        """Bind the value of an integer scalar to a new size name."""
        self.apply(ops.BindSize(name := self.fresh_size()), x)
        return symbol(name)

    def non_zero(self, x: Node) -> Node:
        return self.apply(ops.NonZero(self.fresh_size()), x)

    def body(self) -> Self:
        """A builder for the body of a loop or a branch."""
        return self.enclosing(type(self)())

    def step_builder(self) -> "Builder":
        """The builder that `ir.scan` hands to its step. The body is lowered later, with the scan, so not by this."""
        return self.enclosing(Builder())

    def enclosing(self, inner: "AnyBuilder") -> "AnyBuilder":
        """Let another builder build a body of this graph: it shares the size names and the origin."""
        inner._size_names, inner._rebuilt_from = self._size_names, self._rebuilt_from
        inner.origin = Origin(self._origin.nodes)
        return inner

    def scan(
        self, body: Graph, length: Dim, carried: Sequence[Node], scanned: Sequence[Node], invariant: Sequence[Node] = ()
    ) -> list[Node]:
        """Add a `scan`. It returns the last carried values, then the stacked ones."""
        changing = self._changing_axes(body, carried)
        inputs = list(body.inputs.values())
        inner = body.binders.keys() | {name_of(inputs[index].shape[axis]) for index, axis, _ in changing}
        stacked = [
            (index, axis, self.fresh_size())
            for index, item in list(enumerate(body.outputs.values()))[len(carried) :]
            for axis, dim in enumerate(item.shape, 1)
            if names_in(dim) & inner
        ]
        op = ops.Scan(body, length, len(carried), len(scanned), (*changing, *stacked))
        return self.results(self.apply(op, *carried, *scanned, *invariant))

    def loop(self, body: Graph, carried: Sequence[Node], invariant: Sequence[Node] = ()) -> list[Node]:
        """Add a `while`. The first carried value says whether to go on."""
        return self.results(self.apply(ops.While(body, self._changing_axes(body, carried)), *carried, *invariant))

    def branch(self, condition: Node, then_body: Graph, else_body: Graph, operands: Sequence[Node]) -> list[Node]:
        """Add an `if`, and return the results of whichever body runs."""
        sizes = tuple(
            (index, axis, self.fresh_size())
            for index, (x, y) in enumerate(zip(then_body.outputs.values(), else_body.outputs.values(), strict=False))
            for axis, (a, b) in enumerate(zip(x.shape, y.shape, strict=False))
            if a != b or names_in(a) & then_body.binders.keys()
        )
        return self.results(self.apply(ops.If(then_body, else_body, sizes), condition, *operands))

    def _changing_axes(self, body: Graph, carried: Sequence[Node]) -> tuple[BoundAxis, ...]:
        """The axes of carried values for which the body has a name of its own."""
        return tuple(
            (index, axis, self.fresh_size())
            for index, (x, inside) in enumerate(zip(carried, body.inputs.values(), strict=False))
            for axis, (a, b) in enumerate(zip(x.shape, inside.shape, strict=False))
            if a != b and name_of(b) is not None
        )


AnyBuilder = TypeVar("AnyBuilder", bound=Builder)


class _Pack(ops.Op):
    mnemonic = "pack"

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        return TupleType(operands)


def picked_from_pack(op: ops.Op, operands: Sequence[Node]) -> Node | None:
    """The value that a `result` op picks from a `Builder.pack`, if that is what this is."""
    if isinstance(op, ops.Result) and operands and isinstance(operands[0].op, _Pack):
        return operands[0].operands[op.index]
    return None


def infer_type(op: ops.Op, operands: Sequence[TensorType], guards: Guards) -> TensorType:
    """Infer an op's result type. An error names the op."""
    try:
        if op.arity not in (None, len(operands)):
            raise InvalidGraphError(f"it takes {op.arity} operands, not {len(operands)}")
        if TupleType in map(type, operands) and not isinstance(op, ops.Result):
            raise InvalidGraphError("only `result` can read an op that has several results")
        return op.infer(operands, guards)
    except InvalidGraphError as error:
        raise error.at(kind_of(op)) from None


def axis_in(rank: int, axis: int) -> int:
    """Convert an axis that may count from the end to one that counts from 0."""
    require(-rank <= axis < rank, f"axis {axis} is outside a tensor of rank {rank}")
    return int(axis) % rank
