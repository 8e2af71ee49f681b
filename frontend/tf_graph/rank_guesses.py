"""Likely shapes for the inputs whose shape the file lacks."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tf2ir.frontend.options import GivenShape, Options
from tf2ir.frontend.suggestions.usual_sizes import runs
from tf2ir.frontend.tf_graph.evaluation.subgraph import Subgraph, Tensors
from tf2ir.frontend.tf_graph.importer import Translation
from tf2ir.frontend.tf_graph.sources.model import Tensor
from tf2ir.frontend.tf_graph.sources.structure import (
    CALL_OPS,
    ENTER_OPS,
    IDENTITY_OPS,
    LOOP_VARIABLE,
    MERGE_OPS,
    NEXT_OPS,
    PLACEHOLDER_OPS,
    SHAPE_OPS,
    SWITCH_OPS,
    WHILE_OPS,
    condition_of,
    is_layer,
)
from tf2ir.ir import ConversionError, Node
from tf2ir.ir.reachability import closure

_MOST_SEARCHED_INPUTS = 8
_MOST_HINTS = 3
_ANY_RANK: list[GivenShape] = [(None,) * rank for rank in (1, 2, 0, 3, 4, 5)]
_IMAGE_OPS = re.compile(r"Conv|Pool|Resize|FusedBatchNorm|LRN|RGB|HSV|^Adjust|Image|SpaceTo|ToSpace")
_COMPARISONS = frozenset({"Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual"})
_PASSING_OPS = IDENTITY_OPS | SWITCH_OPS | ENTER_OPS | NEXT_OPS | {"LoopCond", "Squeeze"}
_BROADCASTING_OPS = (_COMPARISONS | MERGE_OPS).union(
    [LOOP_VARIABLE, "Abs", "Add", "AddV2", "Cast", "Div", "Exp", "FloorDiv", "FloorMod", "Log", "LogicalAnd"],
    ["LogicalNot", "LogicalOr", "Maximum", "Minimum", "Mul", "Neg", "Pow", "RealDiv", "Sqrt", "Square", "Sub"],
)
_STEERING_OPS = SHAPE_OPS | _COMPARISONS | {"Range"}
_STEERED_OPS = SWITCH_OPS | {"CropAndResize", "Gather", "GatherV2", "Pad", "Reshape", "Slice", "StridedSlice", "Tile"}


def guess_ranks(translation: Translation, options: Options, names: Sequence[str]) -> dict[str, list[GivenShape]]:
    """For each named input, the shapes with which the model runs, or else translates furthest; likeliest first."""
    view = translation.view()
    listed = {name: (options.inputs or {}).get(name) for name in translation.inputs}
    starts = {name: translation.inputs[name].tensor for name in names}
    hints = {name: _hints(translation, view, tensor) for name, tensor in starts.items()}
    hints |= {name: ([], [(), (None,), (None, None)]) for name, tensor in starts.items() if is_setting(view, tensor)}
    scalars = scalars_behind_conditions(translation, view)
    found: dict[str, list[GivenShape]] = {name: [*reshaped, *usual][:1] for name, (reshaped, usual) in hints.items()}
    found |= {name: [()] for name in names if starts[name] in scalars}
    implied = translation.shapes_past_strings(name for name in names if view.op(starts[name]) not in PLACEHOLDER_OPS)
    found |= {name: [shape] for name, shape in implied.items()}
    searched = [name for name in names if starts[name] not in scalars and name not in implied]

    def progress(changes: Mapping[str, GivenShape]) -> float:
        guesses = {name: shapes[0] for name, shapes in found.items()} | dict(changes)
        try:
            trial = Translation(translation.graph.model, replace(options, inputs={**listed, **guesses}))
        except ConversionError:
            return -1
        return len(trial.evaluator.results) - bool(trial.failures) if _is_doubtful(trial) else math.inf

    if len(searched) > 1 and progress({}) < math.inf:  # inputs that are stacked or joined must change rank together
        unhinted = [name for name in searched if hints[name][1][:1] == _ANY_RANK[:1]]
        for shape in _ANY_RANK:
            if len(unhinted) > 1 and progress(dict.fromkeys(unhinted, shape)) == math.inf:
                found |= {name: [shape] for name in unhinted}
                break
    for name in searched[:_MOST_SEARCHED_INPUTS]:
        reshaped, usual = hints[name]
        scores = {shape: progress({name: shape}) for shape in reshaped}
        for shape in usual:
            if math.inf in scores.values():
                break
            scores[shape] = progress({name: shape})
        best = max(scores.values())
        found[name] = [shape for shape, score in scores.items() if score == best][:_MOST_HINTS]
        if len(translation.inputs) > 1 and () not in found[name] and progress({name: ()}) == best:
            found[name].append(())  # beside other inputs it may be a setting, such as a threshold
    return found


def scalars_behind_conditions(translation: Translation, view: Subgraph) -> Tensors:
    """The condition of a loop or a branch is a scalar, and so is all that broadcasts into it."""
    graph, conditions = translation.graph, []
    for node in (view.nodes[name] for name in dict.fromkeys(tensor.node for tensor in view.sources)):
        if node.op in WHILE_OPS and graph.bodies(node):
            conditions.append(graph.loop(node).condition)
        elif condition := condition_of(node):
            conditions.append(condition)

    def before(tensor: Tensor) -> Sequence[Tensor]:
        node = graph.nodes.get(tensor.node)
        if node is None or tensor in translation.evaluator.settled:
            return ()
        if node.op in _BROADCASTING_OPS:
            return node.inputs
        if node.op in CALL_OPS:
            return graph.sources(tensor)
        return node.inputs[:1] if node.op in _PASSING_OPS else ()

    return closure(conditions, before)


def is_setting(view: Subgraph, start: Tensor) -> bool:
    """Whether an input of a network only steers it, as a threshold or a scale does, and reaches no layer as data."""

    def onward(tensor: Tensor) -> Iterator[Tensor]:
        for user in view.users.get(tensor, ()):
            op = view.op(user)
            takes_data_first = op in _STEERED_OPS or op.startswith("Resize")
            if op not in _STEERING_OPS and not (takes_data_first and view.sources[user][0] != tensor):
                yield user

    layers = view.made_by(is_layer)
    return bool(layers) and layers.keys().isdisjoint(closure([start], onward)) and view.op(start) in PLACEHOLDER_OPS


def _is_doubtful(trial: Translation) -> bool:
    """Conv2D takes any number of batch axes, but a guess that gives it more than one has too many axes."""
    results, nodes = trial.evaluator.results, trial.graph.nodes
    if trial.failures or any(nodes[name].op == "Conv2D" and made[0].rank > 4 for name, made in results.items()):
        return True
    try:
        return not runs(trial.finish())
    except ConversionError:  # it is refused for its state or its random numbers, which no shape changes
        return False


def _hints(translation: Translation, view: Subgraph, start: Tensor) -> tuple[list[GivenShape], list[GivenShape]]:
    """The shapes that the input's first reshapes suggest, and those that its first layers do."""

    def onward(tensor: Tensor) -> list[Tensor]:
        stops = tensor != start and (is_layer(view.op(tensor)) or view.op(tensor) in (*SHAPE_OPS, "AudioSpectrogram"))
        return [] if stops else view.users.get(tensor, [])

    reshaped: list[GivenShape] = []
    usual: list[GivenShape] = []
    reached = closure([start], onward)
    for tensor in reached:
        op, sources = view.op(tensor), view.sources.get(tensor, [])
        if len(sources) != 2 or not (op == "Reshape" or is_layer(op)):
            continue
        if op == "Reshape" and view.op(sources[1]) == "Pack":
            sizes = [_stated_size(translation, size) for size in view.sources[sources[1]][:8]]
            if any(sizes):  # a model that measures its batch to reshape it was fed another form
                reshaped += reversed(list(_before_reshape(sizes)))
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
    if any(_IMAGE_OPS.search(view.op(tensor)) for tensor in reached):
        usual += [(None, None, None, 3), (None, None, None, 1), (None, None, 3), (None, 3, None, None)]
    usual += _ANY_RANK
    return list(dict.fromkeys(reshaped))[:_MOST_HINTS], list(dict.fromkeys(usual))[:24]


def _stated_size(translation: Translation, tensor: Tensor) -> int | None:
    size = getattr(translation.evaluator.value(tensor), "constant", None)
    return int(size) if size is not None and size.ndim == 0 and size.dtype.kind == "i" and size > 0 else None


def _before_reshape(target: list[int | None]) -> Iterator[GivenShape]:
    """The target itself, that without a last axis of 1, and its flat form."""
    yield tuple(target)
    if len(target) > 2 and target[-1] == 1:
        yield tuple(target[:-1])
    if len(target) > 2 and None not in target[1:]:
        yield target[0], math.prod(filter(None, target[1:]))
