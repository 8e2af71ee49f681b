"""A part of a graph, and what reaches what within it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import SHAPE_OPS
from tf2ir.ir.reachability import closure

Tensors: TypeAlias = dict[Tensor, None]
"""An ordered set."""


class Subgraph:
    """The tensors that `roots` are computed from. `sources` gives the step from one tensor to those before it."""

    def __init__(
        self, nodes: Mapping[str, NodeDef], roots: Iterable[Tensor], sources: Callable[[Tensor], Sequence[Tensor]]
    ) -> None:
        self.nodes = nodes
        self.sources: dict[Tensor, list[Tensor]] = {}

        def visit(tensor: Tensor) -> list[Tensor]:
            self.sources[tensor] = [source for source in sources(tensor) if source.node in nodes]
            return self.sources[tensor]

        self.roots = [root for root in roots if root.node in nodes]
        self._reached = closure(self.roots, visit)

    @cached_property
    def users(self) -> dict[Tensor, list[Tensor]]:
        users: dict[Tensor, list[Tensor]] = {tensor: [] for tensor in self._reached}
        for tensor, before in self.sources.items():
            for source in before:
                users[source].append(tensor)
        return users

    def op(self, tensor: Tensor) -> str:
        return self.nodes[tensor.node].op

    def made_by(self, wanted: Callable[[str], bool]) -> Tensors:
        """The tensors whose op passes a test."""
        ops = set(filter(wanted, set(self._ops.values())))
        return {tensor: None for tensor, op in self._ops.items() if op in ops} if ops else {}

    @cached_property
    def _ops(self) -> dict[Tensor, str]:
        return {tensor: self.nodes[tensor.node].op for tensor in self.sources}

    def upstream(self, seeds: Iterable[Tensor]) -> Tensors:
        """The seeds and all that they are computed from."""
        return closure(seeds, self.sources.__getitem__)

    def downstream(self, seeds: Iterable[Tensor]) -> Tensors:
        """The seeds and all that is computed from them."""
        return closure(seeds, self.users.__getitem__)

    def fed_by(self, seeds: Iterable[Tensor]) -> Tensors:
        """The seeds and all that is computed from their values, not just from their shapes."""
        return closure(seeds, lambda tensor: (user for user in self.users[tensor] if self.op(user) not in SHAPE_OPS))

    def in_file_order(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        order = {name: index for index, name in enumerate(self.nodes)}
        return sorted(set(tensors), key=lambda tensor: (order[tensor.node], tensor.port))
