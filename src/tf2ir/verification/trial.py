"""Compares a graph with the source's values for one set of inputs, layer by layer."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from tf2ir.export.engines import silenced
from tf2ir.frontend.reader import Attempt, Reference, SourceTensor
from tf2ir.ir import ConversionError, Graph, Node, TupleType, ops
from tf2ir.ir.reachability import closure
from tf2ir.ir.rewriting import all_nodes, remove_dead_nodes, specialize
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.reference import bind
from tf2ir.verification.backends import Backend
from tf2ir.verification.comparison import differs_by_rare_bfloat16_steps, holds_bfloat16, relative_error
from tf2ir.verification.matching import Match, cut, find_matches, in_batches, subgraph, varying_nodes
from tf2ir.verification.report import Layer, Stage
from tf2ir.verification.spread import accumulates, is_within, measure, other_results

HALF_TOLERANCE = 8 * float(np.finfo(np.float16).eps)
"""TensorFlow rounds to float16 after each op of a layer, and a fused layer rounds once."""
_CANCELLED_SHARE = 0.01


class Trial:
    """`matches` lie in a copy of the graph that has the feeds' sizes, and `values` are the source's."""

    def __init__(
        self,
        graph: Graph,
        attempt: Attempt,
        reference: Reference,
        feeds: Mapping[str, Array],
        tolerance: float,
        revived: Mapping[str, Array],
    ) -> None:
        """The `revived` tensors are fed, in place of what the source computes for them."""
        self.feeds, self.attempt, self.graph = feeds, attempt, graph
        self.given = {attempt.inputs[name]: array for name, array in feeds.items()}
        self.static, self.reference, self._tolerance = specialize(graph, bind(graph, feeds)[1]), reference, tolerance
        self._inputs = {node: feeds[name] for name, node in self.static.inputs.items()}
        self.matches = find_matches(self.static, attempt, attempt.tensors)
        self._take_values(revived)
        if any(match.tensor not in self.values for match in self.matches):
            self.matches = find_matches(self.static, attempt, self.values)
            self._take_values(revived, self.values)
        varying = varying_nodes(self.static)
        self._weights = {match.node for match in self.matches if match.node not in varying}

    def _take_values(self, revived: Mapping[str, Array], values: Mapping[str, Array] | None = None) -> None:
        wanted = {tensor for match in self.matches for tensor in (match.tensor, match.unrounded) if tensor}
        wanted.update(self.attempt.outputs.values())
        with silenced():
            self.values = values or self.reference.run({**self.given, **revived}, wanted)
        self.revived = revived
        self.spreads: dict[Match, float] = {}
        self._positions = {match.tensor: index for index, match in reversed(list(enumerate(self.matches)))}
        self._first_wrong = math.inf
        fitting = (match for match in self.matches if match.tensor in self.values and self.fits(match))
        self._known = self._inputs | {match.node: self.expected(match) for match in fitting}

    def reviving(self, revived: Mapping[str, Array]) -> "Trial":
        """A trial of the same layers, in which the `revived` tensors are fed."""
        trial = copy(self)
        trial._take_values(revived)
        return trial

    def of(self, graph: Graph) -> "Trial":
        """A trial of another graph from the same source, on the same inputs."""
        return Trial(graph, self.attempt, self.reference, self.feeds, self._tolerance, self.revived)

    def position(self, tensor: str) -> float:
        """Where the layer that gives a tensor stands in the graph's order. Any other tensor comes last."""
        return self._positions.get(tensor, math.inf)

    def limit(self, nodes: Sequence[Node]) -> float:
        """The error allowed to what these nodes compute."""
        is_half = any(
            not isinstance(x.type, TupleType) and x.dtype == np.float16 and x.constant is None
            for node in nodes
            for x in (node, *node.operands, *(y for body in node.op.bodies for y in all_nodes(body)))
        )
        return max(self._tolerance, HALF_TOLERANCE * is_half)

    def expected(self, match: Match) -> Array:
        return match.view(self.values[match.tensor])

    def fits(self, match: Match) -> bool:
        """Whether a layer's type is that of the source's tensor."""
        want = self.expected(match)
        if (want.ndim, want.dtype) != (match.node.rank, match.node.dtype):
            return False
        return all(n == m for n, m in zip(match.node.shape, want.shape, strict=True) if isinstance(n, int))

    def is_quantised(self, tensor: str) -> bool:
        """Whether the tensor's integers stand for real numbers."""
        return self.values[tensor].dtype.kind in "iu" and self.attempt.port(tensor).levels is not None

    def is_weight(self, match: Match) -> bool:
        return match.node in self._weights

    def limit_of(self, match: Match) -> float:
        """Quantised arithmetic is exact."""
        return 0 if self.is_quantised(match.tensor) else self.limit(match.steps)

    def is_wrong(self, match: Match, error: float, limit: float | None = None) -> bool:
        """Whether a layer's own error is past its limit, and past what the source differs from itself by there."""
        if error <= (self.limit_of(match) if limit is None else limit):
            return False
        # After the first wrong layer the verdict stands, and more runs of the source would only cost time.
        position = self.position(match.tensor)
        if position < self._first_wrong and math.isfinite(error) and not is_within(error, self.spreads.get(match, 0)):
            self.spreads[match] = self._own_spread(match, error)
        is_wrong = not is_within(error, self.spreads.get(match, 0))
        if is_wrong:
            self._first_wrong = min(self._first_wrong, position)
        return is_wrong

    def _own_spread(self, match: Match, error: float) -> float:
        """Only sums leave a kernel a choice of order. Any other layer has one right result, at a discontinuity too."""
        steps = subgraph(self.static, [match.node], self._known)
        inner = (node for step in steps for body in step.op.bodies for node in all_nodes(body))
        sums = [node for node in (*steps, *inner) if accumulates(node.op)]
        if not sums or match.unrounded or match.node.dtype.kind != "f":
            return 0
        operands = self.operands_of(match)
        # Other kernels quantise a dynamic-range layer's input in another way, which is no rounding.
        is_float = all(node.operands[0].dtype.kind == "f" for node in sums)
        results = other_results(self.reference, {**self.given, **self.revived}, [match.tensor], [operands], is_float)
        return measure({"": error}, results, lambda x: {"": self.error(match, match.view(x[match.tensor]))})[""]

    def layers_within(self, match: Match, other: "Trial") -> list[Match]:
        """The layers of another trial of the same source that make up one of ours."""
        read = set(_read_by(match.node.operands, self._known))
        given = {x.tensor for x in self.matches if x.node in read} - {match.tensor}
        results = [x.node for x in other.matches if x.tensor == match.tensor]
        steps = subgraph(other.static, results, {x.node for x in other.matches if x.tensor in given})
        return [x for x in other.matches if x.node in steps or not results]

    def operands_of(self, match: Match) -> dict[str, Array]:
        """The source's float tensors that a layer reads, apart from weights."""
        read = set(_read_by(match.node.operands, self._known)) - self._weights
        inputs = {self.attempt.inputs[name]: self.feeds[name] for name, x in self.static.inputs.items() if x in read}
        tensors = inputs | {x.tensor: self.values[x.tensor] for x in self.matches if x.node in read}
        return {name: array for name, array in tensors.items() if array.dtype.kind == "f"}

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
        return {match: self.error(match, got) for match, got in self.run_alone(backend, matches)}

    def run_alone(self, backend: Backend, matches: Sequence[Match]) -> Iterator[tuple[Match, Array]]:
        for batch in in_batches([match for match in matches if match.tensor not in self.revived], self.values):
            yield from self._run(backend, batch, self._known)

    def chained(self, backend: Backend) -> dict[Match, float]:
        """Each layer's error when it is fed what the layers before it gave."""
        known, errors = dict(self._inputs), {}
        batches = list(in_batches(self.matches, self.values))
        for index, batch in enumerate(batches):
            for match, got in self._run(backend, batch, known):
                known[match.node], errors[match] = got, self._drift(match, got)
            later = [match.node for batch in batches[index + 1 :] for match in batch]
            known = {x: known[x] for node in subgraph(self.static, later, known) for x in node.operands if x in known}
        return errors

    def between_quantisers(self, backend: Backend) -> dict[Match, float]:
        """The error of each quantiser and float output, from the source's values of the quantisers before it.

        That leaves the layers between them free to fuse, and gives rounding no room to grow.
        """
        quantisers = [match for match in self.matches if match.unrounded]
        known = self._inputs | {match.node: self.expected(match) for match in quantisers}
        floats = {node for node in self.static.outputs.values() if node.dtype.kind == "f"}
        targets = [match for match in self.matches if match.unrounded or match.node in floats]
        results = (result for batch in in_batches(targets, self.values) for result in self._run(backend, batch, known))
        return {match: self.error(match, got) for match, got in results}

    def first_departure(self, backend: Backend) -> int | None:
        """The fewest layers to which the graph can be cut and still depart from the source."""

        def departs(count: int) -> bool:
            errors = (self._drift(match, got) for match, got in self._run_first(backend, count).items())
            return max(errors, default=0) > self.limit(self.static.nodes)

        count = bisect_left(range(len(self.matches) + 1), True, lo=1, key=departs)
        return count if count <= len(self.matches) else None

    def in_context(self, backend: Backend, count: int) -> dict[Match, float]:
        """How wrong the graph of `count` layers is, beyond what its last layer alone makes of the drift before it."""
        before = self._run_first(backend, count - 1)
        known = self._inputs | {match.node: got for match, got in before.items()}
        usual = before | dict(self._run(backend, [self.matches[count - 1]], known))
        targets = [(match, got) for match, got in self._run_first(backend, count).items() if match in usual]
        return {match: min(self.error(match, got), relative_error(got, usual[match])) for match, got in targets}

    def _run_first(self, backend: Backend, count: int) -> dict[Match, Array]:
        """The values that the first `count` layers hand on, from the graph as it is up to there."""
        first = {match.node: match for match in self.matches[:count]}
        targets = [first[node] for node in _read_by(self.static.outputs.values(), first)]
        if not targets:
            return {}
        original = dict(zip(self.static.nodes, self.graph.nodes, strict=True))
        outputs = {f"layer_{index}": original[match.node] for index, match in enumerate(targets)}
        results = backend(remove_dead_nodes(Graph(self.graph.nodes, outputs, self.graph.guards)), self.feeds)
        return dict(zip(targets, results.values(), strict=True))

    def _run(
        self, backend: Backend, batch: Sequence[Match], known: Mapping[Node, Array]
    ) -> Iterator[tuple[Match, Array]]:
        """Where a layer finds another count than the source, those that use the count cannot run, and are left out."""
        try:
            results = backend(*cut(self.static, [match.node for match in batch], known, self._weights))
        except ConversionError:
            if not self.static.binders:
                raise
            if middle := len(batch) // 2:
                yield from self._run(backend, batch[:middle], known)
                yield from self._run(backend, batch[middle:], known)
        else:
            yield from zip(batch, results.values(), strict=True)

    def error(self, match: Match, got: Array) -> float:
        if not self.fits(match):
            return math.inf
        if match.tensor in self.reference.bfloat16_tensors and holds_bfloat16(want := self.expected(match)):
            if not holds_bfloat16(got):  # It is of another dtype, in effect.
                return math.inf
            if differs_by_rare_bfloat16_steps(got, want):
                return 0
        unrounded = (
            match.view(self.values[match.unrounded]) if match.unrounded and match.unrounded in self.values else None
        )
        return relative_error(got, self.expected(match), unrounded, self._least_scale(match))

    def layer(self, match: Match, error: float, own_error: float) -> Layer:
        want, limit = self.expected(match), self.limit_of(match)
        names = [match.source.node, *(name for step in match.steps if step.operands for name in step.origin.nodes)]
        return replace(
            self.fault(match.tensor, self.values[match.tensor].shape, error, None, node=match.source),
            nodes=tuple(dict.fromkeys(names)),
            status="fault" if self.is_wrong(match, own_error) else "drift" if error > limit else "ok",
            own_error=own_error,
            detail=""
            if self.fits(match)
            else f"it gives {match.node.type} in place of {want.dtype} {list(want.shape)}",
        )

    def fault(
        self,
        tensor: str,
        shape: tuple[int, ...],
        error: float,
        stage: Stage | None,
        detail: str = "",
        node: SourceTensor | None = None,
    ) -> Layer:
        """A wrong tensor, named after its own node unless another does the work."""
        node = node or self.attempt.tensors[tensor]
        identity = node.node, node.op, self.attempt.attributes(node.node), tensor, shape, (node.node,)
        return Layer(*identity, "fault", error, error, stage=stage, detail=detail)

    def output_errors(self, results: Mapping[str, Array], expected: Mapping[str, Array]) -> dict[str, float]:
        scales = {match.node: self._least_scale(match) for match in self.matches if not self.static.users[match.node]}
        targets = self.static.outputs.items()
        return {
            name: relative_error(results[name], expected[name], least_scale=scales.get(x, 0)) for name, x in targets
        }

    def _drift(self, match: Match, got: Array) -> float:
        return relative_error(got, self.expected(match), least_scale=self._least_scale(match))

    def _least_scale(self, match: Match) -> float:
        """Where terms cancel, as in the mean of normalised data, the result is their rounding and nothing else."""
        work = [step for step in match.steps if not isinstance(step.op, ops.Reshape | ops.Transpose)]
        if len(work) != 1 or not isinstance(op := work[0].op, ops.Reduce) or op.kind not in ("sum", "mean"):
            return 0
        terms = [self._known[node] for node in _read_by(work[0].operands, self._known)]
        largest = max((float(np.abs(x[np.isfinite(x)]).max(initial=0)) for x in terms), default=0)
        count = max((x.size for x in terms), default=0) // max(self.values[match.tensor].size, 1)
        return _CANCELLED_SHARE * largest * (count if op.kind == "sum" else 1)


def _has_signal(array: Array) -> bool:
    return bool(np.any(np.isfinite(array) & (array != 0)))


def _read_by(targets: Iterable[Node], known: Collection[Node]) -> list[Node]:
    """The known nodes from which `targets` are computed."""
    return [node for node in closure(targets, lambda node: () if node in known else node.operands) if node in known]
