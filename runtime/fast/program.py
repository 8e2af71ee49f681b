"""A graph made ready to run many times."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy.typing as npt

from tf2ir.ir import Graph
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.plain import interpret, trace

Feeds = Mapping[str, npt.ArrayLike]


class LayerTime(NamedTuple):
    """One line of a profile: a layer's TensorFlow name, the kernel that ran it, its result's shape and its time."""

    name: str
    kernel: str
    shape: tuple[int, ...]
    seconds: float


class Program:
    """Call it with `{input name: array}` to get `{output name: array}`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def __call__(self, feeds: Feeds) -> dict[str, Array]:
        return interpret(self.graph, feeds)

    def profile(self, feeds: Feeds) -> list[LayerTime]:
        """The time of each layer, in the order in which they run."""
        layers, start = [], time.perf_counter()
        for node, value in trace(self.graph, feeds):
            if node.operands:
                layers.append(LayerTime(node.origin.name, node.kind, value.shape, time.perf_counter() - start))
            start = time.perf_counter()
        return layers


def compile(graph: Graph) -> Program:
    """Prepare a graph to run many times."""
    return Program(graph)


def run(graph: Graph, feeds: Feeds) -> dict[str, Array]:
    """Run a graph once."""
    return Program(graph)(feeds)
