"""Runs a model in the Keras that wrote it, for `verify`: layer by layer, and as Keras itself calls it."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tf2ir.frontend.keras import loading
from tf2ir.frontend.keras.config import Layer
from tf2ir.frontend.keras.importer import NEXT, KerasTranslation
from tf2ir.frontend.keras.plan import Step, Use, result_name
from tf2ir.frontend.keras.structures import flatten, leaves_of, map_leaves
from tf2ir.frontend.keras.weights import Binder
from tf2ir.frontend.reader import NoReferenceError, Reference
from tf2ir.frontend.tf_graph.sources.live import summary
from tf2ir.ir import ConversionError
from tf2ir.ir.tensor_type import Array


class KerasReference(Reference):
    """Keras's own loader makes the layers and reads their weights. Only the order of the calls is ours."""

    def __init__(self, translation: KerasTranslation) -> None:
        super().__init__()
        self._translation, saved = translation, translation.saved
        self._writer = writer = saved.writer
        self._objects: dict[Layer, Any] = {}
        own = f"pip install keras=={writer.text}" if writer.major == 3 else f"only Keras {writer.text} itself can tell"
        try:
            self._keras = loading.keras_for(writer)
            installed = f"Keras {self._keras.__version__}"
            if writer.major == 1 or writer.backend == "theano":
                raise ConversionError(f"{installed} does not compute as Keras {writer.text} on {writer.backend} did")
            if not writer.agrees_with(loading.version_of(self._keras)):
                raise ConversionError(f"{installed} gives its layers another meaning than {writer.text} did; {own}")
            self._model = loading.load_model(saved, translation.custom)
            self._pair(saved.model, self._model)
            if saved.form == "tfjs":
                self._assign_weights()
        except ConversionError as error:
            raise NoReferenceError(f"there is no Keras to compare with: {error}") from None
        except Exception as error:  # Keras's loader can raise anything.
            raise NoReferenceError(f"{installed} cannot load the file ({summary(error)}); {own}") from None
        if loading.version_of(self._keras)[:2] != writer.version[:2] or writer.is_tfjs:
            self.notes[f"{installed} stands in for {writer.text}, which wrote the file"] = None
        self._states = {name: self._state_variable(*place) for name, place in translation.state.items()}
        self._stored = {name: np.array(variable) for name, variable in self._states.items()}
        self.bfloat16_tensors = {name for name, x in translation.values.items() if x.is_bfloat16}

    def _pair(self, layer: Layer, built: Any) -> None:
        self._objects[layer] = built
        if layer.network:
            inner = [x for x in getattr(built, "operations", None) or built.layers if type(x).__name__ != "InputLayer"]
            own = [x for x in layer.children.values() if x.class_name != "InputLayer"]
            # Keras 3 may give an op a new name when it loads it, but keeps the order.
            by_name = {x.name: x for x in inner}
            is_named = all(x.name in by_name for x in own)
            for child, found in zip(own, [by_name[x.name] for x in own] if is_named else inner, strict=True):
                self._pair(child, found)
        elif layer.class_name == "Bidirectional":
            self._objects.update((child, getattr(built, name)) for name, child in layer.children.items())

    def _assign_weights(self) -> None:
        saved = self._translation.saved
        binder = Binder(saved.writer, self._translation.custom)
        for layer, built in self._objects.items():
            if not layer.network and layer.stored:
                arrays = [slot.layer.weights[slot.name] for slot in binder.slots(layer)] or layer.stored
                for variable, array in zip(
                    [*built.trainable_weights, *built.non_trainable_weights], arrays, strict=True
                ):
                    variable.assign(array)
        self.warnings["Keras cannot read TensorFlow.js's shards, so a misread weight would not show"] = None

    def _state_variable(self, layer: Layer, index: int) -> Any:
        return flatten(list(self._objects[layer].states))[index]

    def _start(self, given: Mapping[str, Array]) -> dict[str, Any]:
        import tensorflow as tf

        for name, variable in self._states.items():
            variable.assign(given.get(name, self._stored[name]))
        translation = self._translation
        pinned = {name: translation.values[name].node.constant for name in translation.boundary.pinned}
        arrays = {name: x for name, x in (pinned | dict(given)).items() if name not in self._states}
        return {
            name: tf.cast(x, tf.bfloat16) if name in self.bfloat16_tensors else tf.constant(x)
            for name, x in arrays.items()
        }

    def run(self, given: Mapping[str, Array], wanted: Collection[str]) -> Mapping[str, Array]:
        values = self._start(given)
        fed = dict(values)
        for step in self._translation.boundary.steps:
            try:
                results = self._call(step, *map_leaves(Use, lambda use: values[use.tensor], list(step.arguments)))
            except Exception as error:  # Keras can raise anything.
                raise ConversionError(f"Keras cannot run the layer {step.name!r}: {summary(error)}") from None
            for index, result in enumerate(flatten(results)):
                name = result_name(step.name, index)
                values[name] = _with_mask_of(result, fed[name]) if name in fed else result
        values |= {name + NEXT: variable for name, variable in self._states.items()}
        return {name: _array(values[name]) for name in wanted if name in values}

    def _call(self, step: Step, positional: list[Any], named: dict[str, Any]) -> Any:
        import tensorflow as tf

        layer, (first, *others) = step.layer, positional
        if layer.network:
            return first
        if layer.class_name == "InputLayer":
            ours = self._translation.values[step.name].node
            x = first if first.dtype in (ours.dtype, tf.bfloat16) else tf.cast(first, ours.dtype)
            x = x if x.shape.rank == ours.rank else x[..., None] if x.shape.rank < ours.rank else x[..., 0]
            if named["mask"] is not None:
                x._keras_mask = named["mask"]
            return x
        built = self._objects[layer]
        if layer.class_name == "GetItem":
            others = [tuple(map(_index, key)) if isinstance(key, list | tuple) else _index(key) for key in others]
        if self._writer.major < 3 and isinstance(first, list) and len(first) == 1 and "Op" not in layer.class_name:
            first = first[0]
        training = named.pop("training", None) and (self._writer.major < 3 or self._writer.version >= (3, 16))
        if "training" in inspect.signature(built.call).parameters:
            named["training"] = bool(training)
        return built(first, *others, **named)

    def run_as_loaded(self, given: Mapping[str, Array], values: Mapping[str, Array]) -> Mapping[str, Array]:
        plan, boundary = self._translation.plan, self._translation.boundary
        network = self._translation.saved.model.network
        if network is None or boundary.given != plan.inputs.keys():
            self.warnings["Keras cannot call a part of a model, so a misread link between layers would not show"] = None
            return {}
        fed = self._start(given)
        inputs = map_leaves(type(flatten(network.inputs)[0]), lambda used: fed[used.layer], network.inputs)
        try:
            results = self._model(
                inputs[0] if isinstance(inputs, list) and len(inputs) == 1 else inputs, training=False
            )
        except Exception as error:  # The run of its layers still stands.
            self.warnings[f"Keras's own call of the whole model failed: {summary(error)}"] = None
            return {}
        tensors = [use.tensor for use in leaves_of(Use, plan.outputs)]
        return {name: _array(y) for name, y in zip(tensors, flatten(results), strict=True) if name in values}


def _index(item: Any) -> Any:
    return slice(item["start"], item["stop"], item["step"]) if isinstance(item, dict) else item


def _with_mask_of(result: Any, fed: Any) -> Any:
    fed._keras_mask = getattr(result, "_keras_mask", None)
    return fed


def _array(tensor: Any) -> Array:
    array = np.array(tensor)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array
