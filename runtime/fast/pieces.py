"""Runs a segment on a count of items that the data decides, such as a detector's crops, without a plan for each."""

from collections.abc import Mapping, Sequence

import numpy as np

from tf2ir.ir import Graph, symbol
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.fast.call import Call
from tf2ir.runtime.fast.segment import Segment


class InPieces:
    """Each piece is a power of two, so a few plans serve every count. The graph `is_itemwise` in the size `name`."""

    def __init__(self, segment: Segment, graph: Graph, name: str) -> None:
        self._segment, self._name = segment, name
        self._has_items = [node.shape[:1] == (symbol(name),) for node in graph.inputs.values()]

    def __call__(self, arrays: Sequence[Array], sizes: Mapping[str, int], call: Call) -> list[Array]:
        count = sizes[self._name]
        if count.bit_count() < 2 or call.profile is not None:
            return self._segment(arrays, sizes, call)
        results, start = [], 0
        while start < count:
            length = 1 << (count - start).bit_length() - 1
            piece = [
                x[start : start + length] if is_cut else x for x, is_cut in zip(arrays, self._has_items, strict=True)
            ]
            results.append(self._segment(piece, {**sizes, self._name: length}, call))
            start += length
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]
