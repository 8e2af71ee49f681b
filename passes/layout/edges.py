"""Moves the change of layout from inside a body to outside its node, where it is paid once or cancels."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tf2ir.ir import Builder, Graph, Node, Origin, TensorType, TupleType, ops
from tf2ir.ir.ops.base import Order, inverse, permute
from tf2ir.ir.ops.control import Control
from tf2ir.ir.rewriting import all_nodes
from tf2ir.passes.layout.roles import erase_transposes, find_roles
from tf2ir.passes.loops.signature import Ports


def transpose_outside(
    channels_first: bool, normalize: Callable[..., Graph], b: Builder, op: Control, _: TupleType, *operands: Node
) -> Node | None:
    """Give a loop or branch operands and results in the layout of its convs, if its bodies then transpose less."""
    if not any(x.op.axis_rule is ops.AxisRule.SPATIAL for body in op.bodies for x in all_nodes(body)):
        return None
    ports, orders = Ports.of(op, operands), {}
    for body in op.bodies:
        views = erase_transposes(body)
        roles = find_roles(body, views)
        for node in (*body.inputs.values(), *body.outputs.values()):
            if views[node].root in roles:
                orders[node] = roles[views[node].root].after(views[node].order).order(channels_first)

    def order_of(*nodes: Node) -> Order:
        return next((orders[node] for node in nodes if node in orders), tuple(range(nodes[0].rank)))

    inward = [order_of(*x.inner, *(ports.outlets[i] if x.role == "carried" else ())) for i, x in ports.inlets.items()]
    carried = len(ports.carried())
    outward = inward[:carried] + [order_of(*inner) for inner in list(ports.outlets.values())[carried:]]
    if all(list(order) == sorted(order) for order in (*inward, *outward)):
        return None
    bodies = [normalize(_transposed(body, inward, outward), channels_first) for body in op.bodies]
    if _transposes(bodies) >= _transposes(op.bodies):
        return None
    given = [
        b.transpose(x, _stacked(order) if role == "scanned" else order)
        for (role, x, _), order in zip(ports.inlets.values(), inward, strict=True)
    ]
    if isinstance(op, ops.Scan):
        outward[carried:] = map(_stacked, outward[carried:])
    sizes = tuple((index, outward[index].index(axis), name) for index, axis, name in op.sizes)
    node = b.apply(replace(op.with_bodies(bodies), sizes=sizes), *ports.condition, *given)  # type: ignore[call-arg]
    return b.pack([b.transpose(x, inverse(order)) for x, order in zip(b.results(node), outward, strict=True)])


def _stacked(order: Order) -> Order:
    return (0, *(axis + 1 for axis in order))


def _transposes(bodies: Sequence[Graph]) -> int:
    return sum(isinstance(node.op, ops.Transpose) for body in bodies for node in body.nodes)


def _transposed(body: Graph, inward: Sequence[Order], outward: Sequence[Order]) -> Graph:
    b, rebuilt = Builder(body.guards), {}
    for (name, node), order in zip(body.inputs.items(), inward, strict=True):
        moved = b.apply(ops.Input(name, TensorType(node.dtype, permute(node.shape, order))))
        rebuilt[node] = b.transpose(moved, inverse(order))
    for node in body.nodes:
        if node not in rebuilt:
            b.origin = node.origin
            rebuilt[node] = b.apply(node.op, *(rebuilt[x] for x in node.operands))
    b.origin = Origin()
    outputs = zip(body.outputs.items(), outward, strict=True)
    return b.finish({name: b.transpose(rebuilt[node], order) for (name, node), order in outputs})
