"""Describes a loop of either form in one way, and reads TensorFlow 1's frames into that description."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import ENTER_OPS, EXIT_OPS, MERGE_OPS, NEXT_OPS, SWITCH_OPS
from tf2ir.ir.errors import ConversionError
from tf2ir.ir.frozen import frozen


class LoopVariable(NamedTuple):
    """The condition and the body read it as `current`. `exits` are its names after the loop."""

    start: Tensor
    current: Tensor
    following: Tensor
    exits: tuple[Tensor, ...] = ()


@frozen(eq=False)
class Loop:
    """`name` is that of its While or LoopCond node. Only a frame has a `frame`, by which its Enter nodes know it."""

    name: str
    condition: Tensor
    variables: tuple[LoopVariable, ...]
    frame: bytes | None = None

    @cached_property
    def exits(self) -> dict[Tensor, LoopVariable]:
        return {exit: variable for variable in self.variables for exit in variable.exits}


def frame_of(entry: NodeDef) -> bytes:
    return bytes(entry.required("frame_name").s)


class Frames:
    """Finds the loops among TensorFlow 1's frames. `readers` gives the nodes whose first input a tensor is."""

    def __init__(self, nodes: Mapping[str, NodeDef], readers: Mapping[Tensor, Sequence[NodeDef]]) -> None:
        self._nodes = nodes
        self._readers = readers
        self._new: list[tuple[NodeDef, str]] = []
        self._keys: dict[str, tuple[str, bytes]] = {}
        self._members: dict[tuple[str, bytes], list[NodeDef]] = {}
        self._loops: dict[tuple[tuple[str, bytes], str], Loop] = {}

    def add(self, node: NodeDef, call: str) -> None:
        """Note an Enter or a Merge. Each call of a function has frames of its own."""
        self._new.append((node, call))

    def is_head(self, node: NodeDef) -> bool:
        """Whether it is the Merge by which a variable comes round again."""
        return node.op in MERGE_OPS and any(self._op(source) in NEXT_OPS for source in node.inputs)

    def is_gate(self, node: NodeDef) -> bool:
        """Whether it is a Switch between a loop's body and its exit."""
        return node.op in SWITCH_OPS and len(node.inputs) == 2 and self._op(node.inputs[1]) == "LoopCond"

    def variable(self, head: NodeDef) -> LoopVariable:
        (entry,), (back,) = (self._inputs(head, ops) for ops in (ENTER_OPS, NEXT_OPS))
        gates = [node for node in self._readers.get(Tensor(head.name), ()) if self.is_gate(node)]
        exits = [node for gate in gates for node in self._readers.get(Tensor(gate.name), ()) if node.op in EXIT_OPS]
        return LoopVariable(entry.inputs[0], Tensor(head.name), back.inputs[0], tuple(Tensor(x.name) for x in exits))

    def loop(self, exit: NodeDef) -> Loop:
        gate, head = self._behind(exit)
        test, key = self._nodes[gate.inputs[1].node], self._key(head)
        if (key, test.name) not in self._loops:
            heads = [node for node in self._members[key] if node.op in MERGE_OPS]
            if len(test.inputs) != 1:
                raise ConversionError(f"the frame is malformed: {test.name!r} must take one condition")
            own = [head for head in heads if self._tests(head) <= {test.name}]
            self._loops[key, test.name] = Loop(test.name, test.inputs[0], tuple(map(self.variable, own)), key[1])
        return self._loops[key, test.name]

    def entries(self, exit: NodeDef) -> list[NodeDef]:
        """The Enter nodes of the frame that an Exit leaves."""
        return [node for node in self._members[self._key(self._behind(exit)[1])] if node.op in ENTER_OPS]

    def _behind(self, exit: NodeDef) -> tuple[NodeDef, NodeDef]:
        gate = self._nodes.get(exit.inputs[0].node) if len(exit.inputs) == 1 and not exit.inputs[0].port else None
        if gate is None or not self.is_gate(gate):
            raise ConversionError("the frame is malformed: an Exit must take the false side of a Switch on a LoopCond")
        if self._op(gate.inputs[0]) not in MERGE_OPS or gate.inputs[0].port:
            raise ConversionError(f"the frame is malformed: {gate.name!r} must take the Merge of a variable")
        head = self._nodes[gate.inputs[0].node]
        self.variable(head)
        return gate, head

    def _tests(self, head: NodeDef) -> set[str]:
        return {node.inputs[1].node for node in self._readers.get(Tensor(head.name), ()) if self.is_gate(node)}

    def _key(self, head: NodeDef) -> tuple[str, bytes]:
        for node, call in self._new:
            entries = [node] if node.op in ENTER_OPS else [self._nodes.get(source.node) for source in node.inputs]
            for entry in [entry for entry in entries if entry and entry.op in ENTER_OPS and "frame_name" in entry.attr]:
                self._keys[node.name] = call, frame_of(entry)
                self._members.setdefault(self._keys[node.name], []).append(node)
        self._new = []
        if head.name not in self._keys:
            raise ConversionError(f"the frame is malformed: the Enter before {head.name!r} has no frame_name")
        return self._keys[head.name]

    def _inputs(self, head: NodeDef, ops: frozenset[str]) -> list[NodeDef]:
        found = [self._nodes[source.node] for source in head.inputs if self._op(source) in ops]
        if len(head.inputs) != 2 or len(found) != 1 or len(found[0].inputs) != 1:
            raise ConversionError(f"the frame is malformed: {head.name!r} must merge one Enter and one NextIteration")
        return found

    def _op(self, tensor: Tensor) -> str:
        return self._nodes[tensor.node].op if tensor.node in self._nodes else ""
