"""A model's nodes in one namespace, with functions inlined as they are needed."""

from collections.abc import Iterable

from tf2ir.frontend.tf_graph.evaluation.frames import Frames, Loop, LoopVariable
from tf2ir.frontend.tf_graph.evaluation.functions import Body, Library
from tf2ir.frontend.tf_graph.sources.model import Model, NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import (
    CALL_OPS,
    CASE_OPS,
    ENTER_OPS,
    EXIT_OPS,
    IDENTITY_OPS,
    IF_OPS,
    LOOP_VARIABLE,
    MERGE_OPS,
    SWITCH_OPS,
    WHILE_OPS,
)
from tf2ir.ir.errors import ConversionError, blaming
from tf2ir.ir.reachability import closure

MAX_INLINED = 1_000_000
"""Nodes and edges that inlining may add."""
MAX_CALL_PATH = 2000
"""Characters in the name of a call, which holds those of the calls around it."""


class FlatGraph:
    """The node `conv` of a function that the node `call` calls is named `call/conv`.

    The branches of an If are under `then/` and `else/`, and those of a Case under `branch_0/` and so on. A While has
    `cond/` and `body/`, which read `variable_0` and so on.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.nodes: dict[str, NodeDef] = {}
        self.first_readers: dict[Tensor, list[NodeDef]] = {}
        """The nodes whose first input each tensor is."""
        self.merges: dict[str, list[NodeDef]] = {}
        """The Merge nodes in each name scope."""
        self.callers: dict[str, tuple[NodeDef, int]] = {}
        """For each inlined node, the node that calls its function, and which of its bodies that is."""
        self.frames = Frames(self.nodes, self.first_readers)
        self._add(model.nodes.values(), "")
        self._loops: dict[str, Loop] = {}
        self.library = Library(model)
        self._bodies: dict[tuple[str, int], Body] = {}
        self._charged: set[str] = set()
        self._room = MAX_INLINED

    def branch_count(self, node: NodeDef) -> int:
        """Count a node's branches: 1 for a call, 2 for an If, and 0 for a loop or an ordinary op."""
        return 0 if node.op in WHILE_OPS else len(self.library.callees(node.op, node.attr))

    def is_call(self, node: NodeDef) -> bool:
        return node.op in CALL_OPS or node.op in self.model.functions

    def loop(self, node: NodeDef) -> Loop:
        """Give the loop that a While or an Exit belongs to."""
        if node.op in EXIT_OPS:
            return self.frames.loop(node)
        if node.name not in self._loops:
            self._loops[node.name] = self._inline_loop(node)
        return self._loops[node.name]

    def loop_variable(self, node: NodeDef) -> LoopVariable | None:
        """The variable that a node stands for inside its loop."""
        if node.op == LOOP_VARIABLE and len(node.inputs) == 2:
            return LoopVariable(node.inputs[0], Tensor(node.name), node.inputs[1])
        return self.frames.variable(node) if self.frames.is_head(node) else None

    def copied_from(self, tensor: Tensor) -> Tensor | None:
        """The tensor that this one only passes on, if it has a value at all."""
        node, port = self.nodes[tensor.node], tensor.port
        if node.op in SWITCH_OPS or (node.op in IDENTITY_OPS and not port):
            sources = node.inputs[:1]
        else:
            sources = self.sources(tensor) if node.op == "IdentityN" or self.is_call(node) else ()
        return sources[0] if sources and sources[0].node in self.nodes else None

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
        if node.op not in self.library.calling_ops or not (bodies := self.bodies(node)):
            return node.inputs
        if node.op in WHILE_OPS:
            loop = self.loop(node)
            return (*(variable.current for variable in loop.variables[tensor.port : tensor.port + 1]), loop.condition)
        condition = node.inputs[:1] if node.op in IF_OPS | CASE_OPS else ()
        return condition + tuple(result for body in bodies for result in body.results[tensor.port : tensor.port + 1])

    def inline_all(self, names: Iterable[str]) -> None:
        """Inline every function that these nodes use."""

        def used(name: str) -> list[str]:
            if name not in self.nodes:
                return []
            inner = [node.name for body in self.bodies(self.nodes[name]) for node in body.nodes]
            return inner + [tensor.node for tensor in self.nodes[name].inputs]

        closure(names, used)

    def bodies(self, node: NodeDef) -> list[Body]:
        """Inline all the functions that a node may run."""
        if not (count := len(self.library.callees(node.op, node.attr))):
            return []
        with blaming(describe(node)):
            if node.op in WHILE_OPS:
                self.loop(node)
            return [self.body(node, branch) for branch in range(count)]

    def _add(self, nodes: Iterable[NodeDef], prefix: str) -> None:
        for node in nodes:
            self.nodes[node.name] = node
            if node.inputs:
                self.first_readers.setdefault(node.inputs[0], []).append(node)
            if node.op in MERGE_OPS:
                self.merges.setdefault(node.name.rpartition("/")[0], []).append(node)
            if node.op in MERGE_OPS or node.op in ENTER_OPS:
                self.frames.add(node, prefix)

    def _inline_loop(self, node: NodeDef) -> Loop:
        stem = f"{node.name}/variable"
        while any(f"{stem}_{index}" in self.nodes for index in range(len(node.inputs))):
            stem += f"_{len(self.nodes)}"
        current = tuple(Tensor(f"{stem}_{index}") for index in range(len(node.inputs)))
        test, body = (self._inline(node._replace(inputs=current), part) for part in (0, 1))
        if (len(test.results), len(body.results)) != (1, len(current)):
            raise ConversionError(f"its condition must have one result and its body {len(current)}, as it has inputs")
        self._bodies[node.name, 0], self._bodies[node.name, 1] = test, body
        rows = enumerate(zip(node.inputs, current, body.results, strict=True))
        variables = tuple(LoopVariable(*row, exits=(Tensor(node.name, index),)) for index, row in rows)
        self._add([NodeDef(v.current.node, LOOP_VARIABLE, (v.start, v.following), (), {}) for v in variables], "")
        self.callers.update((variable.current.node, (node, 1)) for variable in variables)
        return Loop(node.name, test.results[0], variables)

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
        elif node.op in WHILE_OPS:
            label, attr = ("cond/", "body/")[branch], {}
        elif node.op in CALL_OPS:
            attr = dict(node.attr["f"].func.attr)
        prefix = f"{node.name}/{label}"
        while True:
            body = self.library.instantiate(callees[branch], prefix, arguments, attr)
            if not any(inner.name in self.nodes for inner in body.nodes):
                self._add(body.nodes, prefix)
                self.callers.update((inner.name, (self.nodes[node.name], branch)) for inner in body.nodes)
                return body
            prefix = f"{prefix[:-1]}_{len(self.nodes)}/"


def describe(node: NodeDef) -> str:
    """Name a node and its op for a message."""
    name = node.name if len(node.name) < 300 else f"{node.name[:100]}...{node.name[-100:]}"
    return f"node {name!r} ({node.op})"
