"""Likely shapes for the inputs whose shape the file lacks."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from tf2ir.frontend.options import GivenShape
from tf2ir.frontend.tf_graph.evaluation.flat_graph import closure
from tf2ir.frontend.tf_graph.evaluation.subgraph import Subgraph
from tf2ir.frontend.tf_graph.importer import Translation
from tf2ir.frontend.tf_graph.sources.model import Tensor
from tf2ir.frontend.tf_graph.sources.structure import SHAPE_OPS, is_layer
from tf2ir.inspection.attempt import Attempt
from tf2ir.ir import ConversionError, Graph, Node
from tf2ir.ir.dims import name_of, names_in, substitute
from tf2ir.ir.rewriting import specialize
from tf2ir.ir.tensor_type import static_shape

_USUAL_LENGTHS = (224, 256, 299, 512, 128, 96, 64, 32, 28)
_LONGEST = 1024
_MOST_SEARCHED_INPUTS = 8
_MOST_HINTS = 3


def guess_ranks(tried: Attempt, names: Sequence[str]) -> dict[str, list[GivenShape]]:
    """For each named input, the shapes with which the most nodes can be translated, the likeliest first."""
    translation, view = tried.translation, tried.translation.view()
    hints = {name: _hints(translation, view, translation.inputs[name].tensor) for name in names}
    found = {name: [*reshaped, *usual][:1] for name, (reshaped, usual) in hints.items()}

    def progress(name: str, shape: GivenShape) -> float:
        guesses = {other: shapes[0] for other, shapes in found.items()} | {name: shape}
        request = replace(tried.request, inputs={**listed_inputs(tried), **guesses})
        try:
            trial = Translation(translation.graph.model, request.options)
        except ConversionError:
            return -1
        return len(trial.evaluator.results) - bool(trial.failures) if _is_doubtful(trial) else math.inf

    for name in names[:_MOST_SEARCHED_INPUTS]:
        reshaped, usual = hints[name]
        scores = {shape: progress(name, shape) for shape in reshaped}
        for shape in usual:
            if math.inf in scores.values():
                break
            scores[shape] = progress(name, shape)
        best = max(scores.values())
        found[name] = [shape for shape, score in scores.items() if score == best][:_MOST_HINTS]
        if len(translation.inputs) > 1 and () not in found[name] and progress(name, ()) == best:
            found[name].append(())  # beside other inputs it may be a setting, such as a threshold
    return found


def _is_doubtful(trial: Translation) -> bool:
    """Conv2D takes any number of batch axes, but a guess that gives it more than one has too many axes."""
    results, nodes = trial.evaluator.results, trial.graph.nodes
    return bool(trial.failures) or any(
        nodes[name].op == "Conv2D" and made[0].rank > 4 for name, made in results.items()
    )


def listed_inputs(tried: Attempt) -> dict[str, GivenShape | None]:
    """Every input with the shape that the request gives it, since --inputs must list all or none."""
    return {name: (tried.request.inputs or {}).get(name) for name in tried.translation.inputs}


def _hints(translation: Translation, view: Subgraph, start: Tensor) -> tuple[list[GivenShape], list[GivenShape]]:
    """The shapes that the input's first reshapes suggest, and those that its first layers do."""

    def onward(tensor: Tensor) -> list[Tensor]:
        stops = tensor != start and (is_layer(view.op(tensor)) or view.op(tensor) in SHAPE_OPS)
        return [] if stops else view.users.get(tensor, [])

    reshaped: list[GivenShape] = []
    usual: list[GivenShape] = []
    for tensor in closure([start], onward):
        op, sources = view.op(tensor), view.sources.get(tensor, [])
        if len(sources) != 2 or not (op == "Reshape" or is_layer(op)):
            continue
        value = translation.evaluator.value(sources[1])
        if not isinstance(value, Node) or value.constant is None:
            continue
        if op == "Reshape" and value.rank == 1 and value.dtype.kind == "i":
            reshaped += _before_reshape([int(size) if size > 0 else None for size in value.constant[:8]])
        elif value.rank >= 2:
            channels = value.constant.shape[-2]
            for count in dict.fromkeys([value.rank - 2, 1, 2, 0]):
                usual += [(None, *[None] * count, channels), (None, channels, *[None] * count)]
    usual += [(None, None, None, 3), (None, None, None, 1), (None, None, 3), (None, 3, None, None)]
    usual += [(None,) * rank for rank in (4, 2, 3, 5, 1, 0)]
    return list(dict.fromkeys(reshaped))[:_MOST_HINTS], list(dict.fromkeys(usual))[:24]


def _before_reshape(target: list[int | None]) -> Iterator[GivenShape]:
    """The target itself, that without a last axis of 1, and its flat form."""
    yield tuple(target)
    if len(target) > 2 and target[-1] == 1:
        yield tuple(target[:-1])
    if len(target) > 2 and None not in target[1:]:
        yield target[0], math.prod(filter(None, target[1:]))


def usual_sizes(graph: Graph) -> dict[str, int] | None:
    """A batch of one and, for every other unknown size, one length that the graph takes; None if there is none."""
    inputs = graph.inputs.values()
    names = {name for node in inputs for dim in node.shape for name in names_in(dim)}
    leading = {name_of(node.shape[0]) for node in inputs if node.rank > 3}
    fixed = {name: 3 if "channels" in name else 1 for name in names if name in leading or _is_no_length(name)}
    lengths = chain(_USUAL_LENGTHS, range(1, _LONGEST + 1)) if names - fixed.keys() else [1]
    usual = (dict.fromkeys(names, length) | fixed for length in lengths)
    # A first axis is named "batch" even where it is a length.
    for sizes in chain(usual, (dict.fromkeys(names, length) for length in _USUAL_LENGTHS if names)):
        if all(_holds(substitute(guard.left - guard.right, sizes), guard.relation) for guard in graph.guards):
            with contextlib.suppress(ConversionError):
                specialize(graph, sizes)
                return sizes
    return None


def _is_no_length(name: str) -> bool:
    return "batch" in name or "channels" in name


def _holds(excess: object, relation: str) -> bool:
    return isinstance(excess, int) and (excess == 0 or (excess > 0 and relation == ">="))


def shape_at(node: Node, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return static_shape(tuple(substitute(dim, sizes) for dim in node.shape))


def pinned_shapes(tried: Attempt) -> Iterator[dict[str, GivenShape]]:
    """Usual values for every unknown size of the inputs, for a model that cannot leave them open."""
    values = {name: tried.translation.evaluator.value(end.tensor) for name, end in tried.translation.inputs.items()}
    inputs = {name: x for name, x in values.items() if isinstance(x, Node) and not x.type.is_static}
    for length in _USUAL_LENGTHS if inputs else ():
        yield {
            name: tuple(
                dim if isinstance(dim, int) else 3 if "channels" in str(dim) else 1 if "batch" in str(dim) else length
                for dim in node.shape
            )
            for name, node in inputs.items()
        }
