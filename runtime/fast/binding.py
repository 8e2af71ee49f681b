"""Checks the feeds of each call. Arrays of the names, dtypes and shapes that have passed once need no second look."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from tf2ir.ir import Graph
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.reference.feeds import bind, input_key

MAX_SIGNATURES = 256


class Binding:
    """`all_sizes` gives the sizes that follow from those of the inputs."""

    def __init__(self, graph: Graph, all_sizes: Callable[[Mapping[str, int]], Mapping[str, int]]) -> None:
        self._graph, self._all_sizes = graph, all_sizes
        self._passed: dict[Hashable, tuple[list[str], Mapping[str, int]]] = {}

    def arrays_and_sizes(self, feeds: Mapping[str, Any]) -> tuple[list[Array], Mapping[str, int]]:
        """The inputs in the graph's order, and the value of each size name."""
        signature = _signature(feeds)
        if passed := self._passed.get(signature):
            return list(map(feeds.__getitem__, passed[0])), passed[1]
        arrays, sizes = bind(self._graph, feeds)
        all_sizes = self._all_sizes(sizes)
        if signature and all(x.dtype.isnative for x in feeds.values()):
            if len(self._passed) >= MAX_SIGNATURES:
                self._passed.clear()
            names = {input_key(self._graph, str(name)): name for name in feeds}
            self._passed[signature] = [names[key] for key in arrays], all_sizes
        return list(arrays.values()), all_sizes


def _signature(feeds: Mapping[str, Any]) -> Hashable:
    """None for anything but a dict of plain arrays."""
    if type(feeds) is not dict:
        return None
    signature: list[object] = []
    for name, x in feeds.items():
        if type(x) is not np.ndarray:
            return None
        signature += name, x.dtype, x.shape
    return tuple(signature)
