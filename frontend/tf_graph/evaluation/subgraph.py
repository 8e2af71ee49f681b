"""A part of a graph, and what reaches what within it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import SHAPE_OPS
from tf2ir.ir.reachability import Reachability, closure

Tensors: TypeAlias = dict[Tensor, None]
"""An ordered set."""


class Subgraph(Reachability[Tensor]):
    """The tensors that `roots` are computed from. `sources` gives the step from one tensor to those before it."""

    def __init__(
        self, nodes: Mapping[str, NodeDef], roots: Iterable[Tensor], sources: Callable[[Tensor], Sequence[Tensor]]
    ) -> None:
        self.nodes = nodes
        found: dict[Tensor, list[Tensor]] = {}

        def visit(tensor: Tensor) -> list[Tensor]:
            found[tensor] = [source for source in sources(tensor) if source.node in nodes]
            return found[tensor]

        self.roots = [root for root in roots if root.node in nodes]
        closure(self.roots, visit)
        super().__init__(found, lambda tensor: nodes[tensor.node].op in SHAPE_OPS)

    def op(self, tensor: Tensor) -> str:
        return self.nodes[tensor.node].op

    def made_by(self, wanted: Callable[[str], bool]) -> Tensors:
        """The tensors whose op passes a test."""
        ops = set(filter(wanted, set(self._ops.values())))
        return {tensor: None for tensor, op in self._ops.items() if op in ops} if ops else {}

    @cached_property
    def _ops(self) -> dict[Tensor, str]:
        return {tensor: self.nodes[tensor.node].op for tensor in self.sources}

    def in_file_order(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        order = {name: index for index, name in enumerate(self.nodes)}
        return sorted(set(tensors), key=lambda tensor: (order[tensor.node], tensor.port))
