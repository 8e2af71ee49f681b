"""A model's nodes in one namespace, with functions inlined as they are needed."""

from collections.abc import Iterable

from tf2ir.frontend.tf_graph.evaluation.functions import Body, Library
from tf2ir.frontend.tf_graph.sources.model import Model, NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import CALL_OPS, CASE_OPS, IF_OPS
from tf2ir.ir.errors import ConversionError, blaming
from tf2ir.ir.reachability import closure

MAX_INLINED = 1_000_000
"""Nodes and edges that inlining may add."""
MAX_CALL_PATH = 2000
"""Characters in the name of a call, which holds those of the calls around it."""


class FlatGraph:
    """The node `conv` of a function that the node `call` calls is named `call/conv`.

    The branches of an If are under `then/` and `else/`, and those of a Case under `branch_0/` and so on.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.nodes: dict[str, NodeDef] = {}
        self.first_readers: dict[Tensor, list[NodeDef]] = {}
        """The nodes whose first input each tensor is."""
        self._add(model.nodes.values())
        self.library = Library(model)
        self._bodies: dict[tuple[str, int], Body] = {}
        self._charged: set[str] = set()
        self._room = MAX_INLINED

    def branch_count(self, node: NodeDef) -> int:
        """How many bodies a node has: 1 for a call, 2 for an If, 0 for an ordinary op."""
        return len(self.library.callees(node.op, node.attr))

    def body(self, node: NodeDef, branch: int = 0) -> Body:
        """Inline what a call calls, or one branch of an If (0 is `else`) or a Case."""
        if (node.name, branch) not in self._bodies:
            self._bodies[node.name, branch] = self._inline(node, branch)
        return self._bodies[node.name, branch]

    def sources(self, tensor: Tensor) -> tuple[Tensor, ...]:
        """The tensors that one is computed from, whichever way its conditions go."""
        node = self.nodes.get(tensor.node)
        if node is None:
            return ()
        if node.op == "IdentityN":
            return node.inputs[tensor.port : tensor.port + 1]
        if not (bodies := self._all_bodies(node)):
            return node.inputs
        condition = node.inputs[:1] if node.op in IF_OPS | CASE_OPS else ()
        return condition + tuple(result for body in bodies for result in body.results[tensor.port : tensor.port + 1])

    def inline_all(self, names: Iterable[str]) -> None:
        """Inline every function that these nodes use."""

        def used(name: str) -> list[str]:
            if name not in self.nodes:
                return []
            inner = [node.name for body in self._all_bodies(self.nodes[name]) for node in body.nodes]
            return inner + [tensor.node for tensor in self.nodes[name].inputs]

        closure(names, used)

    def _add(self, nodes: Iterable[NodeDef]) -> None:
        for node in nodes:
            self.nodes[node.name] = node
            if node.inputs:
                self.first_readers.setdefault(node.inputs[0], []).append(node)

    def _all_bodies(self, node: NodeDef) -> list[Body]:
        if not (count := self.branch_count(node)):
            return []
        with blaming(describe(node)):
            return [self.body(node, branch) for branch in range(count)]

    def _inline(self, node: NodeDef, branch: int) -> Body:
        callees = self.library.callees(node.op, node.attr)
        if len(node.name) > MAX_CALL_PATH:
            raise ConversionError(f"calls are nested past the limit of {MAX_CALL_PATH:,} characters in a node's name")
        # The size of an outermost call includes the calls inside it, so a bomb is refused before it grows.
        if node.name in self.model.nodes and node.name not in self._charged:
            size = sum(map(self.library.inlined_size, callees))
            if size > self._room:
                raise ConversionError(f"inlining its functions passes the limit of {MAX_INLINED:,} nodes and edges")
            self._room -= size
            self._charged.add(node.name)
        label, arguments, attr = "", node.inputs, node.attr
        if node.op in IF_OPS | CASE_OPS:
            label = ("else/", "then/")[branch] if node.op in IF_OPS else f"branch_{branch}/"
            arguments, attr = node.inputs[1:], {}
        elif node.op in CALL_OPS:
            attr = dict(node.attr["f"].func.attr)
        prefix = f"{node.name}/{label}"
        while True:
            body = self.library.instantiate(callees[branch], prefix, arguments, attr)
            if not any(inner.name in self.nodes for inner in body.nodes):
                self._add(body.nodes)
                return body
            prefix = f"{prefix[:-1]}_{len(self.nodes)}/"


def describe(node: NodeDef) -> str:
    """How a message names a node."""
    name = node.name if len(node.name) < 300 else f"{node.name[:100]}...{node.name[-100:]}"
    return f"node {name!r} ({node.op})"
