"""Computes outside a loop, for all its trips at once, a value of its body that depends on nothing carried."""

from dataclasses import replace

from tf2ir.ir import Builder, Dim, Node, Origin, ops
from tf2ir.ir.dims import names_in
from tf2ir.ir.ops.base import Cellwise
from tf2ir.passes.identities import long_axes
from tf2ir.passes.loops.ports import Ports

_SHIFTED = (ops.Reshape, ops.Transpose, ops.Slice, ops.Reduce, ops.Softmax, ops.Concat)


class AllTrips:
    """`varies[node]` is there for each node that can leave: true if it differs from trip to trip."""

    def __init__(self, b: Builder, ports: Ports) -> None:
        (body,), op = ports.op.bodies, ports.op
        self._b, self._body = b, body
        self.length: Dim = op.length if isinstance(op, ops.Scan) else 0
        inlets = [inlet for inlet in ports.inlets.values() if inlet.role != "carried"]
        self._outside = {inlet.inner[0]: inlet.operand for inlet in inlets}
        self.varies = {inlet.inner[0]: inlet.role == "scanned" for inlet in inlets}
        local = {*body.binders, *(name for *_, name in op.local_sizes)}
        for node in body.nodes:
            if isinstance(node.op, ops.Input) or not all(x in self.varies for x in node.operands):
                continue
            varying = [x for x in node.operands if self.varies[x]]
            is_inner = local and any(local & names_in(dim) for dim in node.op.symbolic_dims())
            if not is_inner and (_can_be_stacked(node, varying) if varying else _cannot_fail(node)):
                self.varies[node] = bool(varying)

    def outside(self, node: Node) -> Node:
        """The node's value, with the trips as a new first axis if it varies."""
        if node not in self._outside:
            origin, wanted = self._b.origin, {node}
            for later in reversed(self._body.nodes):
                if later in wanted and later not in self._outside:
                    wanted.update(later.operands)
            for step in (step for step in self._body.nodes if step in wanted and step not in self._outside):
                self._b.origin = Origin(step.origin.nodes)
                operands = [self._outside[x] for x in step.operands]
                self._outside[step] = self._stacked(step) if self.varies[step] else self._b.apply(step.op, *operands)
            self._b.origin = origin
        return self._outside[node]

    def stack(self, node: Node) -> Node:
        """The node's value on each trip, even if that is always the same."""
        return self._b.broadcast(self.outside(node), (self.length, *node.shape))

    def _stacked(self, node: Node) -> Node:
        b, op, shape = self._b, node.op, (self.length, *node.shape)
        x, *others = (self._outside[operand] for operand in node.operands)
        match op:
            case ops.Reshape():
                return b.reshape(x, shape)
            case ops.Transpose(order):
                return b.transpose(x, (0, *(axis + 1 for axis in order)))
            case ops.Slice(starts, _, steps):
                return b.slice(x, (0, *starts), shape, (1, *steps))
            case ops.Reduce(kind, axes):
                return b.reduce(kind, x, [axis + 1 for axis in axes])
            case ops.Softmax(axis) | ops.Concat(axis):
                return b.apply(replace(op, axis=axis + 1), *map(self.stack, node.operands))
            case ops.Gather():
                return b.gather(x, others[0], 0)
            case ops.Dot():
                return b.dot(x, others[0])
        return b.apply(op, *(b.with_rank(operand, node.rank + 1) for operand in (x, *others)))


def _can_be_stacked(node: Node, varying: list[Node]) -> bool:
    """Its values for all trips must take about as much room as the loop's operands and results do."""
    op, first = node.op, node.operands[0]
    if isinstance(op, ops.Dot):
        return node.operands[1].rank == 2 and node.operands[1].constant is not None
    if isinstance(op, ops.Gather):
        return op.axis == 0 and first not in varying and _is_vector(node)
    if isinstance(op, Cellwise) and not isinstance(op, ops.Broadcast):
        return _is_vector(node) or any(x.shape == node.shape for x in varying)
    return isinstance(op, _SHIFTED)


def _is_vector(node: Node) -> bool:
    return len(long_axes(node.shape, tuple(range(node.rank)))) <= 1


def _cannot_fail(node: Node) -> bool:
    """Outside, it runs even if the loop makes no trip."""
    if node.kind in ("div", "mod", "pow"):
        return node.dtype.kind == "f"
    return isinstance(node.op, (ops.Constant, ops.Dims, ops.Iota, ops.Dot, Cellwise, *_SHIFTED))
