"""What TensorFlow computes for a model."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from tf2ir.frontend.tf_graph.importer import Translation
from tf2ir.frontend.tf_graph.sources.keras_models import is_keras_model
from tf2ir.frontend.tf_graph.sources.model import Tensor
from tf2ir.frontend.tf_graph.survey import plain_graph
from tf2ir.ir import ConversionError
from tf2ir.ir.tensor_type import Array
from tf2ir.verification.comparison import relative_error
from tf2ir.verification.keras_calls import dtype_that_matters
from tf2ir.verification.kernels import Kernels, cause_of
from tf2ir.verification.libraries import silenced
from tf2ir.verification.loading import Loaded, load
from tf2ir.verification.native import run_native
from tf2ir.verification.replay import Replay

_LARGEST_INNER_BYTES = 16 << 20


@dataclass(frozen=True)
class Misread:
    """A tensor that is one thing in TensorFlow's loading of the model, and another in ours."""

    tensor: Tensor
    shape: tuple[int, ...]
    error: float
    detail: str = "TensorFlow loads it as another value"


@dataclass(frozen=True)
class Expected:
    """`outputs` come from TensorFlow's own loading where it can give them, and `values` from the replay."""

    values: Mapping[Tensor, Array]
    outputs: Mapping[str, Array]
    misread: Misread | None


class Reference:
    """`notes` and `warnings` gather, as ordered sets, what the reader of a report should know about it."""

    def __init__(
        self, source: object, translation: Translation, signature: str | None, tag: str | None, has_dtypes: bool
    ) -> None:
        self.translation = translation
        self.plain = plain_graph(translation)
        self.notes: dict[str, None] = {}
        self.warnings: dict[str, None] = {}
        self._model = translation.graph.model
        self._choice = source, self._model, signature, tag
        self._keras_model = source if is_keras_model(source) and not has_dtypes else None
        with silenced():
            self.kernels = Kernels(self._model.producer)

    @cached_property
    def _loaded(self) -> Loaded:
        return load(*self._choice)

    def replay(self, feeds: Mapping[str, Array], wanted: Collection[Tensor], inner: Mapping[Tensor, Array]) -> Replay:
        """The `inner` arrays take the place of what the model computes for those tensors."""
        fed = {self.plain.inputs[name]: array for name, array in feeds.items()}
        with silenced():
            return Replay(self.plain, self.kernels, {**fed, **inner}, wanted)

    def expect(self, feeds: Mapping[str, Array], wanted: Collection[Tensor], limit: float) -> Expected:
        """The wanted tensors and the outputs. The two readings of the model may differ by `limit`."""
        replay = self.replay(feeds, {*wanted, *self.plain.outputs.values()}, {})
        self._note_substitutes(replay.substitutes)
        outputs = {name: replay.values[tensor] for name, tensor in self.plain.outputs.items()}
        with silenced():
            dtype = self._keras_model is not None and dtype_that_matters(self._keras_model, list(feeds.values()))
        if dtype:
            name, tensor = next(iter(self.plain.inputs.items()))
            detail = (
                f"it was traced on floats, but the model computes otherwise on {dtype}; give a tf.TensorSpec for it"
            )
            return Expected(replay.values, outputs, Misread(tensor, feeds[name].shape, math.inf, detail))
        try:
            with silenced():
                ends, native = self._run_native(feeds, replay)
        except Exception as error:  # whatever stops TensorFlow, the replay still stands
            self._warn_unread("the outputs", str(error) if isinstance(error, ConversionError) else cause_of(error))
            return Expected(replay.values, outputs, None)
        pairs = [(tensor, ours, native[tensor]) for tensor, ours in replay.values.items() if tensor in native]
        pairs += [(tensor, outputs[name], native[tensor]) for name, tensor in ends.items()]
        misreads = (Misread(tensor, theirs.shape, relative_error(ours, theirs)) for tensor, ours, theirs in pairs)
        misread = next((found for found in misreads if found.error > limit), None)
        return Expected(replay.values, outputs | {name: native[tensor] for name, tensor in ends.items()}, misread)

    def _run_native(self, feeds: Mapping[str, Array], replay: Replay) -> tuple[dict[str, Tensor], dict[Tensor, Array]]:
        """The tensors of the outputs that TensorFlow can name, and all the values that it gave."""
        loaded, boundary, outer = self._loaded, self.translation.boundary, self._model.nodes
        given = {loaded.inputs.get(name, self.plain.inputs[name]): array for name, array in feeds.items()}
        given |= {tensor: x for tensor, x in boundary.pinned.items() if tensor in self.translation.needed}
        if inside := [tensor for tensor in given if tensor.node not in outer]:
            raise ConversionError(f"it cannot feed {str(inside[0])!r}, which lies inside a function")
        given |= {t: x for t, x in replay.values.items() if t.node in replay.substitutes and t.node in outer}
        ends = {name: loaded.outputs.get(name, tensor) for name, tensor in boundary.outputs.items()}
        for name in [name for name, tensor in ends.items() if tensor.node not in outer]:
            self._warn_unread(f"the output {name!r}", "it cannot fetch a tensor inside a function")
            del ends[name]
        inner = [t for t, x in replay.values.items() if t.node in outer and x.nbytes <= _LARGEST_INNER_BYTES]
        compile_calls = any(name not in outer for name in replay.substitutes)
        return ends, run_native(loaded, given, ends.values(), inner, compile_calls)

    def _warn_unread(self, what: str, cause: str) -> None:
        message = (
            f"TensorFlow's own loading of the model did not give {what}: {cause}. Its ops ran on the model as tf2ir "
            "read it instead, so a misread variable or function would not show"
        )
        self.warnings[message] = None

    def _note_substitutes(self, substitutes: Mapping[str, str]) -> None:
        groups = defaultdict(list)
        for name, reason in substitutes.items():
            groups[self.translation.graph.nodes[name].op, reason].append(name)
        for (op, reason), names in groups.items():
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            self.notes[f"{op} {names[0]!r}{more}: TensorFlow's CPU kernel {reason}"] = None
