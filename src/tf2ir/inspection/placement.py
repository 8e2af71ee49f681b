"""Places the boxes of a graph on a grid, so that no edge crosses a box.

A value keeps its column, as a lane, from its own row down to the row of its last user. So each edge runs straight
down and turns once, however long it is, and the work grows with the number of edges alone.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence


def place(sources: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
    """The row and column of each box, given the boxes that it reads. A source that comes later closes a loop."""
    before = [list(dict.fromkeys(k for k in listed if k < index)) for index, listed in enumerate(sources)]
    rows = _rows(before)
    last_use = [row + 1 for row in rows]
    for index, listed in enumerate(before):
        for source in listed:
            last_use[source] = max(last_use[source], rows[index])
    in_row, ending = defaultdict(list), defaultdict(list)
    for index, row in enumerate(rows):
        in_row[row].append(index)
        ending[last_use[index]].append(index)

    columns = [0] * len(rows)
    free = list(range(-len(rows), len(rows) + 1))
    for row in range(max(rows, default=-1) + 1):
        for index in ending[row]:
            insort(free, columns[index])
        wanted = {index: _wanted_column([columns[k] for k in before[index]]) for index in in_row[row]}
        # A box that can continue its source's lane goes first, so that a chain stays straight.
        for index in sorted(wanted, key=lambda k: (free[bisect_left(free, wanted[k])] != wanted[k], not before[k])):
            right = bisect_left(free, wanted[index])
            nearest = min(right, right - 1, key=lambda k: (abs(free[k] - wanted[index]), abs(free[k])))
            columns[index] = free.pop(nearest)
    leftmost = min(columns, default=0)
    return [(row, column - leftmost) for row, column in zip(rows, columns, strict=True)]


def _rows(before: list[list[int]]) -> list[int]:
    """Each box goes under its sources; one that has none goes just above its first user."""
    rows: list[int] = []
    first_use: dict[int, int] = {}
    for listed in before:
        rows.append(max((rows[source] + 1 for source in listed), default=0))
        for source in listed:
            first_use[source] = min(first_use.get(source, rows[-1]), rows[-1])
    return [row if before[index] else first_use.get(index, 1) - 1 for index, row in enumerate(rows)]


def _wanted_column(sources: list[int]) -> int:
    """Branches that join return towards the middle, or the graph would drift sideways with each block."""
    return min(sources, key=abs, default=0)
