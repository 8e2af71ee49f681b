"""Likely shapes for the inputs whose shape the file lacks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tf2ir.frontend.options import GivenShape, Options
from tf2ir.frontend.tf_graph.evaluation.subgraph import Subgraph
from tf2ir.frontend.tf_graph.importer import Translation
from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import PLACEHOLDER_OPS, SHAPE_OPS, SWITCH_OPS, is_layer
from tf2ir.ir import ConversionError, Node
from tf2ir.ir.reachability import closure

_MOST_SEARCHED_INPUTS = 8
_MOST_HINTS = 3
_STEERING_OPS = SHAPE_OPS | {"Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual", "Range"}
_STEERED_OPS = SWITCH_OPS | {"CropAndResize", "Gather", "GatherV2", "Pad", "Reshape", "Slice", "StridedSlice", "Tile"}


def guess_ranks(translation: Translation, options: Options, names: Sequence[str]) -> dict[str, list[GivenShape]]:
    """For each named input, the shapes with which the most nodes can be translated, the likeliest first."""
    view = translation.view()
    listed = {name: (options.inputs or {}).get(name) for name in translation.inputs}
    starts = {name: translation.inputs[name].tensor for name in names}
    hints = {name: _hints(translation, view, tensor) for name, tensor in starts.items()}
    hints |= {name: ([], [(), (None,), (None, None)]) for name, tensor in starts.items() if is_setting(view, tensor)}
    found = {name: [*reshaped, *usual][:1] for name, (reshaped, usual) in hints.items()}

    def progress(name: str, shape: GivenShape) -> float:
        guesses = {other: shapes[0] for other, shapes in found.items()} | {name: shape}
        try:
            trial = Translation(translation.graph.model, replace(options, inputs={**listed, **guesses}))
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
    return bool(trial.failures) or any(
        nodes[name].op == "Conv2D" and made[0].rank > 4 for name, made in results.items()
    )


def _hints(translation: Translation, view: Subgraph, start: Tensor) -> tuple[list[GivenShape], list[GivenShape]]:
    """The shapes that the input's first reshapes suggest, and those that its first layers do."""

    def onward(tensor: Tensor) -> list[Tensor]:
        stops = tensor != start and (is_layer(view.op(tensor)) or view.op(tensor) in (*SHAPE_OPS, "AudioSpectrogram"))
        return [] if stops else view.users.get(tensor, [])

    if (decoded := _decoded_shape(view.nodes[start.node], start.port)) is not None:
        return [decoded], []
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


def _decoded_shape(node: NodeDef, port: int) -> GivenShape | None:
    """A cut most often starts after the op that decodes a file."""
    stated = max((node.attr[name].i for name in ("channels", "desired_channels") if name in node.attr), default=0)
    if node.op == "DecodeWav":
        return () if port else (max(getattr(node.attr.get("desired_samples"), "i", 0), 0) or None, max(stated, 1))
    return (None, None, stated or 3) if node.op in ("DecodeBmp", "DecodeJpeg", "DecodePng") else None


def _before_reshape(target: list[int | None]) -> Iterator[GivenShape]:
    """The target itself, that without a last axis of 1, and its flat form."""
    yield tuple(target)
    if len(target) > 2 and target[-1] == 1:
        yield tuple(target[:-1])
    if len(target) > 2 and None not in target[1:]:
        yield target[0], math.prod(filter(None, target[1:]))
