"""Rules for loops, branches, scatters and the sizes that the data decides."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tf2ir.export.mlir.lowering.extra_ops import Iterations, Row, WithRow
from tf2ir.export.mlir.lowering.movement import neutral
from tf2ir.ir import Builder, Dim, Graph, Node, TensorType, ops
from tf2ir.ir.tensor_type import TupleType
from tf2ir.passes.decompose.selection import replace_by_the_last

_MOST_SPARE_ROWS = 1 << 16


def carry_stacks(b: Builder, op: ops.Scan, result: TupleType, *operands: Node) -> Node | None:
    """Scan only the iteration's number. The body reads its items by it, and writes its own into carried stacks."""
    count, stop = op.carried, op.carried + op.scanned
    if op.sizes or (op.scanned and isinstance(operands[count].op, Iterations)):
        return None
    room = _most_iterations(b, op.length)
    stacks = [b.filled(0, stack.dtype, (room, *stack.shape[1:])) for stack in result.items[count:]]
    if op.length == 0:
        return b.pack([*operands[:count], *stacks])
    inner, old = b.enclosing(Builder(op.body.guards)), list(op.body.inputs.values())
    carried, so_far = _inputs(inner, "carried", old[:count]), _inputs(inner, "stack", stacks)
    iteration = inner.input("iteration", np.int64, [])
    wholes = [inner.input(f"whole{i}", x.dtype, (op.length, *x.shape)) for i, x in enumerate(old[count:stop])]
    invariant = _inputs(inner, "invariant", old[stop:])
    outputs = _replayed(inner, op.body, [*carried, *(inner.apply(Row(), x, iteration) for x in wholes), *invariant])
    filled = [inner.apply(WithRow(), stack, iteration, x) for stack, x in zip(so_far, outputs[count:], strict=True)]
    body = inner.finish({str(index): x for index, x in enumerate([*outputs[:count], *filled])})
    op = replace(op, body=body, carried=len(outputs), scanned=1)
    results = b.results(
        b.apply(op, *operands[:count], *stacks, b.apply(Iterations(op.length, iteration.dtype)), *operands[count:])
    )
    return b.pack([*results[:count], *(b.slice_axis(stack, 0, 0, op.length) for stack in results[count:])])


def _most_iterations(b: Builder, length: Dim) -> Dim:
    """A static bound if a guard sets one, as where the longest sequence of a batch decides the trip count."""
    limits = [guard.left - guard.right + length for guard in b.guards.all() if guard.relation == ">="]
    return min((n for n in limits if isinstance(n, int) and 0 < n <= _MOST_SPARE_ROWS), default=length)


def _inputs(b: Builder, prefix: str, like: Iterable[Node]) -> list[Node]:
    return [b.input(f"{prefix}{index}", x.dtype, x.shape) for index, x in enumerate(like)]


def _replayed(b: Builder, body: Graph, arguments: Iterable[Node]) -> list[Node]:
    values = dict(zip(body.inputs.values(), arguments, strict=True))
    for node in body.nodes:
        if node not in values:
            b.origin = node.origin
            values[node] = b.apply(node.op, *map(values.__getitem__, node.operands))
    return [values[x] for x in body.outputs.values()]


def row_as_gather(b: Builder, op: Row, result: TensorType, stack: Node, index: Node) -> Node:
    return b.gather(stack, index, 0)


def bind_int64(b: Builder, op: ops.BindSize, result: TensorType, x: Node) -> Node | None:
    return None if result.dtype == np.int64 else b.cast(b.apply(op, b.cast(x, np.int64)), result.dtype)


def unknown_scatter_as_reduction(
    b: Builder, op: ops.Scatter, result: TensorType, x: Node, indices: Node, updates: Node
) -> Node | None:
    """A loop cannot carry a tensor of unknown size, so each of its rows looks through all the updates."""
    if x.type.is_static or op.combine == "replace":
        return None if x.type.is_static else replace_by_the_last(b, op, result, x, indices, updates)
    kind, rank = {"add": "sum", "mul": "prod"}.get(op.combine, op.combine), x.rank + 1
    places = b.reshape(indices, (1, *indices.shape, *[1] * (rank - 2)))
    is_hit = b.elementwise("equal", b.positions(x.shape[0], 0, rank, indices.dtype), places)
    hits = b.elementwise("select", is_hit, updates, neutral(kind, x.dtype))
    return b.elementwise(op.combine, x, b.reduce(kind, hits, [1], keep_dims=False))
