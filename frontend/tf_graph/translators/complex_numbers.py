"""Ops on complex tensors, which the IR holds as pairs of floats."""

from collections.abc import Sequence

from tf2ir.frontend.building import fft
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.fft import from_real, part
from tf2ir.frontend.building.operands import require_float
from tf2ir.frontend.tf_graph.translators.node import COMPLEX_PARTS, TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import BUILT_IN, translates
from tf2ir.frontend.translator_table import Outputs, as_list
from tf2ir.ir import ConversionError, Node
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term

_ALL = slice(None)
_BY_PARTS: dict[str, slice] = {
    **dict.fromkeys(("Add", "AddN", "AddV2", "Pack", "Sub"), _ALL),
    **dict.fromkeys(("BroadcastTo", "EnsureShape", "ExpandDims", "Reshape", "Squeeze", "Tile", "Transpose"), slice(1)),
    **dict.fromkeys(("Gather", "GatherNd", "GatherV2", "Slice", "SplitV", "StridedSlice", "Unpack"), slice(1)),
    **dict.fromkeys(("Cumsum", "Mean", "MirrorPad", "Neg", "Pad", "ReverseV2", "Roll", "Sum", "ZerosLike"), slice(1)),
    **dict.fromkeys(("Concat", "Fill", "Select", "SelectV2", "Split"), slice(1, None)),
    "ConcatV2": slice(-1),
    "PadV2": slice(None, None, 2),
}
"""The ops that treat the two parts alike, and which of their inputs are complex."""

_PRODUCTS = ("Mul", "MatMul", "BatchMatMul", "BatchMatMulV2")
_ADJOINTS = ("adj_x", "adj_y")


def translate_complex(b: FoldingBuilder, node: TensorFlowNode, inputs: Sequence[Node]) -> Outputs:
    """An op whose translator is for real tensors, on complex ones."""

    def real(*operands: Node) -> list[Node]:
        return as_list(BUILT_IN[node.op](b, node, operands))

    if node.op in _BY_PARTS:
        chosen = range(len(inputs))[_BY_PARTS[node.op]]
        halves = (real(*(part(b, x, which) if i in chosen else x for i, x in enumerate(inputs))) for which in (0, 1))
        return [b.complex(*parts) for parts in zip(*halves, strict=True)]
    if node.op in ("Rank", "Shape", "ShapeN", "Size"):
        return real(*(part(b, x, 0) for x in inputs))
    if node.op == "Cast" and len(inputs) == 1:
        return _cast(b, node, inputs[0])
    parts = [Term(b, part(b, x, which)) for x in inputs for which in (0, 1)]
    match parts:
        case [p, q, r, s] if node.op in _PRODUCTS:
            q, s = (-y if node.flag(name, False) else y for y, name in zip((q, s), _ADJOINTS, strict=True))
            pr, qs, ps, qr = (real(x.node, y.node)[0] for x, y in ((p, r), (q, s), (p, s), (q, r)))
            return b.complex(b.sub(pr, qs), b.add(ps, qr))
        case [p, q, r, s] if node.op in ("Div", "RealDiv"):
            scale = abs(r).apply("max", abs(s))
            r, s = r / scale, s / scale
            divisor = (r * r + s * s) * scale
            return b.complex(((p * r + q * s) / divisor).node, ((q * r - p * s) / divisor).node)
        case [p, q] if node.op == "Square":
            return b.complex((p * p - q * q).node, (p * q * 2).node)
        case [p, q] if node.op == "Exp":
            return b.complex(*((p.apply("exp") * q.apply(wave)).node for wave in ("cos", "sin")))
        case [p, q] if node.op in ("Cos", "Sin"):
            up, down = q.apply("expm1") * 0.5, (-q).apply("expm1") * 0.5
            sine, cosine = p.apply("sin"), p.apply("cos")
            first, second = (sine, cosine) if node.op == "Sin" else (cosine, -sine)
            return b.complex((first * (up + down + 1)).node, (second * (up - down)).node)
    raise ConversionError("the op is not supported on complex tensors; apply it to the real and imaginary parts")


def _cast(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    node.ignore("SrcT", "Truncate")
    parts = [part(b, x, 0), part(b, x, 1)] if node.dtype_name("SrcT") in COMPLEX_PARTS else [x]
    if (target := node.dtype_name("DstT")) not in COMPLEX_PARTS:
        require(target not in ("bool", "bfloat16"), f"a complex tensor cannot be cast to {target}")
        return b.cast(parts[0], node.dtype("DstT"))
    parts = [b.cast(y, COMPLEX_PARTS[target]) for y in parts]
    return b.complex(*parts) if len(parts) == 2 else from_real(b, parts[0])


@translates("Complex", complex_too=True)
def from_parts(b: FoldingBuilder, node: TensorFlowNode, real: Node, imaginary: Node) -> Node:
    require_float(real)
    either = b.constant(True), b.constant(False)  # a choice broadcasts each to the shape of both
    return b.complex(*(b.elementwise("select", which, real, imaginary) for which in either))


@translates("Real", "Imag", complex_too=True)
def one_part(b: FoldingBuilder, node: TensorFlowNode, z: Node) -> Node:
    return part(b, z, int(node.op == "Imag"))


@translates("Conj", complex_too=True)
def conjugate(b: FoldingBuilder, node: TensorFlowNode, z: Node) -> Node:
    return b.complex(part(b, z, 0), b.elementwise("neg", part(b, z, 1)))


@translates("Angle", complex_too=True)
def angle(b: FoldingBuilder, node: TensorFlowNode, z: Node) -> Node:
    return b.elementwise("atan2", part(b, z, 1), part(b, z, 0))


translates("ComplexAbs", complex_too=True)(lambda b, node, z: fft.magnitude(b, z))
