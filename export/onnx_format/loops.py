"""Loops and branches.

A scan is a Loop too: ONNX Runtime's Scan cannot run zero times, and no Scan can carry a value that changes its shape.
At known sizes it is a Scan for the sake of tract, which has no Loop.
"""

from collections.abc import Sequence

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.ranges import SIZE
from tf2ir.export.onnx_format.sizes import INT64, after, check_guards
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Graph, Node, TensorType, ops, symbol
from tf2ir.ir.dims import at_least, maximum
from tf2ir.ir.ops.control import Loop
from tf2ir.ir.rewriting import all_nodes, remove_dead_nodes
from tf2ir.ir.tensor_type import TupleType, static


def scan(b: OnnxLowering, op: ops.Scan, result: TupleType, *operands: Node) -> Node:
    first, stop = op.carried, op.carried + op.scanned
    if op.length == 0 and not op.sizes:
        return b.pack([*operands[:first], *(b.full(stack, 0) for stack in result.items[first:])])
    if b.works_around("scan_for_loop") and _suits_scan(b, op, result, len(operands) > stop):
        return _as_scan(b, op, result, *operands)
    inner, iteration, (go_on, *carried) = _open_loop(b, op, first=0)
    items = [_item(inner, x, iteration) for x in operands[first:stop]]
    body = _subgraph(inner, op.body, [*carried, *items, *operands[stop:]], go_on)
    results = b.enclose(
        "Loop", result.items, b.dims(op.length), b.constant(True), *_own(b, operands[:first]), body=body
    )
    if not at_least(op.length, 1) and b.works_around("slice_after_loop"):
        bounds = b.dims([0]), b.dims([op.length]), b.dims([0])
        results[first:] = [b.native("Slice", x.type, x, *bounds) for x in results[first:]]
    if not at_least(op.length, 1) and b.works_around("reshape_after_loop"):
        results[first:] = [_shaped_without_iterations(b, op, x) for x in results[first:]]
    return b.pack([b.full(x.type, 0) if 0 in x.shape else x for x in results])


def _suits_scan(b: OnnxLowering, op: ops.Scan, result: TupleType, has_invariants: bool) -> bool:
    """OpenVINO cannot load a Scan whose body reads an outer value, as it would a weight that the file holds once."""
    is_fixed = isinstance(op.length, int) and op.length > 0 and all(x.is_static and x.size for x in result.items)
    if not is_fixed or op.local_sizes:
        return False
    if not b.works_around("closed_scans"):
        return True
    return not (has_invariants or any(op.named_sizes()) or any(x in b.weights_held_once for x in all_nodes(op.body)))


def _as_scan(b: OnnxLowering, op: ops.Scan, result: TupleType, *operands: Node) -> Node:
    """Scan counts by its scanned operands, so it gets one if it has none."""
    first, stop, inner = op.carried, op.carried + op.scanned, b.body()
    scanned = operands[first:stop] or [b.constant(np.zeros(static(op.length), np.float32))]
    carried = [inner.input(f"carried_{k}", x.dtype, x.shape) for k, x in enumerate(operands[:first])]
    items = [inner.input(f"item_{k}", x.dtype, x.shape[1:]) for k, x in enumerate(scanned)]
    body = _subgraph(inner, op.body, [*carried, *items[: op.scanned], *operands[stop:]])
    attributes = {"num_scan_inputs": len(scanned)}
    return b.pack(
        b.enclose("Scan", result.items, *_own(b, operands[:first]), *scanned, attributes=attributes, body=body)
    )


def _own(b: OnnxLowering, starts: Sequence[Node]) -> list[Node]:
    """The first values of a loop, which may write over them. OpenCV would merge copies that had equal operands."""

    def copy(x: Node) -> Node:
        if x.rank:
            end = b.dims([np.iinfo(np.int32).max - next(b.facts.serial_numbers)])
            return b.native("Slice", x.type, x, b.dims([0]), end)
        no_sizes = Node(ops.Constant(np.zeros(0, INT64)), (), TensorType(INT64, (0,)), b.origin)
        return b.native("Reshape", x.type, x, b.kept(no_sizes))

    return [copy(x) if x.constant is None and b.works_around("copy_loop_operands") else x for x in starts]


def while_(b: OnnxLowering, op: ops.While, result: TupleType, *operands: Node) -> Node:
    count, stopped = op.carried_count, b.constant(False)
    if count == 1:
        return b.pack([stopped])
    inner, _, carried = _open_loop(b, op, first=1)
    body = _subgraph(inner, op.body, [*carried, *operands[count:]])
    return b.pack([stopped, *b.enclose("Loop", result.items[1:], None, *_own(b, operands[:count]), body=body)])


def if_(b: OnnxLowering, op: ops.If, result: TupleType, condition: Node, *operands: Node) -> Node:
    chosen, other = (_subgraph(b.body(), body, operands) for body in op.bodies)
    return b.pack(b.enclose("If", result.items, condition, then_branch=chosen, else_branch=other))


def _open_loop(b: OnnxLowering, op: Loop, first: int) -> tuple[OnnxLowering, Node, list[Node]]:
    """The body's builder, its trip count, and its condition before the carried values from `first` on."""
    inner = b.body()
    iteration = inner.input("iteration", INT64, [])
    b.facts.non_negative.add(iteration)
    b.facts.ranges.known[iteration] = SIZE
    inputs = [inner.input("go_on", bool, [])]
    for index, x in enumerate(list(op.body.inputs.values())[first : op.carried_count]):
        inputs.append(inner.input(f"carried_{index}", x.dtype, x.shape))
    for index, axis, name in op.local_sizes:
        inner.locate(name, inputs[1 + index - first], axis)
    if b.works_around("scalar_iteration"):
        iteration = inner.native("Reshape", iteration.type, iteration, inner.constant([], INT64))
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
    if b.works_around("reshape_in_subgraph") and any(isinstance(x.op, ops.Conv | ops.Pool) for x in body.nodes):
        outputs = [b.native("Reshape", x.type, x, b.dims(_kept_sizes(x))) if x.rank > 2 else x for x in outputs]
    if verdict := check_guards(b, body.guards):
        outputs[0] = after(b, verdict, outputs[0])
    return remove_dead_nodes(b.finish({f"result_{index}": x for index, x in enumerate(outputs)}))


def _kept_sizes(x: Node) -> list[int]:
    return [size if isinstance(size, int) else 0 for size in x.shape]


def _shaped_without_iterations(b: OnnxLowering, op: ops.Scan, stack: Node) -> Node:
    """State the sizes of a stack that may have no items. To Reshape, 0 keeps a size."""
    inner = {symbol(name) for *_, name in op.sizes}
    if all(isinstance(n, int) or n in inner for n in stack.shape[1:]):
        return stack
    return b.native("Reshape", stack.type, stack, b.dims([0 if n in inner else maximum(n, 0) for n in stack.shape]))
