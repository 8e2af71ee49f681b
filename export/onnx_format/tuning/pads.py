"""A detector or a segmenter pads its input to a fixed size, which may be many times as large, and then scales it."""

from dataclasses import replace

import numpy as np

from tf2ir.export.onnx_format.convs import are_static_pads
from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.rewriting import Rewriter
from tf2ir.runtime.reference import evaluate


def arithmetic_first(b: Rewriter, op: ops.Elementwise, result: TensorType, *operands: Node) -> Node | None:
    """Work on the data alone, and pad with what the op gives for the pad's value."""
    for x, other in (operands, operands[::-1]):
        pad = x.op
        if not isinstance(pad, ops.Pad) or pad.mode != "constant" or all(map(are_static_pads, pad.pads)):
            continue
        if result == x.type and x.dtype == np.float32 and (number := other.splat) is not None:
            (value,) = evaluate(op, [np.array([pad.value if y is x else number], x.dtype) for y in operands])
            if np.isfinite(value) and b.graph.sole_user(b.source.operands[operands.index(x)]):
                inside = b.elementwise(op.function, *(x.operands[0] if y is x else number for y in operands))
                return b.apply(replace(pad, value=float(value)), inside)
    return None
