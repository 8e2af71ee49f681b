"""Matrix products."""

import re

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.diagonals import Band, matrix_diag_part
from tf2ir.frontend.building.operands import as_term, element_list, require_rank
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Node
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import require
from tf2ir.ir.window import reorder

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_MAX_EQUATION_LENGTH = 200


@translates("MatMul")
def mat_mul(b: FoldingBuilder, node: TensorFlowNode, x: Node, y: Node) -> Node:
    require_rank(x, 2, "the first matrix")
    require_rank(y, 2, "the second matrix")
    return b.dot(
        transposed_matrices(b, x, node.flag("transpose_a", False)),
        transposed_matrices(b, y, node.flag("transpose_b", False)),
    )


@translates("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_mat_mul(b: FoldingBuilder, node: TensorFlowNode, x: Node, y: Node) -> Node:
    require(min(x.rank, y.rank) >= 2, f"the operands must have rank 2 or more, not {x.type} and {y.type}")
    x, y = (b.cast(operand, node.dtype("Tout", operand.dtype)) for operand in (x, y))
    return b.dot(
        transposed_matrices(b, x, node.flag("adj_x", False)), transposed_matrices(b, y, node.flag("adj_y", False))
    )


def transposed_matrices(b: FoldingBuilder, x: Node, flip: bool) -> Node:
    return b.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2)) if flip else x


@translates("Einsum", "XlaEinsum")
def einsum(b: FoldingBuilder, node: TensorFlowNode, *operands: Node) -> Node:
    terms, result = _parse_equation(node.text("equation").replace(" ", ""), operands)
    reduced = []
    for index, (x, term) in enumerate(zip(operands, terms, strict=True)):
        x, term = _without_repeats(b, x, term)
        needed = result + "".join(terms[:index] + terms[index + 1 :])
        x = b.reduce("sum", x, [axis for axis, letter in enumerate(term) if letter not in needed], keep_dims=False)
        reduced.append((x, _among(term, needed)))
    x, letters = reduced[0] if len(reduced) == 1 else _contract(b, *reduced[0], *reduced[1], result)
    return b.transpose(x, reorder(letters, result))


def _parse_equation(equation: str, operands: tuple[Node, ...]) -> tuple[list[str], str]:
    """The letters of each operand's axes and of the result's. An ellipsis becomes letters of its own."""
    is_sound = len(equation) <= _MAX_EQUATION_LENGTH and bool(re.fullmatch(f"{_TERM}(,{_TERM})?->{_TERM}", equation))
    *terms, result = re.split(",|->", equation)
    require(is_sound and len(terms) == len(operands), f"{equation!r} is no equation for {len(operands)} operands")
    spans = [max(x.rank - len(term) + 3, 0) if "..." in term else 0 for x, term in zip(operands, terms, strict=True)]
    unnamed = "".join(chr(0x100 + axis) for axis in range(max(spans)))
    terms = [term.replace("...", unnamed[len(unnamed) - span :]) for term, span in zip(terms, spans, strict=True)]
    result = result.replace("...", unnamed)
    fits = [len(term) for term in terms] == [x.rank for x in operands] and set(result) <= set("".join(terms))
    require(fits, f"the equation {equation!r} does not fit {[x.type for x in operands]}")
    require(len(set(result)) == len(result), f"the equation {equation!r} repeats a letter in its result")
    return terms, result


def _without_repeats(b: FoldingBuilder, x: Node, term: str) -> tuple[Node, str]:
    """Takes the diagonal for each letter that a term has twice."""
    while repeated := next((letter for letter in term if term.count(letter) > 1), None):
        pair = [term.index(repeated), term.rindex(repeated)]
        others = [axis for axis in range(x.rank) if axis not in pair]
        b.guards.equal(x.shape[pair[0]], x.shape[pair[1]], f"the sizes of axis {repeated!r}")
        x = matrix_diag_part(b, b.transpose(x, others + pair), Band(), b.constant(0, x.dtype))
        term = "".join(term[axis] for axis in others) + repeated
    return x, term


def _among(letters: str, others: str) -> str:
    return "".join(letter for letter in letters if letter in others)


def _contract(b: FoldingBuilder, x: Node, left: str, y: Node, right: str, result: str) -> tuple[Node, str]:
    shared = _among(left, right)
    batch, summed = _among(shared, result), "".join(letter for letter in shared if letter not in result)
    rows, columns = ("".join(letter for letter in term if letter not in shared) for term in (left, right))

    def matrices(z: Node, term: str, *groups: str) -> Node:
        sizes = dict(zip(term, z.shape, strict=True))
        z = b.transpose(z, reorder(term, "".join(groups)))
        return b.reshape(z, [product(sizes[letter] for letter in group) for group in groups])

    for letter in summed:
        b.guards.equal(x.shape[left.index(letter)], y.shape[right.index(letter)], f"the sizes of axis {letter!r}")
    # Against one matrix the rows need no merging, which keeps an image an image.
    row_groups = [rows] if batch or not rows else list(rows)
    full = b.dot(matrices(x, left, *batch, *row_groups, summed), matrices(y, right, *batch, summed, columns))
    own = [x.shape[left.index(letter)] for letter in rows] + [y.shape[right.index(letter)] for letter in columns]
    return b.reshape(full, (*full.shape[: len(batch)], *own)), batch + rows + columns


@translates("MatrixBandPart")
def band_part(b: FoldingBuilder, node: TensorFlowNode, x: Node, lower: Node, upper: Node) -> Node:
    require(x.rank >= 2, f"the input must have rank 2 or more, not {x.type}")
    row, column = (b.positions(x.shape[axis], axis, x.rank) for axis in (-2, -1))
    for operand, distance in ((lower, b.sub(row, column)), (upper, b.sub(column, row))):
        width = as_term(b, element_list(b, operand, "the band's width", 1)[0])
        if (is_whole := width < 0).node.constant is None:  # A negative width keeps the whole triangle.
            x = (is_whole | (width >= distance)).choose(x, 0).node
        elif not is_whole.node.constant:
            x = (width >= distance).choose(x, 0).node
    return x
