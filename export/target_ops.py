"""What the formats with ops of their own share: those ops as nodes, the builder that makes them, and their names."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from tf2ir.ir import Node, TensorType, TupleType, ops
from tf2ir.ir.dims import name_of
from tf2ir.ir.frozen import frozen
from tf2ir.ir.guards import Guards
from tf2ir.ir.tensor_type import static_shape
from tf2ir.passes.decompose import Lowering, Target
from tf2ir.runtime.reference.constants import SMALL_CONSTANT_ELEMENTS

VIEWS = tuple(kind for kind in ops.ALL_OPS if kind.is_view)
MAX_SHARED_ELEMENTS = 16


@frozen(eq=False)
class TargetOp(ops.Op):
    """An op of the format, of which the IR knows only the result's type."""

    name: str
    type: TensorType
    attributes: Mapping[str, Any]
    mnemonic = "target"
    axis_rule = ops.AxisRule.FIXED
    arity = None

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        return self.type


def op_name(node: Node) -> str | None:
    return node.op.name if isinstance(node.op, TargetOp) else None


def is_small_or_a_view(b: Lowering, node: Node) -> bool:
    """The usual folding policy. It leaves arithmetic on weights to the file, since a result would be a second copy."""
    if isinstance(node.type, TupleType) or not node.type.is_static or 0 in node.shape:
        return False
    return isinstance(node.op, VIEWS) or math.prod(static_shape(node.shape)) <= SMALL_CONSTANT_ELEMENTS


class TargetLowering(Lowering):
    """Its nodes are inputs, constants, `TargetOp`s and their results. Small constants are written once."""

    def __init__(self, target: Target, outer: Self | None = None) -> None:
        super().__init__(target, outer)
        self.size_sources: dict[str, list[tuple[Node, int | None]]] = {}
        """For each size name of this graph, the nodes and axes that have it. Without an axis, the node holds it."""
        self._shared: dict[object, Node] = {}

    def lowered_op(self, op: ops.Op, result: TensorType, *operands: Node) -> Node:
        if isinstance(op, ops.Constant) and op.value.size <= MAX_SHARED_ELEMENTS:
            key = op.value.dtype, op.value.shape, op.value.tobytes()
            return self.shared(key, lambda: self.kept(Node(op, (), result, self.origin)))
        node = super().lowered_op(op, result, *operands)
        for index, axis, name in op.bound_axes:
            self.locate(name, node if index is None else self.apply(ops.Result(index), node), axis)
        return node

    def placed(self, op: TargetOp, *operands: Node) -> Node:
        return self.kept(Node(op, operands, op.type, self.origin))

    def shared(self, key: object, make: Callable[[], Node]) -> Node:
        """The node that `make` gives, which is called once for each key."""
        if (node := self._shared.get(key)) is None:
            node = self._shared[key] = make()
        return node

    def locate(self, name: str, x: Node, axis: int | None) -> None:
        """Say where a size can be read, unless that is known: on an axis of `x`, or as its value."""
        self.size_sources.setdefault(name, [(x, axis)])

    def locate_dimensions(self, x: Node) -> None:
        """Add an input to the sources of each size that it has by name."""
        for axis, size in enumerate(x.shape):
            if (name := name_of(size)) is not None:
                self.size_sources.setdefault(name, []).append((x, axis))


class Names:
    """Hands out each name once. `layers` is a pattern for the format's ops that do a layer's main work."""

    def __init__(self, taken: Iterable[str] = (), layers: str = "") -> None:
        self._taken, self._is_layer = set(taken), re.compile(layers).fullmatch
        self._repeats: Counter[str] = Counter()

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name

    def of_nodes(self, nodes: Sequence[Node]) -> dict[Node, str]:
        """A name for each node. The others that came of a source node go under its heir's name."""
        named = {node: self.fresh(name) for name, node in self.heirs(nodes).items()}
        for node in nodes:
            if node not in named:
                named[node] = self.fresh("/".join([*node.origin.nodes[:1], op_name(node) or "Const"]))
        return named

    def heirs(self, nodes: Iterable[Node]) -> dict[str, Node]:
        """A source node's name goes to the last layer that came of it, or else to the last op, or to a constant."""
        found: dict[str, Node] = {}
        for node in nodes:
            name = node.origin.name
            if name and (name not in found or self._claim(node) >= self._claim(found[name])):
                found[name] = node
        return found

    def _claim(self, node: Node) -> tuple[bool, bool]:
        name = op_name(node)
        return name is not None, name is not None and bool(self._is_layer(name))
