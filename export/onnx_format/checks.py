"""Makes the file fail where a condition on sizes is broken, or an index is negative."""

from collections.abc import Iterator, Sequence

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.natives import op_type_of
from tf2ir.export.onnx_format.sizes import measure, size
from tf2ir.ir import Dim, Guard, Node, Origin, TensorType, symbol

_BROKEN = -3  # no index into one element, and no size for Expand even with 1 added


def check_guards(b: OnnxLowering, guards: Sequence[Guard]) -> Node | None:
    """Emit nodes that fail unless every guard holds and each size name has one value. They give the vector [0].

    A broken condition makes a Gather read out of bounds. ONNX Runtime's error names that node, which is named after
    the condition. OpenVINO reads a 0 there instead, so the index is added, and `after` fails on the negative verdict.
    """
    verdict = index = zero = b.dims([0])
    for text, relation, left, right in _conditions(b, guards):
        if relation == "==":
            index = b.elementwise("select", b.elementwise("equal", left, right), index, _BROKEN)
        else:
            index = b.elementwise("select", b.elementwise("less", left, right), _BROKEN, index)
        b.origin = Origin((f"the model needs {text}",))
        verdict = b.native("Gather", zero.type, verdict, index)
        b.origin = Origin()
    return None if verdict is zero else b.add(verdict, index)


def _conditions(b: OnnxLowering, guards: Sequence[Guard]) -> Iterator[tuple[str, str, Node, Node]]:
    for guard in (*guards, *(Guard(dim, ">=", least, "a pool's window") for dim, least in b.least_sizes)):
        reason = f" ({guard.reason})" if guard.reason else ""
        yield f"{guard}{reason}", guard.relation, size(b, guard.left), size(b, guard.right)
    for name, ((first, axis), *others) in b.places.items():
        dim = symbol(name)
        if axis is None and not b.facts.are_non_negative(first):
            yield f"{dim} >= 0 (a size that the data decides)", ">=", size(b, dim), size(b, 0)
        for x, axis in others:
            yield f"the same {dim} in all its inputs", "==", size(b, dim), measure(b, x, axis or 0)


def after(b: OnnxLowering, verdict: Node, x: Node) -> Node:
    """Make `x` depend on the checks, through a new axis of unknown length, which no optimizer can drop."""
    ones = b.add(verdict, b.dims([1] * (x.rank + 1)))
    return b.along_axes("Squeeze", x.type, b.native("Expand", TensorType(x.dtype, (1, *x.shape)), x, ones), [0])


def checked_indices(b: OnnxLowering, indices: Node, length: Dim) -> Node:
    """ONNX counts a negative index from the end. Here it goes so far out of range that the op fails."""
    # The last element of an empty axis is negative, but that index fails as it is.
    is_capped = op_type_of(indices) == "Min" and indices.operands[1] is b.dims([length - 1])
    if b.facts.are_non_negative(indices.operands[0] if is_capped else indices):
        return indices
    return b.elementwise("select", b.elementwise("less", indices, 0), np.iinfo(indices.dtype).max, indices)
