"""Bodies under construction, and the values that pass in and out of them."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.control.tensor_lists import TensorList
from tf2ir.ir import Builder, ConversionError, Dim, Graph, Node, TensorType, ops
from tf2ir.ir.dims import names_in
from tf2ir.ir.frozen import frozen
from tf2ir.ir.ops.control import MAX_NESTING
from tf2ir.ir.reachability import closure

_MAX_REBUILT_DEPTH = 6


@frozen
class Failure:
    """Why a tensor has no value. `node` is where the trouble starts."""

    node: str
    error: ConversionError


class Randomness(Failure):
    """The value leaves a body, and depends on the random numbers of `node`."""


T = TypeVar("T")
Value: TypeAlias = Node | TensorList | Failure
Steps: TypeAlias = Generator[Any, Any, T]
"""Work that yields whatever its reader has to look up, so that a long chain of loops costs no Python stack."""


class Region:
    """A graph that is being built. One with an `outer` region is a body, which takes what it reads from there."""

    def __init__(self, builder: FoldingBuilder, outer: Region | None = None, broadcasts: bool = True) -> None:
        self.b = builder
        self.outer = outer
        self.broadcasts = broadcasts
        """Whether a dynamic dimension may turn out to be 1, and broadcast."""
        self.depth: int = outer.depth + 1 if outer else 0
        self.operands: dict[Node, Node] = {}
        """For each node of the outer region that is passed in, its input."""
        self.originals: dict[Value, Value] = {}
        """For each value that was taken from the outer region, the value there."""
        self._taken: dict[Value, Value] = {}
        self._own_names: set[str] = set()
        self._input_count = 0

    def inner(self, broadcasts: bool) -> Region:
        if self.depth == MAX_NESTING:
            raise ConversionError(f"loops and branches are nested past the limit of {MAX_NESTING}")
        builder = self.b.body()
        builder.origin = self.b.origin
        return Region(builder, self, broadcasts)

    def new_input(self, like: TensorType, dynamic_axes: Iterable[int] = ()) -> Node:
        shape: list[Dim | str] = list(like.shape)
        for axis in dynamic_axes:
            shape[axis] = name = self.b.fresh_size()
            self._own_names.add(name)
        self._input_count += 1
        node = self.b.input(f"in{self._input_count}", like.dtype, shape)
        if not self.broadcasts:
            self.b.broadcaster.names.clear()
        return node

    def take(self, value: Value, source: Region) -> Value:
        """A value of an enclosing region, as one of this."""
        if source is self or self.outer is None or isinstance(value, Failure):
            return value
        value = self.outer.take(value, source)
        if isinstance(value, TensorList) and value not in self._taken:
            whole = value.settled(self.outer.b)
            self._remember(value, whole.with_parts([self.take_node(part) for part in whole.parts]))
        return self.take_node(value) if isinstance(value, Node) else self._taken[value]

    def take_node(self, node: Node) -> Node:
        """A node of the outer region, as one of this. What depends on no data is built again, to stay known inside."""
        if node not in self._taken:
            origin, self.b.origin = self.b.origin, node.origin
            if self._is_data_free(node, _MAX_REBUILT_DEPTH):
                self._remember(node, self.b.apply(node.op, *map(self.take_node, node.operands)))
            else:
                self._remember(node, self.operand(node))
            self.b.origin = origin
        taken = self._taken[node]
        assert isinstance(taken, Node)
        return taken

    def operand(self, node: Node) -> Node:
        if node not in self.operands:
            self.operands[node] = self.new_input(node.type)
        return self.operands[node]

    def _remember(self, original: Value, taken: Value) -> None:
        self._taken[original] = taken
        self.originals[taken] = original

    def _is_data_free(self, node: Node, depth: int) -> bool:
        if not depth or not can_rebuild(node):
            return False
        is_random = self.outer is not None and self.outer.b.random.source(node)
        return not is_random and all(self._is_data_free(operand, depth - 1) for operand in node.operands)

    def local_names(self) -> set[str]:
        """The size names that mean nothing outside."""
        return self._own_names | Builder.finish(self.b, {}).binders.keys()

    def holds_equal(self, a: Dim, b: Dim) -> bool:
        """Whether the guards so far, here and outside, make two sizes equal."""
        equal: dict[Dim, list[Dim]] = {}
        for region in closure([self], lambda region: filter(None, [region.outer])):
            for guard in region.b.guards.all():
                if guard.relation == "==":
                    equal.setdefault(guard.left, []).append(guard.right)
                    equal.setdefault(guard.right, []).append(guard.left)
        return b in closure([a], lambda size: equal.get(size, ()))

    def leaving(self, value: Value) -> Value:
        """The value, unless it is random."""
        nodes = [value] if isinstance(value, Node) else []
        if isinstance(value, TensorList):
            nodes = [*value.parts, *(node for write in value.writes for node in (write.position, write.item))]
        for source in filter(None, map(self.b.random.source, nodes)):
            return Randomness(source, ConversionError(f"it depends on the random numbers of node {source!r}"))
        return value

    def finish(self, outputs: Sequence[Node]) -> Graph:
        return self.b.finish({f"out{index + 1}": node for index, node in enumerate(outputs)})

    def operands_of(self, body: Graph) -> dict[Node, Node]:
        """Those of `operands` that a body reads."""
        read = read_inputs(body)
        return {outer: inner for outer, inner in self.operands.items() if inner in read}


def can_rebuild(node: Node) -> bool:
    """Whether a node's op may be applied again in another region."""
    return not (isinstance(node.op, ops.Input) or node.op.binds or node.op.bodies or len(node.operands) > 3)


def read_inputs(body: Graph) -> set[Node]:
    outputs = set(body.outputs.values())
    return {node for node in body.inputs.values() if body.users[node] or node in outputs}


def with_inputs(body: Graph, inputs: Sequence[Node]) -> Graph:
    """The body with just these inputs, in this order."""
    others = [node for node in body.nodes if not isinstance(node.op, ops.Input)]
    return Graph((*inputs, *others), body.outputs, body.guards)


def axes_with(names: set[str], shape: Sequence[Dim]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if names & names_in(size)]


def truth(b: FoldingBuilder, x: Node) -> Node:
    """Read a condition as TensorFlow does: a scalar is true unless it is 0, and any other tensor unless it is empty."""
    if x.rank:
        return b.elementwise("greater", b.dims(x.type.size), 0)
    return x if x.dtype.kind == "b" else b.elementwise("not_equal", x, 0)


def refused(b: FoldingBuilder, cause: str, kind: type[ConversionError] = ConversionError) -> Failure:
    return Failure(b.origin.name, kind(f"node {b.origin.name!r}: {cause}"))
