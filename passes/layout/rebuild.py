"""Rebuilds a graph from the variants that a plan has chosen, with a transpose wherever two orders meet."""

from tf2ir.ir import Builder, Graph, Node, Origin, ops
from tf2ir.ir.ops.base import Order, inverse, permute
from tf2ir.ir.rewriting import remove_dead_nodes
from tf2ir.ir.tensor_type import Array
from tf2ir.passes.constants import apply_folded, is_weight
from tf2ir.passes.layout.choices import LayoutChoices, Variant
from tf2ir.passes.simplification import long_axes


def rebuild(plan: LayoutChoices, variants: dict[Node, Variant]) -> Graph:
    rebuilder = _Rebuilder(plan)
    for node, variant in variants.items():
        rebuilder.add(node, variant)
    outputs = {name: rebuilder.fetch(node, tuple(range(node.rank))) for name, node in plan.graph.outputs.items()}
    return remove_dead_nodes(rebuilder.builder.finish(outputs))


def transposed_origin(origin: Origin, order: Order) -> Origin:
    """Return the origin of a node that holds another's value, transposed."""
    order = order if origin.order is None else permute(origin.order, order)
    is_identity = order == tuple(range(len(order)))
    return Origin(origin.nodes, origin.tensor, None if is_identity or origin.tensor is None else order)


class _Rebuilder:
    def __init__(self, plan: LayoutChoices) -> None:
        self.plan = plan
        self.builder = Builder(plan.graph.guards)
        self._held: dict[Node, dict[Order, Node]] = {}
        self._columns: dict[Node, Array] = {}
        self._own_transposes = {(view.root, view.order): node for node, view in plan.views.items()}

    def add(self, node: Node, variant: Variant) -> None:
        b, op = self.builder, variant.op
        if not node.operands:
            self._held[node] = {variant.result: b.adopt(node)}
            return
        is_reshape = isinstance(op, ops.Reshape)
        operands = [self.fetch(x, order, is_reshape) for x, order in zip(node.operands, variant.operands, strict=True)]
        if node in self.plan.flattened:
            columns = self.plan.flat_order(node, variant)
            if (columns[1:] < columns[:-1]).any():
                self._columns.update(dict.fromkeys([node, *self.plan.flattened[node]], columns))
        if node in self._columns:
            operands = [self._follow_columns(node, x) for x in operands]
        if isinstance(node.op, ops.Dot) and isinstance(op, ops.Conv):
            b.origin = Origin(operands[1].origin.nodes)
            operands[1] = apply_folded(b, ops.Reshape(operands[1].shape + (1,) * (node.rank - 2)), operands[1])
        is_shuffled = node in self._columns and not isinstance(op, ops.Dot)
        b.origin = Origin(node.origin.nodes) if is_shuffled else transposed_origin(node.origin, variant.result)
        self._held[node] = {variant.result: b.apply(op, *operands)}

    def fetch(self, value: Node, order: Order, any_shape: bool = False) -> Node:
        """Return the value transposed by `order`; with `any_shape`, the same elements in the same sequence will do."""
        root = self.plan.views[value].root
        order = permute(self.plan.views[value].order, order)
        held = self._held[root]
        if order not in held:
            wanted = long_axes(root.shape, order)
            alike = next((node for other, node in held.items() if long_axes(root.shape, other) == wanted), None)
            if alike is not None and any_shape:
                return alike
            own = self._own_transposes.get((root, order))
            origin = transposed_origin(root.origin, order) if own is None else own.origin
            self.builder.origin = Origin(origin.nodes)  # a quantized weight takes several nodes, and the last holds it
            first_order, first = next(iter(held.items()))
            op = (
                ops.Reshape(permute(root.shape, order))
                if alike
                else ops.Transpose(permute(inverse(first_order), order))
            )
            held[order] = apply_folded(self.builder, op, alike or first)
            self.builder.mark(held[order], origin.tensor, origin.order)
        return held[order]

    def _follow_columns(self, reader: Node, operand: Node) -> Node:
        """Reorder a weight as the flattened value that it meets was."""
        axis = 0 if isinstance(reader.op, ops.Dot) else 1
        if not is_weight(operand) or operand.shape[axis] == 1:
            return operand
        self.builder.origin = Origin(operand.origin.nodes)
        return apply_folded(self.builder, ops.Gather(axis), operand, self.builder.constant(self._columns[reader]))
