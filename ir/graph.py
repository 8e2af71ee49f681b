"""Graphs, their nodes, and where each node came from."""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import MappingProxyType
from typing import Any

from tf2ir.ir.frozen import cached_property, frozen
from tf2ir.ir.guards import Guard
from tf2ir.ir.ops import CORE_OPS, Constant, Elementwise, Input, Op
from tf2ir.ir.printer import to_text
from tf2ir.ir.tensor_type import Array, DType, Shape, TensorType

_CORE = frozenset(CORE_OPS)


@frozen
class Origin:
    """The TensorFlow `nodes` that were merged into a node, the main one first.

    Where `tensor` is set, the node holds that TensorFlow tensor's value, transposed by `order` if that is set.
    """

    nodes: tuple[str, ...] = ()
    tensor: str | None = None
    order: tuple[int, ...] | None = None

    @property
    def name(self) -> str:
        return self.nodes[0] if self.nodes else ""

    @property
    def without_tensor(self) -> Origin:
        """The origin for a node that stands in for this one, but may hold another value."""
        return _of_nodes(self.nodes)


_of_nodes = lru_cache(8192)(Origin)  # Each pass asks for the same ones again.


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    """An op applied to operands, and also its result. A `Builder` makes nodes, and infers their types.

    A node never changes, except that `Builder.mark` may add a tensor's name to the origin of one that it has just made.
    """

    op: Op
    operands: tuple[Node, ...]
    type: TensorType
    origin: Origin

    def __repr__(self) -> str:
        return f"<{self.label}: {self.type}>"

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def kind(self) -> str:
        """The op's name as it is printed: "conv", "reshape", or an elementwise function such as "add"."""
        # Passes ask this of every node, so it spares them the call of `kind_of`.
        return op.function if isinstance(op := self.op, Elementwise) else op.mnemonic

    @property
    def label(self) -> str:
        """How messages name the node."""
        return f"{self.kind} {self.origin.name!r}" if self.origin.nodes else self.kind

    @property
    def constant(self) -> Array | None:
        """The array, if this node is a constant."""
        return self.op.value if isinstance(self.op, Constant) else None

    @property
    def scalar(self) -> float | None:
        """The value, if this node is a constant of one element."""
        return array.item() if (array := self.constant) is not None and array.size == 1 else None

    @property
    def splat(self) -> float | None:
        """The value, if this node is a constant that is not empty and whose elements are all equal."""
        if (array := self.constant) is None or not array.size or (first := array.item(0)) != array.item(-1):
            return None
        return first if array.size == 1 or (array == first).all() else None

    @property
    def can_fail(self) -> bool:
        """Whether the op may refuse some values of its operands, at sizes that fit it."""
        return not self.op.takes_any_values or (self.kind in ("div", "mod", "pow") and self.dtype.kind != "f")

    @property
    def operand_orders(self) -> tuple[tuple[Node, ...], ...]:
        """The operands, and also the operands swapped if the op is commutative."""
        return (self.operands, self.operands[::-1]) if self.op.is_commutative else (self.operands,)

    def with_operands(self, *operands: Node) -> Node:
        """A copy that reads other operands of the same types. It is in no graph until a builder adopts it."""
        return Node(self.op, operands, self.type, self.origin)


def kind_of(op: Op) -> str:
    return op.function if isinstance(op, Elementwise) else op.mnemonic


@frozen(eq=False)
class Graph:
    """Nodes with operands before their users, named outputs, and guards on the sizes. `str` prints it whole."""

    nodes: tuple[Node, ...]
    outputs: Mapping[str, Node]
    guards: tuple[Guard, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "outputs", MappingProxyType(dict(self.outputs)))

    @cached_property
    def inputs(self) -> Mapping[str, Node]:
        return MappingProxyType({node.op.name: node for node in self.nodes if isinstance(node.op, Input)})

    @cached_property
    def users(self) -> Mapping[Node, list[Node]]:
        """The nodes that read each node, once per read. Being an output is no read."""
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for operand in node.operands:
                users[operand].append(node)
        return users

    @cached_property
    def binders(self) -> Mapping[str, Node]:
        """The node that gives its value to each size that the data decides."""
        return {name: node for node in self._beyond_the_core for name in node.op.binds}

    @cached_property
    def dynamic_dims(self) -> frozenset[str]:
        """The size names that no node binds: those of the inputs and, in a body, of the graphs around it."""
        named = [node.op.named_sizes() for node in self.nodes] + [guard.names for guard in self.guards]
        return frozenset().union(*named).difference(self.binders)

    @cached_property
    def settled(self) -> set[Hashable]:
        """The passes that are known to leave this graph as it is, so that they need not look at it again.

        This cache is the one part of a graph that changes. Without it, converting MobileNet, DeepLab and Faster R-CNN
        to ONNX took 5 to 15% more processor time.
        """
        return set()

    @cached_property
    def depth(self) -> int:
        """How deep loops and branches are nested."""
        return max((1 + body.depth for node in self._beyond_the_core for body in node.op.bodies), default=0)

    @cached_property
    def _beyond_the_core(self) -> list[Node]:
        """The nodes of other ops than the core's. Only they can have bodies or bind sizes."""
        return [node for node in self.nodes if type(node.op) not in _CORE]

    def sole_user(self, node: Node) -> Node | None:
        """The one node that reads `node`, unless others do too or it is an output."""
        users = self.users[node]
        alone = users and users.count(users[0]) == len(users) and node not in self._output_nodes
        return users[0] if alone else None

    @cached_property
    def _output_nodes(self) -> frozenset[Node]:
        return frozenset(self.outputs.values())

    def __repr__(self) -> str:
        from tf2ir.ir.display import to_line

        return to_line(self)

    def _repr_html_(self) -> str:
        """Notebooks show this. The import waits until then, so that it costs a conversion nothing."""
        from tf2ir.ir.display import to_html

        return to_html(self)

    def __str__(self) -> str:
        return to_text(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would recurse along operands, and overflow the stack on a deep graph.
        index = {node: position for position, node in enumerate(self.nodes)}
        rows = [(node.op, [index[operand] for operand in node.operands], node.type, node.origin) for node in self.nodes]
        return _from_rows, (rows, {name: index[node] for name, node in self.outputs.items()}, self.guards)


def _from_rows(
    rows: list[tuple[Op, list[int], TensorType, Origin]], outputs: dict[str, int], guards: tuple[Guard, ...]
) -> Graph:
    nodes: list[Node] = []
    for op, operands, result, origin in rows:
        nodes.append(Node(op, tuple(nodes[index] for index in operands), result, origin))
    return Graph(tuple(nodes), {name: nodes[index] for name, index in outputs.items()}, guards)


def find_name(name: str, known: Container[str]) -> str | None:
    """The key under which `known` holds a tensor, given that `x` and `x:0` name the same one."""
    return next((key for key in (name, f"{name}:0", name.removesuffix(":0")) if key in known), None)
