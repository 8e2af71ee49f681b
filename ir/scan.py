"""Builds a scan from a Python function."""

from collections.abc import Callable, Sequence

from tf2ir.ir import ops
from tf2ir.ir.builder import Builder
from tf2ir.ir.dims import Dim
from tf2ir.ir.graph import Graph, Node, Origin


def scan(
    b: Builder,
    step: Callable[..., Sequence[Node]],
    carried: Sequence[Node],
    scanned: Sequence[Node] = (),
    length: Dim | None = None,
    invariant: Sequence[Node] = (),
) -> list[Node]:
    """Run `step(builder, *carried, *items)` on each item of the `scanned` tensors, or else `length` times.

    The step returns the new carried values, then any items to stack. The scan returns the last carried values, then
    the stacks. The step may read any node of the graphs around it, which becomes an operand of the scan. A constant
    is copied into the body instead, unless it is listed as `invariant`.
    """
    inner = b.step_builder()
    types = [(x.dtype, x.shape) for x in carried] + [(x.dtype, x.shape[1:]) for x in scanned]
    inputs = [inner.input(f"in{index}", *each) for index, each in enumerate(types, 1)]
    body = inner.finish({f"out{index}": x for index, x in enumerate(step(inner, *inputs), 1)})
    body, captured = _closed(body, invariant)
    return b.scan(body, scanned[0].shape[0] if length is None else length, carried, scanned, captured)


def _closed(body: Graph, invariant: Sequence[Node]) -> tuple[Graph, list[Node]]:
    """Give a body inputs for the outer nodes that it reads, and list those nodes."""
    own = set(body.nodes)
    read = [x for node in body.nodes for x in node.operands] + list(body.outputs.values())
    outer = [x for x in read if x not in own and (x.operands or isinstance(x.op, ops.Input))]
    captured = list(dict.fromkeys([*invariant, *outer]))
    new = {x: x for x in body.inputs.values()}
    for index, x in enumerate(captured, len(new) + 1):
        new[x] = Node(ops.Input(f"in{index}", x.type), (), x.type, Origin())

    def inside(node: Node) -> Node:
        if node not in new:
            new[node] = node.with_operands(*map(inside, node.operands))
        return new[node]

    for node in body.nodes:
        inside(node)
    outputs = {name: inside(x) for name, x in body.outputs.items()}
    return Graph(tuple(new.values()), outputs, body.guards), captured
