"""Finds the options with which a model converts, by trying them, and gives them to a refusal as its remedy."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tf2ir.frontend.options import GivenShape, Options
from tf2ir.frontend.reader import Attempt, Reader
from tf2ir.frontend.suggestions.cuts import Cutter
from tf2ir.frontend.suggestions.usual_sizes import pinned_shapes, runs, shape_at, usual_sizes
from tf2ir.ir import ConversionError, Graph
from tf2ir.ir.errors import Option, Remedy, UnknownSizeError
from tf2ir.ir.frozen import frozen
from tf2ir.ir.reachability import closure

_MOST_STEPS = 12

Check = Callable[[Graph], object]


@frozen
class Tried:
    """One try. `graph` is set if the model could be read into the IR, and `error` if it or its check was refused."""

    options: Options
    attempt: Attempt
    graph: Graph | None
    error: ConversionError | None

    @classmethod
    def of(cls, reader: Reader, options: Options, check: Check) -> "Tried":
        attempt, graph = reader.attempt(options), None
        try:
            check(graph := attempt.finish())
        except ConversionError as error:
            return cls(options, attempt, graph, error)
        return cls(options, attempt, graph, None)

    @property
    def listed_inputs(self) -> dict[str, GivenShape | None]:
        """Every input with the shape that the options give it, since they must list all or none."""
        return {name: (self.options.inputs or {}).get(name) for name in self.attempt.inputs}

    @property
    def substance(self) -> int:
        """2 if it holds a layer, 1 if it computes anything, or else 0."""
        roles = {tensor.role for tensor in self.attempt.tensors.values()}
        return 2 if "layer" in roles else int(not roles <= {"input", "pinned", "weight", "copy"})


class Search:
    """Changes options until the model converts.

    `uncut` is the last try that had the whole model, and `last` the advised one.
    `starts` are the inputs that a cut made, and `shapes` holds the reason and the choices for each guessed shape.
    """

    def __init__(
        self, reader: Reader, first: Tried, check: Check = lambda graph: None, cuts_refused_nodes: bool = True
    ) -> None:
        self._reader, self._check, self._cuts_refused_nodes = reader, check, cuts_refused_nodes
        self.starts: list[str] = []
        self.outputs_were_cut = self.strings_were_left_out = False
        self.shapes: dict[str, tuple[str, list[GivenShape]]] = {}
        self.uncut = self.last = self._before_guesses = first
        for _ in range(_MOST_STEPS):
            if not self.last.error or not self._step():
                break
            if not self.is_cut:
                self.uncut = self.last
            if not self.shapes:
                self._before_guesses = self.last
        if not self._guesses_hold():
            self.last, self.shapes = self._before_guesses, {}
            self.uncut = self.uncut if self.is_cut else self.last
        if self.is_cut and self.last.substance < max(self.uncut.substance, 1):
            # What is left holds none of the network.
            self.last, self.starts, self.outputs_were_cut = self.uncut, [], False

    @property
    def is_cut(self) -> bool:
        return bool(self.starts) or self.outputs_were_cut

    def why_no_cut(self, show: Callable[[Option], str] = str) -> str:
        """Explain why no cut is offered, for a search that ended in an error."""
        if self.is_cut and self.last.error:
            sides = [Option(side, list(getattr(self.last.attempt, side))) for side in ("inputs", "outputs")]
            return f"the best cut, {' '.join(map(show, sides))}, is refused too"
        tensors = self.uncut.attempt.tensors
        refused = [tensor for tensor in tensors.values() if tensor.refusal or not tensor.is_supported]
        layers = {tensor.body for tensor in tensors.values() if tensor.role == "layer"}
        if layers and "" not in layers and (shared := layers & {tensor.body for tensor in refused}):
            return (
                f"no cut helps: the network runs inside {min(shared)!r} with what is refused, and a body cannot be cut"
            )
        return "no cut helps: none leaves out what is refused and keeps some of the network"

    def _guesses_hold(self) -> bool:
        """Whether the model runs at the guessed shapes. A scalar has no sizes to get wrong, so it needs no run."""
        has_sizes = any(shapes[0] for _, shapes in self.shapes.values())
        return not has_sizes or self.last.graph is None or runs(self.last.graph)

    def _try(self, options: Options) -> Tried:
        return Tried.of(self._reader, options, self._check)

    def _step(self) -> bool:
        """Try one more change. Flags come first, since what is unsupported may lie in a branch that they turn off."""
        try:
            unsupported = [name for name, tensor in self.last.attempt.tensors.items() if not tensor.is_supported]
            return (
                self._pin_flags()
                or self._switch_on()
                or self._leave_out_strings()
                or self._cut(unsupported)
                or self._cut(list(self._string_outputs().values()))
                or self._give_ranks()
                or self._pin_sizes()
                or (not unsupported and (self._cuts_refused_nodes or self.is_cut) and self._cut(self._refused()))
            )
        except ConversionError:  # the guess was no good, and the last try stands
            return False

    def _refused(self) -> list[str]:
        """The tensors that depend on the inputs and that their translator refused."""
        attempt = self.last.attempt
        fed = Cutter(attempt).downstream(attempt.inputs.values())
        return [name for name in fed if attempt.tensors[name].refusal and attempt.tensors[name].role != "input"]

    def _string_outputs(self) -> dict[str, str]:
        attempt = self.last.attempt
        return {name: tensor for name, tensor in attempt.outputs.items() if attempt.port(tensor).dtype == "string"}

    def _leave_out_strings(self) -> bool:
        """Keep the other outputs, where some are strings such as class labels."""
        strings = self._string_outputs()
        others = tuple(name for name in self.last.attempt.outputs if name not in strings)
        if not strings or not others:
            return False
        self.last = self._try(replace(self.last.options, outputs=others))
        self.outputs_were_cut = self.strings_were_left_out = True
        return True

    def _pin_flags(self) -> bool:
        options, attempt = self.last.options, self.last.attempt
        if not (found := attempt.inference_constants()):
            return False
        keys = {tensor: name for name, tensor in attempt.inputs.items()}
        pinned = {keys.get(tensor, tensor): value for tensor, value in found.items()}
        inputs = {name: shape for name, shape in (options.inputs or {}).items() if name not in pinned}
        constants = {**options.constants, **{name.removesuffix(":0"): value for name, value in pinned.items()}}
        self.last = self._try(replace(options, inputs=inputs or None, constants=constants))
        return True

    def _switch_on(self) -> bool:
        """Turn on the first option that the error names and that applies, such as `expose_state`."""
        options, remedy = self.last.options, self.last.error and self.last.error.remedy
        parts = remedy.parts if remedy else ()
        named = [part.name for part in parts if isinstance(part, Option) and part.value is True]
        if any(getattr(options, name, None) is True for name in named):
            return False
        for name in [name for name in named if getattr(options, name, None) is False]:
            switch: dict[str, Any] = {name: True}
            with contextlib.suppress(ConversionError):
                self.last = self._try(replace(options, **switch))
                return True
        return False

    def _cut(self, refused: list[str]) -> bool:
        options, attempt = self.last.options, self.last.attempt
        starts, stops = Cutter(attempt).around(refused) if refused else ([], [])
        if not starts and not stops:
            return False
        fed = set(starts)
        needed = closure(stops or attempt.outputs.values(), lambda x: () if x in fed else attempt.tensors[x].sources)
        kept = {name: shape for name, shape in self.last.listed_inputs.items() if attempt.inputs[name] in needed}
        added = [tensor for tensor in starts if tensor in needed]
        # Outputs are inferred from the inputs, so a cut must name them; a signature names its own.
        named = tuple(attempt.outputs) if options.outputs or not attempt.signature else None
        inputs = dict.fromkeys(added) | kept if added or options.inputs else None
        if (inputs, tuple(stops) or named) == (options.inputs, options.outputs):
            return False
        self.last = self._try(replace(options, inputs=inputs, outputs=tuple(stops) or named))
        self.starts += added
        self.outputs_were_cut |= bool(stops)
        return True

    def _give_ranks(self) -> bool:
        guesses = self.last.attempt.likely_shapes()
        if guesses.keys() <= self.shapes.keys():
            return False
        self.last = self._with_shapes({name: shapes[0] for name, shapes in guesses.items()})
        graph = self.last.graph
        sizes = usual_sizes(graph) if graph else None
        for name, shapes in guesses.items():
            if graph and sizes and len(shapes) == 1:
                shapes.append(shape_at(graph.inputs[name], sizes))
            self.shapes[name] = "which the file does not give; -1 makes a dimension dynamic", shapes
        return True

    def _pin_sizes(self) -> bool:
        if not isinstance(self.last.error, UnknownSizeError):
            return False
        attempt = self.last.attempt
        for shapes in pinned_shapes({name: attempt.port(tensor) for name, tensor in attempt.inputs.items()}):
            if not (tried := self._with_shapes(shapes)).error and tried.graph and runs(tried.graph):
                self.last = tried
                self.shapes |= {name: ("whose sizes must be pinned", [shape]) for name, shape in shapes.items()}
                return True
        return False

    def _with_shapes(self, shapes: Mapping[str, GivenShape]) -> Tried:
        outputs = self.last.attempt.outputs
        tried = self._try(replace(self.last.options, inputs={**self.last.listed_inputs, **shapes}))
        return tried if tried.attempt.outputs == outputs else self._try(replace(tried.options, outputs=tuple(outputs)))


def add_tried_remedy(error: ConversionError, reader: Reader, options: Options, attempt: Attempt) -> None:
    """Set the error's remedy. A node that its translator refuses keeps its own; only `inspect` cuts it off."""
    search = Search(reader, Tried(options, attempt, None, error), cuts_refused_nodes=False)
    advised = search.last.options
    if advised is options:
        return
    constants = {
        name: value
        for name, value in advised.constants.items()
        if not np.array_equal(value, options.constants.get(name, []))
    }
    changes = [Option("constants", constants)] if constants else []
    if search.last.error:
        if constants:
            cause = (search.uncut.error or search.last.error).cause.removeprefix(f"{reader.label}: ")
            error.remedy = Remedy("it is refused for inference too, with ", *changes, f": {cause}")
        return
    if advised.inputs and advised.inputs != options.inputs:
        changes.append(Option("inputs", {name: x if x is None else list(x) for name, x in advised.inputs.items()}))
    if advised.outputs and advised.outputs != options.outputs:
        changes.append(Option("outputs", list(advised.outputs)))
    if not changes:  # the error's own remedy was enough
        return
    changes += [
        Option(name, True) for name, value in vars(advised).items() if value is True and not vars(options)[name]
    ]
    if search.is_cut and search.strings_were_left_out and not search.starts:
        lead = "to leave out the outputs that are strings, use "
    elif search.is_cut:
        part = "between" if search.starts and search.outputs_were_cut else "after" if search.starts else "before"
        lead = f"to convert the part {part} them, use "
    else:
        lead = "give the shape that it was made for; this one converts: " if search.shapes else "for inference, add "
    own = error.remedy.parts if error.remedy else ()
    asks_for_code = any(isinstance(part, Option) and part.name == "custom_objects" for part in own)
    error.remedy = Remedy(*((*own, "; or ") if asks_for_code else ()), lead, *changes)
