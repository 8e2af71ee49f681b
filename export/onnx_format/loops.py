"""Loops and branches.

A scan is a Loop too: ONNX Runtime's Scan cannot run zero times, and no Scan can carry a value that changes its shape.
"""

from collections.abc import Sequence

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.sizes import INT64, after, check_guards
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Graph, Node, TensorType, ops, symbol
from tf2ir.ir.dims import at_least, maximum
from tf2ir.ir.ops.control import Loop
from tf2ir.ir.rewriting import remove_dead_nodes
from tf2ir.ir.tensor_type import TupleType


def scan(b: OnnxLowering, op: ops.Scan, result: TupleType, *operands: Node) -> Node:
    first, stop = op.carried, op.carried + op.scanned
    if op.length == 0 and not op.sizes:
        return b.pack([*operands[:first], *(b.full(stack, 0) for stack in result.items[first:])])
    inner, iteration, (go_on, *carried) = _open_loop(b, op, first=0)
    items = [_item(inner, x, iteration) for x in operands[first:stop]]
    body = _subgraph(inner, op.body, [*carried, *items, *operands[stop:]], go_on)
    results = b.enclose("Loop", result.items, b.dims(op.length), None, *operands[:first], body=body)
    if not at_least(op.length, 1) and b.works_around("reshape_after_loop"):
        results[first:] = [_shaped_without_iterations(b, op, x) for x in results[first:]]
    return b.pack(results)


def while_(b: OnnxLowering, op: ops.While, result: TupleType, *operands: Node) -> Node:
    count, stopped = op.carried_count, b.constant(False)
    if count == 1:
        return b.pack([stopped])
    inner, _, carried = _open_loop(b, op, first=1)
    body = _subgraph(inner, op.body, [*carried, *operands[count:]])
    return b.pack([stopped, *b.enclose("Loop", result.items[1:], None, *operands[:count], body=body)])


def if_(b: OnnxLowering, op: ops.If, result: TupleType, condition: Node, *operands: Node) -> Node:
    chosen, other = (_subgraph(b.body(), body, operands) for body in op.bodies)
    return b.pack(b.enclose("If", result.items, condition, then_branch=chosen, else_branch=other))


def _open_loop(b: OnnxLowering, op: Loop, first: int) -> tuple[OnnxLowering, Node, list[Node]]:
    """The body's builder, its trip count, and its condition before the carried values from `first` on."""
    inner = b.body()
    iteration = inner.input("iteration", INT64, [])
    b.facts.non_negative.add(iteration)
    inputs = [inner.input("go_on", bool, [])]
    for index, x in enumerate(list(op.body.inputs.values())[first : op.carried_count]):
        inputs.append(inner.input(f"carried_{index}", x.dtype, x.shape))
    for index, axis, name in op.local_sizes:
        inner.locate(name, inputs[1 + index - first], axis)
    return inner, iteration, inputs


def _item(b: OnnxLowering, x: Node, iteration: Node) -> Node:
    source = x.operands[0] if op_name(x) == "Cast" else x
    is_counter = x.rank == 1 and x.constant is not None and np.array_equal(x.constant, np.arange(x.constant.size))
    if is_counter or op_name(source) == "Range":
        return b.cast(iteration, x.dtype)
    return b.native("Gather", TensorType(x.dtype, x.shape[1:]), x, iteration, axis=0)


def _subgraph(b: OnnxLowering, body: Graph, inputs: Sequence[Node], *leading: Node) -> Graph:
    """The body on the given inputs, with `leading` before its outputs."""
    outputs = [*leading, *b.lower(body, dict(zip(body.inputs.values(), inputs, strict=True))).values()]
    if verdict := check_guards(b, body.guards):
        outputs[0] = after(b, verdict, outputs[0])
    return remove_dead_nodes(b.finish({f"result_{index}": x for index, x in enumerate(outputs)}))


def _shaped_without_iterations(b: OnnxLowering, op: ops.Scan, stack: Node) -> Node:
    """State the sizes of a stack that may have no items. To Reshape, 0 keeps a size."""
    inner = {symbol(name) for *_, name in op.sizes}
    if all(isinstance(n, int) or n in inner for n in stack.shape[1:]):
        return stack
    return b.native("Reshape", stack.type, stack, b.dims([0 if n in inner else maximum(n, 0) for n in stack.shape]))
