"""Keeps apart the neighbours that IREE merges wrongly.

A fence is `max(x, min(x, 1))`, which is `x` to the bit. Unlike an `optimization_barrier` it takes unknown sizes, and
both dialects have it.
"""

from collections.abc import Callable, Iterator

import numpy as np

from tf2ir.export.mlir.lowering.extra_ops import Pick
from tf2ir.ir import Builder, Node, ops


def fence_moves(b: Builder, op: ops.Op, node: Node) -> Node | None:
    """IREE misplaces the elements of an insertion that it inserts again, or fails to compile it.

    It also cannot look elements up in a slice that has steps.
    """
    if _inserts(op):
        return _fence_operands(b, node, lambda x: isinstance(x.op, ops.Pad | ops.Concat))
    if isinstance(op, ops.Gather | Pick) or (isinstance(op, ops.Slice) and -1 in op.steps):
        return _fence_operands(b, node, lambda x: isinstance(x.op, ops.Slice) and max(x.op.steps, default=1) > 1)
    return None


def fence_widening(b: Builder, op: ops.Conv | ops.Dot, node: Node) -> Node | None:
    """In StableHLO, IREE merges an operand's cast into the op, and then takes unsigned values for signed ones."""
    return _fence_operands(
        b, node, lambda x: isinstance(x.op, ops.Cast) and x.operands[0].dtype.itemsize < x.dtype.itemsize
    )


def _inserts(op: ops.Op) -> bool:
    """Whether the op puts its data into a larger tensor."""
    if isinstance(op, ops.Conv | ops.Pool):
        return set(op.window.pads) != {(0, 0)} or set(op.window.input_dilations) != {1}
    return isinstance(op, ops.Pad | ops.Concat)


def _fence_operands(b: Builder, node: Node, clashes: Callable[[Node], bool]) -> Node | None:
    operands = tuple(_fenced(b, x) if any(map(clashes, _neighbours(x))) else x for x in node.operands)
    return None if operands == node.operands else b.apply(node.op, *operands)


def _fenced(b: Builder, x: Node) -> Node:
    number = b.cast(x, np.int8) if x.dtype == bool else x
    return b.cast(b.elementwise("max", number, b.elementwise("min", number, 1)), x.dtype)


def _neighbours(x: Node) -> Iterator[Node]:
    """`x`, and each node that takes its place if a compiler removes the ops that may be identities."""
    while True:
        yield x
        variables = [operand for operand in x.operands if _number(operand) not in (0, 1)]
        has_unit = x.kind in ("add", "sub", "mul", "div", "and", "or") or (x.kind == "max" and x.dtype.kind == "u")
        if x.kind in ("reshape", "transpose", "broadcast", "slice", "cast", "neg", "not"):
            x = x.operands[0]
        elif has_unit and len(variables) == 1:
            x = variables[0]
        else:
            return


def _number(x: Node) -> float | None:
    """The value of a constant whose elements are all the same."""
    elements = (x.operands[0] if isinstance(x.op, ops.Broadcast) else x).constant
    return elements.flat[0] if elements is not None and elements.size and elements.min() == elements.max() else None
