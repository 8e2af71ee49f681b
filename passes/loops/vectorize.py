"""Computes outside a loop, for all its iterations at once, a value of its body that depends on nothing carried."""

from dataclasses import replace

from tf2ir.ir import Builder, Dim, Node, Origin, ops
from tf2ir.ir.dims import at_least, names_in
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.base import Pointwise
from tf2ir.passes.loops.signature import Ports
from tf2ir.passes.simplification import long_axes

_SHIFTED = (ops.Reshape, ops.Transpose, ops.Slice, ops.Reduce, ops.Softmax, ops.Concat)


class Vectorizer:
    """`varies[node]` is there for each node that can leave: true if it differs from iteration to iteration.

    Outside, a node runs even if the loop does not. So only one that cannot fail, on its values or its sizes, can leave.
    """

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
            if is_inner or (varying and not _can_be_stacked(node, varying)):
                continue
            if _cannot_fail(node, varying) and (at_least(self.length, 1) or _fits_any_sizes(node, b.guards)):
                self.varies[node] = bool(varying)

    def outside(self, node: Node) -> Node:
        """Compute the node outside the loop, with the iterations as a new first axis if it varies."""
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
        """Stack the node's values of all iterations, even if they are the same."""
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
    """Its values for all iterations must take about as much room as the loop's operands and results do."""
    op, first = node.op, node.operands[0]
    if isinstance(op, ops.Dot):
        return node.operands[1].rank == 2 and node.operands[1].constant is not None
    if isinstance(op, ops.Gather):
        return op.axis == 0 and first not in varying and _is_vector(node)
    if isinstance(op, Pointwise) and not isinstance(op, ops.Broadcast):
        return _is_vector(node) or any(x.shape == node.shape for x in varying)
    return isinstance(op, _SHIFTED)


def _is_vector(node: Node) -> bool:
    return len(long_axes(node.shape, tuple(range(node.rank)))) <= 1


def _cannot_fail(node: Node, varying: list[Node]) -> bool:
    """Whether the op is known to take any values. A varying operand has none if the loop does not run."""
    if node.kind in ("div", "mod", "pow") and node.dtype.kind != "f":
        second = node.operands[1]
        return second in varying or (second.constant is not None and bool((second.constant > 0).all()))
    match node.op:
        case ops.Gather():
            return node.operands[1] in varying
        case ops.Reduce("argmax" | "argmin", (axis,)):
            return at_least(node.operands[0].shape[axis], 1)
        case ops.FakeQuantize():
            return all(x.constant is not None for x in node.operands[1:])
    return not node.can_fail


def _fits_any_sizes(node: Node, outer: Guards) -> bool:
    """Whether the op asks no more of its sizes than holds outside the loop."""
    given = {size for x in node.operands for size in x.shape}
    if not all(size in given or at_least(size, 0) for size in node.shape):
        return False
    if isinstance(cut := node.op, ops.Slice):
        return all(map(_stays_inside, node.operands[0].shape, cut.starts, cut.sizes, cut.steps))
    needed = Guards()
    node.op.infer([x.type for x in node.operands], needed)
    return not needed.all() or len(Guards([*outer.all(), *needed.all()]).all()) == len(outer.all())


def _stays_inside(length: Dim, start: Dim, size: Dim, step: int) -> bool:
    last = start + (size - 1) * step
    low, high = (start, last) if step > 0 else (last, start)
    return at_least(low, 0) and at_least(length - 1, high)
