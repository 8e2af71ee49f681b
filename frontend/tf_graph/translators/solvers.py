"""Determinants, factorizations and systems of equations. Each is a scan with one iteration for each column."""

import math

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.diagonals import matrix_diag
from tf2ir.frontend.building.operands import require_float, scalar
from tf2ir.frontend.tf_graph.translators.matrices import transposed_matrices
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Builder, Dim, Node
from tf2ir.ir.dims import at_least, minimum
from tf2ir.ir.ops.base import require, with_item
from tf2ir.ir.scan import scan
from tf2ir.ir.terms import Term, take


def _matrices(b: FoldingBuilder, x: Node, is_square: bool = False) -> Node:
    require_float(x)
    require(x.rank >= 2, f"the matrices must have rank 2 or more, not {x.type}")
    if is_square:
        length = b.guards.equal(x.shape[-2], x.shape[-1], "the sides of a square matrix")
        x = b.reshape(x, (*x.shape[:-2], length, length))
    return b.widened(x)


def _steps(b: FoldingBuilder, count: Dim) -> list[Node]:
    """Give each iteration its number as a vector, with which a gather keeps its axis."""
    return [b.positions(count, 0, 2)]


def _rows(b: FoldingBuilder, stacked: Node) -> Node:
    """Make matrices of the rows that a scan has stacked."""
    count, *batch, _, width = stacked.shape
    return b.transpose(b.reshape(stacked, (count, *batch, width)), [*range(1, len(batch) + 1), 0, len(batch) + 1])


def _identity(b: FoldingBuilder, like: Node, length: Dim) -> Node:
    return matrix_diag(b, b.filled(1, like.dtype, (*like.shape[:-2], length)))


def _flipped(b: FoldingBuilder, x: Node) -> Node:
    return transposed_matrices(b, x, True)


@translates("MatrixDeterminant")
def determinant(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return b.cast(b.reduce("prod", _eliminated(b, x)[1], [-2, -1], keep_dims=False), x.dtype)


@translates("LogMatrixDeterminant")
def log_determinant(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> list[Node]:
    pivots = Term(b, _eliminated(b, x)[1])
    parts = pivots.apply("sign").reduce("prod", -2), abs(pivots).apply("log").reduce("sum", -2)
    return [part.reshape(x.shape[:-2]).astype(x.dtype).node for part in parts]


@translates("MatrixInverse")
def inverse_matrix(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return solve(b, node, x, _identity(b, x, _matrices(b, x).shape[-1]))


@translates("MatrixSolve")
def solve(b: FoldingBuilder, node: TensorFlowNode, x: Node, right: Node) -> Node:
    both = _eliminated(b, transposed_matrices(b, _matrices(b, x), node.flag("adjoint", False)), b.widened(right))[0]
    return b.cast(b.slice_axis(both, -1, x.shape[-1], right.shape[-1]), x.dtype)


def _eliminated(b: FoldingBuilder, x: Node, *right: Node) -> tuple[Node, Node]:
    """Run Gauss-Jordan on the largest pivots. Give `[x, right]` at its end, and the pivots, negated at each swap."""
    x = _matrices(b, x, is_square=True)
    length = x.shape[-1]

    def eliminate(inner: Builder, matrices: Node, step: Node) -> list[Node]:
        table, row = Term(inner, matrices), Term(inner, inner.positions(length, -2, x.rank))
        pivot_row = (row >= step).choose(abs(take(table, step, -1)), -1).reduce("argmax", -2)
        is_here, is_pivot = row == step, row == pivot_row
        chosen = is_pivot.choose(table, 0).reduce("sum", -2)
        table = is_pivot.choose(take(table, step, -2), table)
        pivot = take(chosen, step, -1)
        # The determinant of a singular matrix is 0, and its inverse must not look like one.
        scaled = chosen / (pivot if right else (pivot == 0).choose(1, pivot))
        table = is_here.choose(scaled, table - scaled * take(table, step, -1))
        return [table.node, (pivot_row == step).choose(pivot, -pivot).node]

    last, pivots = scan(b, eliminate, [b.concat([x, *right], -1)], _steps(b, length))
    return last, _rows(b, pivots)


def _substituted(b: FoldingBuilder, x: Node, right: Node, is_lower: bool) -> Node:
    """Solve a triangular system. The other triangle is not read, and the batch axes broadcast."""
    if not is_lower:
        return b.reverse(_substituted(b, b.reverse(x, [-2, -1]), b.reverse(right, [-2]), True), [-2])
    length = b.guards.equal(x.shape[-1], right.shape[-2], "the count of equations")
    rank = max(x.rank, right.rank)
    x, right = b.reshape(x, (*x.shape[:-2], length, length)), b.reshape(right, with_item(right.shape, -2, length))
    x, right = b.broadcaster.aligned([b.with_rank(y, rank) for y in (x, right)], rank - 2)
    batch = [other if size == 1 else size for size, other in zip(x.shape[:-2], right.shape, strict=False)]

    def substitute(inner: Builder, rest: Node, step: Node) -> list[Node]:
        column = Term(inner, inner.gather(x, step, -1))
        known = Term(inner, inner.gather(rest, step, -2)) / take(column, step, -2)
        is_below = Term(inner, inner.positions(length, -2, rank)) > step
        return [is_below.choose(Term(inner, rest) - column * known, rest).node, known.node]

    return _rows(b, scan(b, substitute, [b.broadcast(right, (*batch, *right.shape[-2:]))], _steps(b, length))[1])


@translates("MatrixTriangularSolve")
def triangular_solve(b: FoldingBuilder, node: TensorFlowNode, x: Node, right: Node) -> Node:
    is_adjoint = node.flag("adjoint", False)
    matrices = transposed_matrices(b, _matrices(b, x, is_square=True), is_adjoint)
    return b.cast(_substituted(b, matrices, _matrices(b, right), node.flag("lower", True) != is_adjoint), x.dtype)


def _upper_factor(b: FoldingBuilder, x: Node) -> Node:
    """Give the transpose of the Cholesky factor, from the lower triangle. Its triangle is NaN if there is none."""
    length = x.shape[-1]

    def factor(inner: Builder, rest: Node, step: Node) -> list[Node]:
        row = Term(inner, inner.gather(rest, step, -2))
        pivot = take(row, step, -1)
        root = (pivot > 0).choose(pivot, math.nan).apply("sqrt")
        row = (Term(inner, inner.positions(length, -1, x.rank)) >= step).choose(row / root, 0)
        return [(Term(inner, rest) - row.reshape((*x.shape[:-1], 1)) * row).node, row.node]

    upper = Term(b, _rows(b, scan(b, factor, [_flipped(b, x)], _steps(b, length))[1]))
    is_inside = Term(b, b.positions(length, -2, x.rank)) <= b.positions(length, -1, x.rank)
    return ((upper != upper).reduce("any", -2, -1) & is_inside).choose(math.nan, upper).node


@translates("Cholesky")
def cholesky(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return b.cast(_flipped(b, _upper_factor(b, _matrices(b, x, is_square=True))), x.dtype)


def _solved_by_cholesky(b: FoldingBuilder, x: Node, right: Node) -> Node:
    upper = _upper_factor(b, x)
    return _substituted(b, upper, _substituted(b, _flipped(b, upper), right, is_lower=True), is_lower=False)


@translates("MatrixSolveLs")
def least_squares(b: FoldingBuilder, node: TensorFlowNode, x: Node, right: Node, regularizer: Node) -> Node:
    """The fast form solves the normal equations. The other takes no regularizer, and gives the shortest solution."""
    a, y = _matrices(b, x), _matrices(b, right)
    require(a.rank == y.rank, f"{x.type} and {right.type} must have one rank")
    shape = [b.guards.equal(*pair, "the sizes of the equations") for pair in zip(a.shape[:-1], y.shape, strict=False)]
    a, y = b.reshape(a, (*shape, a.shape[-1])), b.reshape(y, (*shape, y.shape[-1]))
    if node.flag("fast", True):
        (height, width), weight = a.shape[-2:], scalar(b, regularizer, a.dtype)
        if not at_least(width, height + 1):
            b.guards.at_least(height, width, "with dynamic sizes, there must be an equation for each unknown")
            normal = b.add(b.dot(_flipped(b, a), a), b.mul(_identity(b, a, width), weight))
            return b.cast(_solved_by_cholesky(b, normal, b.dot(_flipped(b, a), y)), x.dtype)
        shift = b.mul(_identity(b, a, height), weight)
    else:
        a, y = _independent_equations(b, a, y)
        shift = matrix_diag(b, b.cast(b.reduce("all", b.elementwise("equal", a, 0), [-1], keep_dims=False), a.dtype))
    return b.cast(b.dot(_flipped(b, a), _solved_by_cholesky(b, b.add(b.dot(a, _flipped(b, a)), shift), y)), x.dtype)


def _independent_equations(b: FoldingBuilder, x: Node, right: Node) -> tuple[Node, Node]:
    """Project both sides on the columns of `x`, by Gram-Schmidt with pivoting. Rows past the rank are 0.

    As in Eigen, a column counts if it is longer than the longest times the epsilon times the shorter side.
    """
    width, count = x.shape[-1], minimum(*x.shape[-2:])
    longest = (Term(b, x) * x).reduce("sum", -2).reduce("max", -1).apply("sqrt")
    threshold = (longest * Term.of_size(b, count, x.dtype) * float(np.finfo(x.dtype).eps)).node

    def project(inner: Builder, both: Node, step: Node) -> list[Node]:
        columns = Term(inner, inner.slice_axis(both, -1, 0, width))
        squares = (columns * columns).reduce("sum", -2)
        is_pivot = squares.reduce("argmax", -1) == inner.positions(width, -1, x.rank)
        norm = squares.reduce("max", -1).apply("sqrt")
        direction = (norm > threshold).choose(is_pivot.choose(columns, 0).reduce("sum", -1) / norm, 0)
        row = (direction * both).reduce("sum", -2)
        is_spent = inner.pad_axis(is_pivot.node, x.rank - 1, (0, right.shape[-1]))
        return [Term(inner, is_spent).choose(0, Term(inner, both) - direction * row).node, row.node]

    rows = _rows(b, scan(b, project, [b.concat([x, right], -1)], _steps(b, count))[1])
    return b.slice_axis(rows, -1, 0, width), b.slice_axis(rows, -1, width, right.shape[-1])


@translates("Qr")
def qr(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> list[Node]:
    """Reflect `[x, identity]` as Householder does, with Eigen's signs, into `[r, transpose(q)]`."""
    a = _matrices(b, x)
    height, width = a.shape[-2:]

    def reflect(inner: Builder, both: Node, step: Node) -> list[Node]:
        row, column = Term(inner, inner.positions(height, -2, x.rank)), Term(inner, inner.gather(both, step, -1))
        head, tail = take(column, step, -2), (row > step).choose(column, 0)
        squares = (tail * tail).reduce("sum", -2)
        norm = (head * head + squares).apply("sqrt")
        diagonal = (head >= 0).choose(-norm, norm)
        normal = (row == step).choose(1, tail / (head - diagonal))
        reflected = Term(inner, both) - normal * ((diagonal - head) / diagonal * (normal * both).reduce("sum", -2))
        return [(squares <= float(np.finfo(a.dtype).tiny)).choose(both, reflected).node]

    (both,) = scan(b, reflect, [b.concat([a, _identity(b, a, height)], -1)], _steps(b, minimum(height, width)))
    both = b.slice_axis(both, -2, 0, height if node.flag("full_matrices", False) else minimum(height, width))
    is_upper = Term(b, b.positions(both.shape[-2], -2, x.rank)) <= b.positions(width, -1, x.rank)
    r = is_upper.choose(b.slice_axis(both, -1, 0, width), 0).node
    return [b.cast(y, x.dtype) for y in (_flipped(b, b.slice_axis(both, -1, width, height)), r)]
