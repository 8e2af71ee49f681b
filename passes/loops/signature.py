"""The operands and results of a loop or a branch, in a form in which a pass can add and remove them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from tf2ir.ir import Builder, Graph, Node, Origin, ops
from tf2ir.ir.ops.control import Control, Loop
from tf2ir.ir.rewriting import remove_dead_nodes

_ROLES = ("carried", "scanned", "invariant")


class Inlet(NamedTuple):
    """An operand, and the node that stands for it in each body. That need not be an input yet."""

    role: Literal["carried", "scanned", "invariant"]
    operand: Node
    inner: tuple[Node, ...]


@dataclass
class Ports:
    """Both maps are keyed by the original indices, so a carried value has the same key in each."""

    op: Control
    condition: list[Node]
    inlets: dict[int, Inlet]
    outlets: dict[int, tuple[Node, ...]]
    """The node that gives each result, in each body."""
    replaced: dict[Node, Node]
    """Nodes of a body that give way to a constant, or to a node that an inlet stands for."""
    results: dict[int, Node]
    """The results that are computed outside by now."""

    @staticmethod
    def of(op: Control, operands: Sequence[Node]) -> "Ports":
        skipped = 1 if isinstance(op, ops.If) else 0
        carried = op.carried_count if isinstance(op, Loop) else 0
        scanned = carried + (op.scanned if isinstance(op, ops.Scan) else 0)
        inputs = zip(*(body.inputs.values() for body in op.bodies), strict=True)
        inlets = {
            index: Inlet("carried" if index < carried else "scanned" if index < scanned else "invariant", x, inner)
            for index, (x, inner) in enumerate(zip(operands[skipped:], inputs, strict=True))
        }
        outlets = dict(enumerate(zip(*(body.outputs.values() for body in op.bodies), strict=True)))
        return Ports(op, list(operands[:skipped]), inlets, outlets, {}, {})

    def carried(self) -> dict[int, Inlet]:
        return {index: inlet for index, inlet in self.inlets.items() if inlet.role == "carried"}

    def add(self, inlet: Inlet) -> None:
        self.inlets[min([0, *self.inlets]) - 1] = inlet

    def rebuild(self, b: Builder, count: int) -> Node:
        """Build the node again, and return its `count` results. One that was dropped must have no reader."""
        inlets = sorted(self.inlets.values(), key=lambda inlet: _ROLES.index(inlet.role))
        results = dict(self.results)
        if self.outlets:
            indices = list(self.outlets)
            bodies = [
                _cut(body, [x.inner[side] for x in inlets], [y[side] for y in self.outlets.values()], self.replaced)
                for side, body in enumerate(self.op.bodies)
            ]
            sizes = tuple((indices.index(index), axis, name) for index, axis, name in self.op.sizes if index in indices)
            op = replace(self.op.with_bodies(bodies), sizes=sizes)  # type: ignore[call-arg]
            if isinstance(op, ops.Scan):
                op = replace(op, carried=len(self.carried()), scanned=sum(x.role == "scanned" for x in inlets))
            node = b.apply(op, *self.condition, *(inlet.operand for inlet in inlets))
            results |= dict(zip(indices, b.results(node), strict=True))
        unread = b.constant(False)
        return b.pack([results.get(index, unread) for index in range(count)])


def _cut(body: Graph, inputs: Sequence[Node], outputs: Sequence[Node], replaced: Mapping[Node, Node]) -> Graph:
    """Extract the part of a body between these inputs and outputs."""
    b, rebuilt = Builder(), {}
    for index, node in enumerate(inputs):
        b.origin = node.origin
        rebuilt[node] = b.apply(ops.Input(f"in{index}", node.type))
    for node in body.nodes:
        source = replaced.get(node, node)
        if source in rebuilt:
            rebuilt[node] = rebuilt[source]
        elif not isinstance(source.op, ops.Input) and all(x in rebuilt for x in source.operands):
            b.origin = source.origin if source is node else Origin(source.origin.nodes)
            rebuilt[node] = b.apply(source.op, *(rebuilt[x] for x in source.operands))
    gone = {name for name, binder in body.binders.items() if binder not in rebuilt}
    for guard in body.guards:
        if gone.isdisjoint(guard.names):
            b.guards.add(guard)
    return remove_dead_nodes(b.finish({f"out{index}": rebuilt[node] for index, node in enumerate(outputs)}))
