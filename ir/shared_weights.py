"""Finds equal weights. Each body has constants of its own, but a file should hold each weight once."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np

from tf2ir.ir.graph import Graph, Node
from tf2ir.ir.reachability import closure
from tf2ir.ir.tensor_type import Array

MIN_SHARED_BYTES = 1024
_SAMPLES = 16


class ArrayKeys:
    """Gives equal keys to arrays of equal dtype, shape and bits. Only those that agree in a sample are read whole."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Array] = {}

    def __call__(self, array: Array) -> Hashable:
        sample = array.dtype, array.shape, array.flat[:: max(array.size // _SAMPLES, 1)].tobytes()
        first, bits = self._first.setdefault(sample, array), f"u{array.itemsize}"
        is_same_memory = (first.ctypes.data, first.strides) == (array.ctypes.data, array.strides)
        if is_same_memory or np.array_equal(first.view(bits), array.view(bits)):
            return sample
        import hashlib  # It loads OpenSSL, which takes a hundredth of a conversion's time.

        return sample, hashlib.blake2b(np.ascontiguousarray(array).data).digest()


def _constants(nodes: Iterable[Node]) -> Iterator[tuple[Node, Array]]:
    return ((node, node.constant) for node in nodes if node.constant is not None)


def shared_weights(
    graph: Graph,
    bodies: Callable[[Node], Iterable[Graph]] = lambda node: node.op.bodies,
    constants: Callable[[Iterable[Node]], Iterable[tuple[Node, Array]]] = _constants,
) -> dict[Node, Node]:
    """Map each large constant that also stands in another of a graph's bodies to the first of its equals."""
    graphs = closure([graph], lambda outer: (body for node in outer.nodes for body in bodies(node)))
    if len(graphs) == 1:
        return {}
    key_of = ArrayKeys()
    groups: dict[Hashable, list[tuple[Node, Graph]]] = defaultdict(list)
    for holder in graphs:
        for node, array in constants(holder.nodes):
            if array.nbytes >= MIN_SHARED_BYTES:
                groups[node.shape, key_of(array)].append((node, holder))
    spread = (group for group in groups.values() if group[0][1] is not group[-1][1])
    return {node: group[0][0] for group in spread for node, _ in group}
