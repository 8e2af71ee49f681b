"""The limits of a value that the ops before it prove, and the relus and clips that they make needless."""

import math

from tf2ir.ir import Builder, Node, ops
from tf2ir.ir.rewriting import merged_origin

_DEEPEST_SEARCH = 4
_UNBOUNDED = -math.inf, math.inf
_RANGES = {"relu": (0, math.inf), "abs": (0, math.inf), "exp": (0, math.inf)}
_PICKS_ELEMENTS = ("reshape", "transpose", "slice", "depth_to_space", "space_to_depth")


def bounds(node: Node, depth: int = _DEEPEST_SEARCH) -> tuple[float, float]:
    """Limits that hold for each element of a float value, NaN aside, however a back end rounds."""
    if node.dtype.kind != "f" or not depth:
        return _UNBOUNDED
    if node.kind == "clip":
        return _limits(node) or _UNBOUNDED
    is_max_pool = isinstance(node.op, ops.Pool) and node.op.kind == "max"
    if node.kind in _PICKS_ELEMENTS or is_max_pool:
        return bounds(node.operands[0], depth - 1)
    return _RANGES.get(node.kind, _UNBOUNDED)


def _limits(node: Node) -> tuple[float, float] | None:
    """Those of a relu, or of a clip to two numbers that are in order."""
    if node.kind != "clip":
        return _RANGES["relu"] if node.kind == "relu" else None
    low, high = (x.scalar for x in node.operands[1:])
    return (low, high) if low is not None and high is not None and low <= high else None


def clamped_once(b: Builder, node: Node) -> Node | None:
    """For a relu or a clip: its operand, if that is within its limits, or one clip for it and the one before it."""
    if (outer := _limits(node)) is None or (inner := bounds(x := node.operands[0])) == _UNBOUNDED:
        return None
    low, high = max(inner[0], outer[0]), min(inner[1], outer[1])
    if (low, high) == inner:
        return x
    if _limits(x) is None or low > high:
        return None
    b.origin = merged_origin([node, x])
    return b.elementwise("clip", x.operands[0], low, high)
