"""Checks that a graph is well formed."""

from collections.abc import Iterable

from tf2ir.ir.builder import infer_type
from tf2ir.ir.custom_op import CustomOp
from tf2ir.ir.dims import Dim, Symbolic, name_of, names_in
from tf2ir.ir.errors import ConversionError, InvalidGraphError
from tf2ir.ir.graph import Graph, Node
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops import ALL_OPS, Input
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import TupleType


def verify(graph: Graph) -> None:
    """Raise InvalidGraphError unless order, types, guards, size names and provenance are all sound."""
    _verify_in_scope(graph, _size_names(graph))


def _verify_in_scope(graph: Graph, outer_names: set[str]) -> None:
    size_names, guards = set(outer_names), Guards(graph.guards)
    recorded = len(guards.all())
    require(
        sum(isinstance(node.op, Input) for node in graph.nodes) == len(graph.inputs), "two inputs have the same name"
    )
    defined: set[Node] = set()
    for position, node in enumerate(graph.nodes):
        try:
            require(node not in defined, "it is listed twice")
            require(defined.issuperset(node.operands), "it reads a value that is not defined before it")
            _verify_node(node, guards, size_names)
        except ConversionError as error:
            raise InvalidGraphError(f"node {position}, {node.label}: {error}") from None
        defined.add(node)
    _require_bound((dim for guard in graph.guards for dim in (guard.left, guard.right)), size_names)
    if missing := guards.all()[recorded:]:
        raise InvalidGraphError(f"the graph lacks the guard {missing[0]} ({missing[0].reason})")
    require(bool(graph.outputs), "the graph has no output")
    for name, node in graph.outputs.items():
        require(node in defined, f"the output {name!r} is not a node of the graph")
        require(not isinstance(node.type, TupleType), f"the output {name!r} has several results; pick one")


def _verify_node(node: Node, guards: Guards, size_names: set[str]) -> None:
    require(type(node.op) in ALL_OPS or isinstance(node.op, CustomOp), "its op is not one of the IR's")
    inferred = infer_type(node.op, [operand.type for operand in node.operands], guards)
    require(inferred == node.type, f"its type is {node.type}, but its op gives {inferred}")
    _require_bound(node.op.symbolic_dims(), size_names)
    order = node.origin.order
    require(order is None or sorted(order) == list(range(node.rank)), f"its origin's order {order} does not fit")
    for body in node.op.bodies:
        _verify_in_scope(body, _bind(set(size_names), (name for *_, name in node.op.local_sizes)))
    _bind(size_names, node.op.binds)


def _bind(size_names: set[str], fresh: Iterable[str]) -> set[str]:
    for name in fresh:
        require(name not in size_names, f"the size {name!r} is bound twice")
        size_names.add(name)
    return size_names


def _size_names(graph: Graph) -> set[str]:
    names = set()
    for node in graph.inputs.values():
        for dim in node.shape:
            if isinstance(dim, Symbolic):
                name = name_of(dim)
                if name is None:
                    raise InvalidGraphError(f"an input's size must be an integer or a name, not {dim}")
                names.add(name)
    return names


def _require_bound(dims: Iterable[Dim], size_names: set[str]) -> None:
    for dim in dims:
        if unbound := names_in(dim) - size_names:
            raise InvalidGraphError(f"the size {min(unbound)!r} is in no input's shape, and no earlier node binds it")
