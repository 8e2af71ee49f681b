"""Holds a graph against TensorFlow's values for one set of inputs, layer by layer."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from tf2ir.frontend.flat_graph import closure
from tf2ir.frontend.sources.model import Tensor
from tf2ir.frontend.survey import PlainGraph
from tf2ir.ir import Graph, Node
from tf2ir.ir.rewriting import remove_dead_nodes, specialize
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.plain import bind
from tf2ir.verification.backends import Backend
from tf2ir.verification.comparison import relative_error
from tf2ir.verification.matching import Match, cut, find_matches, in_batches

HALF_TOLERANCE = 8 * float(np.finfo(np.float16).eps)
"""TensorFlow rounds to float16 after each op of a layer, and a fused layer rounds once."""


class Trial:
    """`matches` lie in a copy of the graph that has the feeds' sizes. Set `values` to the `wanted` tensors first."""

    def __init__(self, graph: Graph, plain: PlainGraph, feeds: Mapping[str, Array], tolerance: float) -> None:
        self.feeds = feeds
        self.values: Mapping[Tensor, Array] = {}
        self._graph, self._static = graph, specialize(graph, bind(graph, feeds)[1])
        self._tolerance = tolerance
        self.matches = find_matches(self._static, plain)
        self.wanted = {tensor for match in self.matches for tensor in (match.tensor, match.unrounded) if tensor}
        varying = closure(self._static.inputs.values(), self._static.users.__getitem__)
        self._weights = {match.node for match in self.matches if match.node not in varying}
        self._inputs = {node: feeds[name] for name, node in self._static.inputs.items()}

    def limit(self, nodes: Sequence[Node]) -> float:
        """The error allowed to what these nodes compute."""
        is_half = any(x.dtype == np.float16 and x.constant is None for node in nodes for x in (node, *node.operands))
        return max(self._tolerance, HALF_TOLERANCE * is_half)

    def expected(self, match: Match) -> Array:
        return match.view(self.values[match.tensor])

    def fits(self, match: Match) -> bool:
        """Whether a layer's type is that of TensorFlow's tensor."""
        want = self.expected(match)
        return (want.shape, want.dtype) == (match.node.shape, match.node.dtype)

    def alone(self, backend: Backend, matches: Sequence[Match] | None = None) -> dict[Match, float]:
        """Each layer's error when it is fed TensorFlow's inputs for it."""
        known = self._inputs | {match.node: self.expected(match) for match in self.matches if self.fits(match)}
        batches = in_batches(self.matches if matches is None else matches, self.values)
        results = (result for batch in batches for result in self._run(backend, batch, known))
        return {match: self._error(match, got) for match, got in results}

    def chained(self, backend: Backend) -> dict[Match, float]:
        """Each layer's error when it is fed what the layers before it gave."""
        known, errors = dict(self._inputs), {}
        batches = list(in_batches(self.matches, self.values))
        for index, batch in enumerate(batches):
            for match, got in self._run(backend, batch, known):
                known[match.node], errors[match] = got, relative_error(got, self.expected(match))
            later = [match.node for batch in batches[index + 1 :] for match in batch]
            known = {node: known[node] for node in _read_by(later, known)}
        return errors

    def fault_in_context(self, backend: Backend) -> tuple[Match, float] | bool:
        """For layers that are right alone: one that is wrong as part of the graph, as when fused with another.

        Finds where the graph, cut ever shorter, first departs. That is drift if the layer does alone, from the same
        inputs, what it did there. Without such a fault, tells whether any cut departs.
        """

        def departs(count: int) -> bool:
            ends = self._run_first(backend, count).items()
            return any(
                relative_error(got, self.expected(match)) > self.limit(self._static.nodes) for match, got in ends
            )

        count = bisect_left(range(len(self.matches) + 1), True, lo=1, key=departs)
        if count > len(self.matches):
            return False
        before = self._run_first(backend, count - 1)
        known = self._inputs | {match.node: got for match, got in before.items()}
        ends = self._run_first(backend, count)
        last = self.matches[count - 1]
        usual = before | dict(self._run(backend, [last], known))
        for match, got in ends.items():
            error = min(self._error(match, got), relative_error(got, usual[match]))
            if error > self.limit(self._static.nodes):
                return match, self._error(match, got)
        return True

    def _run_first(self, backend: Backend, count: int) -> dict[Match, Array]:
        """The values that the first `count` layers hand on, from the graph as it is up to there."""
        first = {match.node: match for match in self.matches[:count]}
        ends = [first[node] for node in _read_by(self._static.outputs.values(), first)]
        if not ends:
            return {}
        original = dict(zip(self._static.nodes, self._graph.nodes, strict=True))
        outputs = {f"layer_{index}": original[match.node] for index, match in enumerate(ends)}
        results = backend(remove_dead_nodes(Graph(self._graph.nodes, outputs, self._graph.guards)), self.feeds)
        return dict(zip(ends, results.values(), strict=True))

    def _run(
        self, backend: Backend, batch: Sequence[Match], known: Mapping[Node, Array]
    ) -> Iterator[tuple[Match, Array]]:
        graph, feeds = cut(self._static.nodes, [match.node for match in batch], known, self._weights)
        return zip(batch, backend(graph, feeds).values(), strict=True)

    def _error(self, match: Match, got: Array) -> float:
        if not self.fits(match):
            return math.inf
        return relative_error(got, self.expected(match), match.unrounded and match.view(self.values[match.unrounded]))


def _read_by(ends: Iterable[Node], known: Collection[Node]) -> list[Node]:
    """The known nodes from which `ends` are computed."""
    return [node for node in closure(ends, lambda node: () if node in known else node.operands) if node in known]
