"""Lowers a graph to what a back end has natively, by decomposing the rest."""

from collections.abc import Callable, Collection, Iterable, Mapping
from types import MappingProxyType
from typing import Self

from tf2ir.ir import Builder, ConversionError, Graph, Guard, Node, Origin, ops
from tf2ir.ir.builder import infer_type, picked_from_pack
from tf2ir.ir.rewriting import all_nodes, remove_dead_nodes
from tf2ir.passes.decompose.table import decompose
from tf2ir.passes.rounding import Rounding, Sensitivity

_EVERYWHERE = (ops.Input, ops.Constant, ops.Result)


class Lowering(Builder):
    """A builder that lowers each op as it is applied, so that a rule or a decomposition may apply any op."""

    target = "the back end"
    approximated: Collection[str] = ()
    """The functions whose usual form in the back end loses the digits of small results."""
    exposure = Sensitivity.NONE
    """What can become of a small error in the node that is being lowered, if it is one of those."""
    rounding: Rounding | None = None

    def natively(self, node: Node) -> Node | None:
        """What stands for a node that is not in the graph yet, or None if the back end lacks it."""
        raise NotImplementedError

    def apply(self, op: ops.Op, *operands: Node) -> Node:
        if picked := picked_from_pack(op, operands):
            return picked
        node = Node(op, operands, infer_type(op, [operand.type for operand in operands], self.guards), self.origin)
        return self.natively(node) or self.decomposed(node)

    def kept(self, node: Node) -> Node:
        """The node as it is, but with its bodies lowered."""
        if node.op.bodies:
            op = node.op.with_bodies([self.lowered_body(body) for body in node.op.bodies])
            node = Node(op, node.operands, node.type, node.origin)
        self._fresh.add(node)
        return self.adopt(node)

    def lowered_body(self, body: Graph) -> Graph:
        inner = self.body()
        for guard in body.guards:
            inner.guards.add(guard)
        return remove_dead_nodes(inner.finish(inner.lower(body)))

    def decomposed(self, node: Node) -> Node:
        result = decompose(self, node)
        if result is None:
            raise ConversionError(f"{self.target} has no such {node.kind}, and no simpler ops spell it")
        return result

    def in_single_precision(self, node: Node) -> Node:
        """An op on half precision, computed in float32 and rounded once."""
        return self.cast(self.apply(node.op, *map(self.widened, node.operands)), node.dtype)

    def lower_node(self, node: Node, operands: tuple[Node, ...]) -> Node:
        """What stands for a node of the source graph, given what stands for its operands."""
        if self.rounding and node.kind in self.approximated:
            self.exposure = self.rounding.exposure(node, if_unknown=Sensitivity.FULL)
        result = self.apply(node.op, *operands)
        self.exposure = Sensitivity.NONE
        return result

    def lower(self, graph: Graph, given: Mapping[Node, Node] = MappingProxyType({})) -> dict[str, Node]:
        """What stands for each output. `lowered` then holds that for each node, starting from those `given`."""
        self._rebuilt_from.append(graph)
        self.rounding = self.rounding or Rounding(graph)
        self.lowered = lowered = dict(given)
        for node in graph.nodes:
            if node not in lowered:
                self.origin = node.origin.without_tensor
                try:
                    lowered[node] = self.lower_node(node, tuple(map(lowered.__getitem__, node.operands)))
                except ConversionError as error:
                    raise error.at(f"{node.label} cannot be lowered for {self.target}") from None
                self.mark(lowered[node], node.origin.tensor, node.origin.order)
        self.origin = Origin()
        return {name: lowered[node] for name, node in graph.outputs.items()}


class _Choosing(Lowering):
    def __init__(self, guards: Iterable[Guard], has: Callable[[Node], bool], target: str) -> None:
        super().__init__(guards)
        self._has, self.target = has, target

    def body(self) -> Self:
        return self.enclosing(type(self)((), self._has, self.target))

    def natively(self, node: Node) -> Node | None:
        return self.kept(node) if isinstance(node.op, _EVERYWHERE) or self._has(node) else None


def lower(graph: Graph, has: Callable[[Node], bool], target: str = Lowering.target) -> Graph:
    """The graph in the ops that a back end `has`, beside inputs and constants."""
    if all(isinstance(node.op, _EVERYWHERE) or has(node) for node in all_nodes(graph)):
        return graph
    b = _Choosing(graph.guards, has, target)
    return remove_dead_nodes(b.finish(b.lower(graph)))
