"""Constant lookup tables. One with integer keys is a search among its sorted keys, and a gather."""

from functools import cached_property

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.selecting import search_sorted
from tf2ir.ir import Node
from tf2ir.ir.frozen import frozen
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import Array
from tf2ir.ir.terms import Term, take

_SLOTS_PER_KEY = 4
"""Keys that lie at least this densely are found by a direct index instead of a search."""


@frozen(eq=False)
class Table:
    """`values` has a row for each key. Strings are held as bytes. The first of equal keys counts."""

    keys: Array
    values: Array

    def __post_init__(self) -> None:
        fits = self.keys.ndim == 1 and self.values.shape[:1] == self.keys.shape
        require(fits, f"a table's keys {list(self.keys.shape)} must be a vector with one for each value")

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        keys, first = np.unique(self.keys, return_index=True)
        return keys, self.values[first]

    @property
    def size(self) -> int:
        return len(self._sorted[0])

    @property
    def is_consistent(self) -> bool:
        """Whether equal keys have equal values."""
        keys, values = self._sorted
        return len(keys) == len(self.keys) or np.array_equal(values[np.searchsorted(keys, self.keys)], self.values)

    def find(self, b: FoldingBuilder, queries: Node, default: Node) -> Node:
        keys, values = self._sorted
        fits = keys.dtype.kind == "i" and (keys.dtype, values.dtype) == (queries.dtype, default.dtype)
        require(fits, f"the table maps {keys.dtype} to {values.dtype}, not {queries.dtype} to {default.dtype}")
        shape = (*queries.shape, *values.shape[1:])
        default = b.reshape(default, ()) if default.type.size == 1 else default
        if not len(keys):
            return b.broadcast(default, shape)
        low, high, stored, asked = int(keys[0]), int(keys[-1]), b.constant(keys), Term(b, queries)
        if high - low < _SLOTS_PER_KEY * len(keys):
            slots = np.searchsorted(keys, low + np.arange(high - low + 1)).astype(np.int32)
            index = take(slots, ((asked >= low) & (asked <= high)).choose(asked, low) - low)
        else:
            rows = b.constant(keys[None, :-1]), b.reshape(queries, (1, queries.type.size))
            index = Term(b, search_sorted(b, *rows, after_equals=False)).reshape(queries.shape)
        is_found = (take(stored, index) == asked).reshape((*queries.shape, *[1] * (values.ndim - 1)))
        found: Node = is_found.choose(take(values, index), default).node
        return found
