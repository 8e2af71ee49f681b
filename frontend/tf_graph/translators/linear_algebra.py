"""Diagonals, and the cross product."""

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.computed_sizes import Computed, Element
from tf2ir.frontend.building.diagonals import Band, matrix_diag, matrix_diag_part, matrix_set_diag
from tf2ir.frontend.building.operands import as_term, element_list
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Dim, Node
from tf2ir.ir.dims import maximum, minimum, product
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term

_ALIGNMENTS = ("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT")

translates("MatrixDiag")(lambda b, node, x: matrix_diag(b, x))
translates("MatrixSetDiag")(lambda b, node, x, diagonal: matrix_set_diag(b, x, diagonal))


def _signed(b: FoldingBuilder, element: Element) -> Dim:
    """A computed number of either sign, as the difference of two sizes."""
    if not isinstance(element, Computed):
        return element
    number = as_term(b, element)
    return b.size(number.apply("max", 0).node) - b.size((-number).apply("max", 0).node)


def _band(b: FoldingBuilder, node: TensorFlowNode, k: Node, is_single: bool = False) -> Band:
    """Whether two computed bounds are equal decides a rank, so they are held apart unless the band `is_single`."""
    bounds = [_signed(b, element) for element in element_list(b, k, "k")]
    require(1 <= len(bounds) <= 2, f"k must be one diagonal, or a low and a high one, not {bounds}")
    if is_single:
        bounds = [b.guards.equal(bounds[0], bounds[-1], "the bounds of k, for one diagonal")]
    elif bounds[0] != bounds[-1]:
        b.guards.at_least(bounds[-1], bounds[0] + 1, "the high bound of k must be above the low one")
    return Band(
        bounds[0], bounds[-1], node.choice("align", _ALIGNMENTS, "RIGHT_LEFT" if "V3" in node.op else "LEFT_LEFT")
    )


@translates("MatrixDiagV2", "MatrixDiagV3")
def banded(b: FoldingBuilder, node: TensorFlowNode, x: Node, k: Node, height: Node, width: Node, filler: Node) -> Node:
    band = _band(b, node, k, is_single=x.rank == 1)
    own_axes = 1 + len(band.own_axis)
    require(x.rank >= own_axes, f"{x.type} has too few axes for {band.count} diagonals")
    least = x.shape[-1] - minimum(band.high, 0), x.shape[-1] + maximum(band.low, 0)
    given = [as_term(b, element_list(b, size, "the matrix's size", 1)[0]) for size in (height, width)]
    is_square = (given[0] < 0) & (given[1] < 0)
    sizes = [
        b.size((size < 0).choose(is_square.choose(b.dims(maximum(*least)), b.dims(low)), size).node)
        for size, low in zip(given, least, strict=True)
    ]
    return matrix_set_diag(b, b.broadcast(b.reshape(filler, ()), (*x.shape[:-own_axes], *sizes)), x, band)


@translates("MatrixSetDiagV2", "MatrixSetDiagV3")
def with_band(b: FoldingBuilder, node: TensorFlowNode, x: Node, packed: Node, k: Node) -> Node:
    band = _band(b, node, k, is_single=packed.rank < x.rank)
    result = matrix_set_diag(b, x, packed, band)
    band.require_fit(b, *x.shape[-2:])  # MatrixDiag, unlike this op, takes diagonals that lie outside
    return result


@translates("MatrixDiagPart")
def diagonal_of(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return matrix_diag_part(b, x, Band(), b.constant(0, x.dtype))


@translates("MatrixDiagPartV2", "MatrixDiagPartV3")
def band_of(b: FoldingBuilder, node: TensorFlowNode, x: Node, k: Node, filler: Node) -> Node:
    return matrix_diag_part(b, x, _band(b, node, k), filler)


@translates("Diag")
def tensor_from_diagonal(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return b.reshape(matrix_diag(b, b.reshape(x, [x.type.size])), x.shape * 2)


@translates("DiagPart")
def diagonal_of_tensor(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    half = x.shape[: x.rank // 2]
    require(x.rank > 0 and x.rank % 2 == 0, f"the rank of {x.type} must be even")
    for size, other in zip(half, x.shape[len(half) :], strict=True):
        b.guards.equal(size, other, "the two halves of the shape")
    return b.reshape(diagonal_of(b, node, b.reshape(x, [product(half)] * 2)), half)


@translates("Cross")
def cross(b: FoldingBuilder, node: TensorFlowNode, x: Node, y: Node) -> Node:
    left, right = (Term(b, z).columns(3, "the vectors") for z in (x, y))
    return b.concat([(left[i - 2] * right[i - 1] - left[i - 1] * right[i - 2]).node for i in range(3)], -1)
