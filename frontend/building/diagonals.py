"""Bands of diagonals of matrices, packed one to a row with the highest first."""

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.ir import Dim, Node
from tf2ir.ir.dims import at_least, maximum, minimum
from tf2ir.ir.frozen import frozen
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import Shape
from tf2ir.ir.terms import Term


@frozen
class Band:
    """The diagonals from `low` to `high`; 0 is the main one. `align` says how short upper and lower ones are packed."""

    low: Dim = 0
    high: Dim = 0
    align: str = "RIGHT_LEFT"

    @property
    def count(self) -> Dim:
        return self.high - self.low + 1

    @property
    def own_axis(self) -> Shape:
        """A single diagonal has no axis for the diagonals."""
        return () if self.count == 1 else (self.count,)

    def longest(self, rows: Dim, columns: Dim) -> Dim:
        return minimum(rows + minimum(self.high, 0), columns - maximum(self.low, 0))

    def padding(self, diagonal: Term, rows: Dim, columns: Dim) -> Term:
        """How many elements come before a diagonal in its row."""
        b = diagonal.b
        length = (diagonal.apply("min", 0) + b.dims(rows)).apply("min", -diagonal.apply("max", 0) + b.dims(columns))
        spare = -length + b.dims(self.longest(rows, columns))
        upper, lower = (spare * int(side == "RIGHT") for side in self.align.split("_"))
        return (diagonal > 0).choose(upper, lower)

    def require_fit(self, b: FoldingBuilder, rows: Dim, columns: Dim) -> None:
        for side, distance, diagonal in (rows, -self.low, self.low), (columns, self.high, self.high):
            if not at_least(0, distance):
                b.guards.at_least(maximum(side, 1), distance + 1, f"the matrix must have the diagonal {diagonal}")


MAIN_DIAGONAL = Band()


def matrix_diag(b: FoldingBuilder, diagonal: Node) -> Node:
    require(diagonal.rank >= 1, "the diagonal needs an axis")
    return matrix_set_diag(b, b.filled(0, diagonal.dtype, (*diagonal.shape, diagonal.shape[-1])), diagonal)


def matrix_set_diag(b: FoldingBuilder, x: Node, packed: Node, band: Band = MAIN_DIAGONAL) -> Node:
    require(x.rank >= 2, f"the matrices must have rank 2 or more, not {x.type}")
    *batch, rows, columns = x.shape
    length = band.longest(rows, columns)
    shape = (*batch, *band.own_axis, length)
    require(packed.rank == len(shape), f"the diagonals must have the shape {list(shape)}, not {list(packed.shape)}")
    for size, wanted in zip(packed.shape, shape, strict=True):
        b.guards.equal(size, wanted, "a size of the diagonals")
    row, column = (Term(b, b.positions(size, axis, 2)) for axis, size in enumerate((rows, columns)))
    diagonal = column - row
    is_inside = (diagonal >= b.dims(band.low)) & (diagonal <= b.dims(band.high))
    offset = (-diagonal + b.dims(band.high)) * b.dims(length) + row.apply("min", column)
    offset += band.padding(diagonal, rows, columns)
    elements = b.gather(b.reshape(packed, (*batch, band.count * length)), is_inside.choose(offset, 0).node, -1)
    return is_inside.choose(elements, x).node


def matrix_diag_part(b: FoldingBuilder, x: Node, band: Band, filler: Node) -> Node:
    require(x.rank >= 2, f"the matrices must have rank 2 or more, not {x.type}")
    *batch, rows, columns = x.shape
    band.require_fit(b, rows, columns)
    length = band.longest(rows, columns)
    diagonal = Term(b, b.dims(band.high)) - b.positions(band.count, 0, 2)
    step = Term(b, b.positions(length, 1, 2)) - band.padding(diagonal, rows, columns)
    row, column = step - diagonal.apply("min", 0), step + diagonal.apply("max", 0)
    is_inside = (step >= 0) & (row < b.dims(rows)) & (column < b.dims(columns))
    offset = is_inside.choose(row * b.dims(columns) + column, 0)
    elements = b.gather(b.reshape(x, (*batch, rows * columns)), offset.node, -1)
    return (
        is_inside.choose(elements, b.reshape(filler, ())).node
        if band.own_axis
        else b.reshape(elements, (*batch, length))
    )
