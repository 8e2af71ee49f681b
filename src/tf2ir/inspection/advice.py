"""Finds the options with which a model converts, by trying them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace

from tf2ir.frontend.options import GivenShape
from tf2ir.frontend.tf_graph.boundary.declared import declared_endpoint
from tf2ir.frontend.tf_graph.boundary.input_shapes import show_shape
from tf2ir.frontend.tf_graph.evaluation.flat_graph import closure
from tf2ir.frontend.tf_graph.sources.model import Model, Tensor, choose_signature
from tf2ir.frontend.tf_graph.sources.structure import is_layer
from tf2ir.frontend.tf_graph.sources.tensors import dtype_name
from tf2ir.inspection.attempt import Attempt, attempt
from tf2ir.inspection.request import Request
from tf2ir.inspection.shape_guesses import guess_ranks, listed_inputs, pinned_shapes, shape_at, usual_sizes
from tf2ir.ir import ConversionError, Node
from tf2ir.ir.errors import UnknownSizeError

_MOST_STEPS = 12


@dataclass(frozen=True)
class Blank:
    """A place in the command that the file cannot fill. `choices` start with the one that was tried."""

    marker: str
    meaning: str
    choices: list[str]


class Advice:
    """`first` is the attempt as asked, `uncut` the last that had the whole model, and `last` the advised one."""

    def __init__(self, model: Model, request: Request) -> None:
        self._model = model
        self._signatures: list[str] = []
        self._starts: list[str] = []
        self._ends_were_cut = False
        self._shapes: dict[str, tuple[str, list[GivenShape]]] = {}
        if model.signatures and not request.outputs and not choose_signature(model.signatures, request.signature):
            self._signatures = list(model.signatures)
            request = replace(request, signature=self._signatures[0])
        self.first = self.uncut = self.last = attempt(model, request)
        for _ in range(_MOST_STEPS):
            if not self.last.error or not self._step():
                break
            if not self.is_cut:
                self.uncut = self.last
        if self.is_cut and _has_layers(self.uncut) and not _has_layers(self.last):
            # What is left holds none of the network, as when that runs inside a loop.
            self.last, self._starts, self._ends_were_cut = self.uncut, [], False

    @property
    def is_cut(self) -> bool:
        return bool(self._starts) or self._ends_were_cut

    def _step(self) -> bool:
        """Flags come first, since what is unsupported may lie in a branch that they turn off."""
        has_unsupported = bool(self.last.survey.unsupported)
        try:
            return (
                self._pin_flags()
                or (has_unsupported and self._cut())
                or self._give_ranks()
                or self._pin_sizes()
                or (not has_unsupported and self._cut())
            )
        except ConversionError:  # the guess was no good, and the last attempt stands
            return False

    def _pin_flags(self) -> bool:
        request, translation = self.last.request, self.last.translation
        found = {t: text for t, text in self.last.survey.constants.items() if t not in translation.boundary.pinned}
        if not found:
            return False
        keys = {end.tensor: name for name, end in translation.inputs.items()}
        texts = {keys.get(tensor, str(tensor)).removesuffix(":0"): text for tensor, text in sorted(found.items())}
        pinned = {keys.get(tensor) for tensor in found}
        request = replace(
            request,
            inputs={name: shape for name, shape in (request.inputs or {}).items() if name not in pinned},
            constants={**(request.constants or {}), **{name: json.loads(text) for name, text in texts.items()}},
            constant_texts={**request.constant_texts, **texts},
        )
        self.last = attempt(self._model, request)
        return True

    def _cut(self) -> bool:
        found, translation = self.last.survey, self.last.translation
        starts, ends = found.cut_inputs, found.cut_outputs or list(found.outputs.values())
        if not starts and not found.cut_outputs:
            return False
        stops = set(starts)
        needed = closure(ends, lambda tensor: () if tensor in stops else translation.evaluator.sources(tensor))
        inputs = {
            name: shape for name, shape in listed_inputs(self.last).items() if found.inputs[name].tensor in needed
        }
        added = [str(tensor) for tensor in starts if tensor in needed]
        request = replace(
            self.last.request,
            inputs=dict.fromkeys(added) | inputs if added or self.last.request.inputs else None,
            outputs=list(map(str, found.cut_outputs)) or self._named_outputs(),
        )
        if request == self.last.request:
            return False
        self.last = attempt(self._model, request)
        self._starts += added
        self._ends_were_cut |= bool(found.cut_outputs)
        return True

    def _named_outputs(self) -> list[str] | None:
        """Outputs are inferred from the inputs, so a cut must name them; a signature names its own."""
        request = self.last.request
        return list(self.last.survey.outputs) if request.outputs or not self._model.signatures else None

    def _give_ranks(self) -> bool:
        translation = self.last.translation
        names = [
            name
            for name, end in translation.inputs.items()
            if end.shape is None and name not in self._shapes and self._is_numeric(end.tensor)
            if not isinstance(translation.evaluator.value(end.tensor), Node)
        ]
        if not names:
            return False
        guesses = guess_ranks(self.last, names)
        self.last = self._with_shapes({name: shapes[0] for name, shapes in guesses.items()})
        graph = self.last.graph
        sizes = usual_sizes(graph) if graph else None
        for name, shapes in guesses.items():
            if graph and sizes and len(shapes) == 1:
                shapes.append(shape_at(graph.inputs[name], sizes))
            self._shapes[name] = "which the file does not give; -1 leaves a size open", shapes
        return True

    def _is_numeric(self, tensor: Tensor) -> bool:
        return dtype_name(declared_endpoint(self.last.translation.graph, tensor).dtype) != "string"

    def _pin_sizes(self) -> bool:
        if not isinstance(self.last.error, UnknownSizeError) and not self.last.translation.evaluator.open_conditions:
            return False
        for shapes in pinned_shapes(self.last):
            if not (tried := self._with_shapes(shapes)).error:
                self.last = tried
                self._shapes |= {name: ("whose sizes must be pinned", [shape]) for name, shape in shapes.items()}
                return True
        return False

    def _with_shapes(self, shapes: dict[str, GivenShape]) -> Attempt:
        request = self.last.request
        tried = attempt(self._model, replace(request, inputs=listed_inputs(self.last) | shapes))
        if tried.translation.boundary.outputs == self.last.translation.boundary.outputs:
            return tried
        return attempt(self._model, replace(tried.request, outputs=list(self.last.survey.outputs)))

    def with_blanks(self) -> tuple[Request, list[Blank]]:
        """The advised request, with a marker in the place of each guess that only the user can confirm."""
        request = self.last.request
        blanks: list[Blank] = []

        def blank(word: str, meaning: str, choices: Iterable[str]) -> str:
            taken = sum(other.marker.startswith(f"<{word}") for other in blanks)
            blanks.append(Blank(f"<{word}{taken + 1 if taken else ''}>", meaning, list(dict.fromkeys(choices))))
            return blanks[-1].marker

        signature = request.signature
        if self._signatures:
            signature = blank("SIGNATURE", "the signature to convert", self._signatures)
        inputs: dict[str, GivenShape | None] = {}
        for name, shape in (request.inputs or {}).items():
            shown = (
                blank("INPUT", "where to start, after what is not supported", [name]) if name in self._starts else name
            )
            if name in self._shapes:
                why, shapes = self._shapes[name]
                shape = (blank("SHAPE", f"the shape of {name}, {why}", (show_shape(s)[1:-1] for s in shapes)),)
            inputs[shown] = shape
        outputs = request.outputs
        if self._ends_were_cut:
            choices = [",".join(outputs or ()), ",".join(map(str, self.last.survey.last_layers))]
            outputs = [blank("OUTPUTS", "where to stop, before what is not supported", filter(None, choices))]
        return replace(request, signature=signature, inputs=inputs, outputs=outputs), blanks


def _has_layers(tried: Attempt) -> bool:
    return any(is_layer(node.op) for node in tried.survey.nodes)
