"""Keras files and TensorFlow.js layers models behind the reader interface."""

import os
import re
from functools import cached_property
from pathlib import Path

from tf2ir.frontend.keras import layers  # noqa: F401
from tf2ir.frontend.keras.config import Layer
from tf2ir.frontend.keras.custom import CustomObjects, MissingObjectError
from tf2ir.frontend.keras.files.detection import form_of
from tf2ir.frontend.keras.files.saved import Saved
from tf2ir.frontend.keras.functions import function_name, is_function
from tf2ir.frontend.keras.importer import NEXT, KerasTranslation
from tf2ir.frontend.keras.plan import Step, make_plan
from tf2ir.frontend.options import Options
from tf2ir.frontend.reader import Attempt, Port, Reader, Reference, Role, SignaturePorts, SourceTensor
from tf2ir.ir import Graph
from tf2ir.ir.errors import blaming, damage
from tf2ir.ir.tensor_type import Array

_HEAVY = re.compile("Conv|Dense|Attention|LSTM|GRU|RNN|Bidirectional|Connected|[Mm]atmul")
_TRAINING_ONLY = re.compile(r".*_(initializer|regularizer|constraint)|name|trainable|seed")


def open_keras(source: str | os.PathLike[str], options: Options) -> Reader:
    """A subclassed model has no layers in its config, so Keras loads it, and it is traced whole."""
    custom, label = CustomObjects(options.custom_objects), os.fsdecode(source)
    with blaming(label), damage("its config"):
        saved = _read(Path(source), custom)
        if saved.model.network:
            return KerasReader(saved, custom, label)
        from tf2ir.frontend.keras.loading import load_subclassed

        model = load_subclassed(saved, custom)
    from tf2ir.frontend.tf_graph.opening import open_tensorflow

    return open_tensorflow(model, options)


def _read(path: Path, custom: CustomObjects) -> Saved:
    if (form := form_of(path)) == "tfjs":
        from tf2ir.frontend.keras.files.tfjs import read_tfjs

        return read_tfjs(path, custom)
    from tf2ir.frontend.keras.files.archives import read_archive
    from tf2ir.frontend.keras.files.legacy_h5 import read_h5

    return (read_h5 if form == "h5" else read_archive)(path, custom)


class KerasReader(Reader):
    runtime = "Keras"

    def __init__(self, saved: Saved, custom: CustomObjects, label: str) -> None:
        self.label, self._saved, self._custom, self._plan = label, saved, custom, make_plan(saved.model)
        self.format = "TensorFlow.js layers model" if saved.form == "tfjs" else f"Keras {saved.writer.text} model"

    def attempt(self, options: Options) -> Attempt:
        with blaming(self.label), damage("its config"):
            return _KerasAttempt(self.label, KerasTranslation(self._saved, self._plan, self._custom, options))

    def signatures(self) -> dict[str, SignaturePorts]:
        return {}


class _KerasAttempt(Attempt):
    def __init__(self, label: str, translation: KerasTranslation) -> None:
        self._label, self._translation, self._plan = label, translation, translation.plan
        self.inputs = translation.boundary.inputs | {name: name for name in translation.exposed}
        self.outputs = translation.boundary.outputs | {name + NEXT: name + NEXT for name in translation.exposed}
        if translation.saved.writer.backend == "theano":
            self.notes = ["the model was trained on Theano, so its convs flip their kernels"]

    def finish(self) -> Graph:
        with blaming(self._label):
            return self._translation.finish()

    @cached_property
    def _weights(self) -> dict[Step, dict[str, Array]]:
        """A shared layer's weights have the name of its first call."""
        names: dict[Layer, str] = {}

        def scope(step: Step, layer: Layer) -> str:
            return names.setdefault(layer, step.name if layer is step.layer else f"{step.name}/{layer.name}")

        return {
            step: {
                f"{scope(step, layer)}/{name}": x
                for layer in step.layer.descendants()
                for name, x in layer.weights.items()
            }
            for step in self._translation.boundary.steps
            if not step.layer.network
        }

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        return {name: x for weights in self._weights.values() for name, x in weights.items()}

    @cached_property
    def tensors(self) -> dict[str, SourceTensor]:
        translation, boundary = self._translation, self._translation.boundary
        found = {
            tensor: SourceTensor(tensor, "InputLayer", "input", (), refusal=str(translation.refusals.get(name, "")))
            for name, tensor in self.inputs.items()
        }
        found |= {tensor: SourceTensor(tensor, "InputLayer", "pinned", ()) for tensor in boundary.pinned}
        results: dict[Step | None, list[str]] = {step: [step.name] for step in boundary.steps}
        for tensor in [
            *translation.values,
            *(x for step in boundary.steps for x in step.sources),
            *self.outputs.values(),
        ]:
            results.get(self._plan.maker(tensor), []).append(tensor)
        for step in boundary.steps:
            weights, error = self._weights.get(step, {}), translation.refusals.get(step)
            found |= {name: SourceTensor(name, "weight", "weight", ()) for name in weights if name not in found}
            is_supported = step not in translation.lacking and not isinstance(error, MissingObjectError)
            refusal = error.cause.removeprefix(f"layer {step.name!r}: ") if error else ""
            op, sources = self._op(step.layer), (*step.sources, *weights)
            role: Role = "copy" if step.layer.network else "layer" if _HEAVY.search(op) else "other"
            for name in results[step]:
                found.setdefault(name, SourceTensor(step.name, op, role, sources, is_supported, refusal))
        for name in translation.exposed:
            found[name + NEXT] = SourceTensor(name + NEXT, "state", "other", tuple(self.inputs.values()))
        return found

    def _op(self, layer: Layer) -> str:
        writer = self._translation.saved.writer
        return f"tf.{function_name(layer)}" if writer.major < 3 and is_function(layer, writer) else layer.class_name

    def port(self, tensor: str) -> Port:
        if value := self._translation.values.get(tensor) or self._translation.values.get(tensor.removesuffix(NEXT)):
            return Port.of(tensor, value.node)
        if (array := self._arrays.get(tensor)) is not None:
            return Port(tensor, array.dtype.name, list(array.shape))
        shape, dtype = self._plan.declared.get(tensor, (None, None))
        return Port(tensor, dtype or "float32" * (tensor in self._plan.inputs), None if shape is None else list(shape))

    def attributes(self, node: str) -> dict[str, str]:
        config = self._plan.steps[node].layer.config if node in self._plan.steps else {}
        shown = {key: x for key, x in config.items() if x is not None and not _TRAINING_ONLY.fullmatch(key)}
        return {key: str(x.get("class_name", x) if isinstance(x, dict) else x)[:200] for key, x in shown.items()}

    def reference(self) -> Reference:
        from tf2ir.frontend.keras.reference import KerasReference

        return KerasReference(self._translation)
