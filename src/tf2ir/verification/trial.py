"""Holds a graph against the source's values for one set of inputs, layer by layer."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy

import numpy as np

from tf2ir.frontend.reader import Attempt
from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.reachability import closure
from tf2ir.ir.rewriting import remove_dead_nodes, specialize
from tf2ir.ir.tensor_type import Array, static
from tf2ir.runtime.plain import bind
from tf2ir.verification.backends import Backend
from tf2ir.verification.comparison import relative_error
from tf2ir.verification.matching import Match, cut, find_matches, in_batches

HALF_TOLERANCE = 8 * float(np.finfo(np.float16).eps)
"""TensorFlow rounds to float16 after each op of a layer, and a fused layer rounds once."""
_CANCELLED_SHARE = 0.01


class Trial:
    """`matches` lie in a copy of the graph that has the feeds' sizes. Give it values with `against`."""

    def __init__(self, graph: Graph, attempt: Attempt, feeds: Mapping[str, Array], tolerance: float) -> None:
        self.feeds = feeds
        self.values: Mapping[str, Array] = {}
        self.revived: Mapping[str, Array] = {}
        self._known: dict[Node, Array] = {}
        self._graph, self._static = graph, specialize(graph, bind(graph, feeds)[1])
        self._tolerance = tolerance
        self.matches = find_matches(self._static, attempt)
        self.wanted = {tensor for match in self.matches for tensor in (match.tensor, match.unrounded) if tensor}
        varying = closure(self._static.inputs.values(), self._static.users.__getitem__)
        self._weights = {match.node for match in self.matches if match.node not in varying}
        self._inputs = {node: feeds[name] for name, node in self._static.inputs.items()}

    def against(self, values: Mapping[str, Array], revived: Mapping[str, Array]) -> "Trial":
        """A trial with the source's `wanted` tensors, of which the `revived` ones were fed and not computed."""
        trial = copy(self)
        trial.values, trial.revived = values, revived
        trial._known = self._inputs | {match.node: trial.expected(match) for match in self.matches if trial.fits(match)}
        return trial

    def limit(self, nodes: Sequence[Node]) -> float:
        """The error allowed to what these nodes compute."""
        is_half = any(x.dtype == np.float16 and x.constant is None for node in nodes for x in (node, *node.operands))
        return max(self._tolerance, HALF_TOLERANCE * is_half)

    def expected(self, match: Match) -> Array:
        return match.view(self.values[match.tensor])

    def fits(self, match: Match) -> bool:
        """Whether a layer's type is that of the source's tensor."""
        want = self.expected(match)
        return (want.shape, want.dtype) == (match.node.shape, match.node.dtype)

    def starved(self) -> dict[Match, list[Node]]:
        """The convs and matrix products that have only zeros or NaN to work on, with the nodes that give them those."""
        starved: dict[Match, list[Node]] = {}
        for match in self.matches:
            for operand in (
                x for step in match.steps if isinstance(step.op, ops.Conv | ops.Dot) for x in step.operands
            ):
                sources = [node for node in _read_by([operand], self._known) if node not in self._weights]
                if sources and not any(_has_signal(self._known[node]) for node in sources):
                    starved.setdefault(match, []).extend(sources)
        return starved

    def alone(self, backend: Backend, matches: Sequence[Match]) -> dict[Match, float]:
        """Each layer's error when it is fed the source's inputs for it."""
        batches = in_batches([match for match in matches if match.tensor not in self.revived], self.values)
        results = (result for batch in batches for result in self._run(backend, batch, self._known))
        return {match: self._error(match, got) for match, got in results}

    def chained(self, backend: Backend) -> dict[Match, float]:
        """Each layer's error when it is fed what the layers before it gave."""
        known, errors = dict(self._inputs), {}
        batches = list(in_batches(self.matches, self.values))
        for index, batch in enumerate(batches):
            for match, got in self._run(backend, batch, known):
                known[match.node], errors[match] = got, self._drift(match, got)
            later = [match.node for batch in batches[index + 1 :] for match in batch]
            known = {node: known[node] for node in _read_by(later, known)}
        return errors

    def between_quantisers(self, backend: Backend) -> dict[Match, float]:
        """The error of each quantiser and float output, from the source's values of the quantisers before it.

        That leaves the layers between them free to fuse, and gives rounding no room to grow.
        """
        quantisers = [match for match in self.matches if match.unrounded]
        known = self._inputs | {match.node: self.expected(match) for match in quantisers}
        floats = {node for node in self._static.outputs.values() if node.dtype.kind == "f"}
        ends = [match for match in self.matches if match.unrounded or match.node in floats]
        results = (result for batch in in_batches(ends, self.values) for result in self._run(backend, batch, known))
        return {match: self._error(match, got) for match, got in results}

    def first_departure(self, backend: Backend) -> int | None:
        """The fewest layers to which the graph can be cut and still depart from the source."""

        def departs(count: int) -> bool:
            errors = (self._drift(match, got) for match, got in self._run_first(backend, count).items())
            return max(errors, default=0) > self.limit(self._static.nodes)

        count = bisect_left(range(len(self.matches) + 1), True, lo=1, key=departs)
        return count if count <= len(self.matches) else None

    def in_context(self, backend: Backend, count: int) -> dict[Match, float]:
        """How wrong the graph of `count` layers is, beyond what its last layer alone makes of the drift before it."""
        before = self._run_first(backend, count - 1)
        known = self._inputs | {match.node: got for match, got in before.items()}
        usual = before | dict(self._run(backend, [self.matches[count - 1]], known))
        ends = self._run_first(backend, count).items()
        return {match: min(self._error(match, got), relative_error(got, usual[match])) for match, got in ends}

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
        unrounded = match.view(self.values[match.unrounded]) if match.unrounded else None
        return relative_error(got, self.expected(match), unrounded, self._least_scale(match))

    def _drift(self, match: Match, got: Array) -> float:
        return relative_error(got, self.expected(match), least_scale=self._least_scale(match))

    def _least_scale(self, match: Match) -> float:
        """Where terms cancel, as in the mean of normalised data, the result is their rounding and nothing else."""
        work = [step for step in match.steps if not isinstance(step.op, ops.Reshape | ops.Transpose)]
        if len(work) != 1 or not isinstance(op := work[0].op, ops.Reduce) or op.kind not in ("sum", "mean"):
            return 0
        terms = [self._known[node] for node in _read_by(work[0].operands, self._known)]
        largest = max((float(np.abs(x[np.isfinite(x)]).max(initial=0)) for x in terms), default=0)
        count = math.prod(static(work[0].operands[0].shape[axis]) for axis in op.axes) if op.kind == "sum" else 1
        return _CANCELLED_SHARE * largest * count


def _has_signal(array: Array) -> bool:
    return bool(np.any(np.isfinite(array) & (array != 0)))


def _read_by(ends: Iterable[Node], known: Collection[Node]) -> list[Node]:
    """The known nodes from which `ends` are computed."""
    return [node for node in closure(ends, lambda node: () if node in known else node.operands) if node in known]
