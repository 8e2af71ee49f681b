"""A model's config as a tree of layers, the same whichever version or format held it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tf2ir.frontend.keras import keras_1
from tf2ir.frontend.keras.structures import decoded, leaves_of, map_leaves
from tf2ir.frontend.keras.writer import Writer
from tf2ir.ir.errors import ConversionError
from tf2ir.ir.frozen import frozen
from tf2ir.ir.tensor_type import Array

MAX_NESTING = 32
MODEL_CLASSES = ("Functional", "Model", "Sequential", "Pipeline")
VOCABULARY = "vocabulary.txt"
"""Under this key, a layer's group holds the bytes of that asset."""
_CONSTANT = "_CONSTANT_VALUE"
_FIRST_ARGUMENTS = ("inputs", "x", "x1", "sequences", "query", "data")
_INNER_LAYERS = ("layer", "backward_layer", "cell", "activation", "recurrent_activation")


@frozen
class Reference:
    """How a config names a tensor: one result of one call of a layer. Keras 3 also records its type."""

    layer: str
    call: int
    result: int
    dtype: str | None = None
    shape: tuple[int | None, ...] | None = None


@frozen
class _Constant:
    value: Any


class Arguments(NamedTuple):
    positional: list[Any]
    named: dict[str, Any]


@dataclass
class Network:
    """The wiring of a functional or Sequential model. `inputs` and `outputs` are nested references."""

    calls: dict[tuple[str, int], Arguments]
    inputs: Any
    outputs: Any


@dataclass(eq=False)
class Layer:
    """A layer, an op or a model. `entry` is its JSON as the file has it, and `config` is decoded and upgraded."""

    name: str
    class_name: str
    config: dict[str, Any]
    entry: dict[str, Any]
    children: dict[str, "Layer"] = field(default_factory=dict)
    """A model's layers by name, stacked cells by number, and any other by the attribute that holds it."""
    network: Network | None = None
    weights: dict[str, Array] = field(default_factory=dict)
    """By the names that the table of layers gives them."""
    stored: list[Array] | dict[str, Any] = field(default_factory=list)
    """The same as the file holds them, a list or a tree, for a layer that Keras has to build."""
    misfit: str = ""
    """Why the file's weights cannot be its own. That is an error only if the outputs need the layer."""

    @property
    def is_trainable(self) -> bool:
        return self.config.get("trainable") is not False

    def descendants(self) -> Iterator["Layer"]:
        """Itself and all layers within it."""
        yield self
        for child in self.children.values():
            yield from child.descendants()


def is_built_in(entry: dict[str, Any]) -> bool:
    """Whether it can be Keras's own. An .h5 file names no modules. A .keras file has null for a script."""
    return str(entry.get("module", "keras")).partition(".")[0] in ("keras", "tf_keras", "tensorflow", "keras_core")


def is_model(entry: dict[str, Any]) -> bool:
    """Whether an entry lists a model's layers. That of a subclassed model does not."""
    config = entry["config"]
    is_listed = isinstance(config, list) or "layers" in config
    return entry["class_name"] in MODEL_CLASSES and is_listed and is_built_in(entry)


def parse_layer(entry: dict[str, Any], writer: Writer, depth: int = 0) -> Layer:
    if depth > MAX_NESTING:
        raise ConversionError(f"its layers are nested past the limit of {MAX_NESTING}")
    if is_model(entry):
        return _parse_model(entry, writer, depth)
    class_name, config = keras_1.upgraded(entry["class_name"], decoded(entry["config"]), writer)
    if "batchInputShape" in config:  # People write this by hand, to get Keras 3's models into TensorFlow.js.
        config["batch_input_shape"] = config.pop("batchInputShape")
    layer = Layer(str(entry.get("name") or config.get("name") or class_name), class_name, config, entry)
    inner = {key: entry["config"].get(key) for key in _INNER_LAYERS}
    if class_name == "StackedRNNCells":
        inner = {str(number): cell for number, cell in enumerate(entry["config"]["cells"])}
    elif class_name == "Bidirectional":
        inner = _directions(inner["layer"], inner["backward_layer"])
    for key, item in inner.items():
        if isinstance(item, dict) and "class_name" in item and isinstance(item.get("config"), dict | list):
            layer.children[key] = parse_layer(item, writer, depth + 1)
    return layer


def _directions(forward: Any, backward: Any) -> dict[str, Any]:
    """Keras 2 stores the backward layer only where it is not the mirror of the other."""
    mirrored = forward | {"config": forward["config"] | {"go_backwards": not forward["config"].get("go_backwards")}}
    return {"forward_layer": forward, "backward_layer": backward or mirrored}


def _parse_model(entry: dict[str, Any], writer: Writer, depth: int) -> Layer:
    stated = {"layers": entry["config"]} if isinstance(entry["config"], list) else entry["config"]
    config = {key: stated[key] for key in ("name", "trainable") if key in stated}
    model = Layer(str(entry.get("name") or config.get("name") or "sequential"), entry["class_name"], config, entry)
    if "output_layers" not in stated:
        model.network = Network({}, [], None)
        shape = stated.get("build_input_shape") or (entry.get("build_config") or {}).get("input_shape")
        model.network.outputs = _add_chain(model, model.network, stated["layers"], decoded(shape), writer, depth)
        return model
    for item in stated["layers"]:
        _add(model, parse_layer(item, writer, depth + 1))
    model.network = _wiring(model, stated, writer)
    return model


def _add(model: Layer, layer: Layer) -> Reference:
    if model.children.setdefault(layer.name, layer) is not layer:
        raise ConversionError(f"two layers of {model.name!r} are named {layer.name!r}; rename one and save it again")
    return Reference(layer.name, 0, 0)


def _add_chain(model: Layer, network: Network, entries: list[Any], shape: Any, writer: Writer, depth: int) -> Reference:
    """Wire a Sequential model's layers, and give its output. In Keras 1 it can start with a merge of other chains."""
    layers = [parse_layer(entry, writer, depth + 1) for entry in entries]
    if not layers:
        raise ConversionError(f"the model {model.name!r} has no layers")
    first = layers[0]
    source: Any
    if branches := keras_1.branches(first.entry):
        source = [_add_chain(model, network, branch, None, writer, depth + 1) for branch in branches]
    else:
        source = _add(model, layers.pop(0) if first.class_name == "InputLayer" else _implied_input(first, shape))
        network.inputs.append(source)
    counts: dict[str, int] = {}
    for layer in layers:
        if layer.name not in counts:  # One layer may be listed several times.
            _add(model, layer)
        counts[layer.name] = call = counts.get(layer.name, -1) + 1
        network.calls[layer.name, call] = Arguments([source], {})
        source = Reference(layer.name, call, 0)
    assert isinstance(source, Reference)
    return source


def _implied_input(first: Layer, built_shape: Any) -> Layer:
    """A Sequential model with no InputLayer takes what its first layer declares, or what it was first called with."""
    declared = first.config
    if first.network and (inner := leaves_of(Reference, first.network.inputs)):
        declared = first.children[inner[0].layer].config
    shape = declared.get("batch_input_shape") or declared.get("batch_shape")
    dtype = (declared.get("input_dtype") or declared.get("dtype")) if shape else None
    config = {"batch_input_shape": shape or built_shape, "dtype": dtype if isinstance(dtype, str) else None}
    return Layer(f"{first.name}_input", "InputLayer", config, {})


def _wiring(model: Layer, stated: dict[str, Any], writer: Writer) -> Network:
    calls = {
        (layer.name, number): _arguments(node, model, layer)
        for layer in model.children.values()
        for number, node in enumerate(decoded(layer.entry.get("inbound_nodes") or []))
    }
    inputs, outputs = (_references(decoded(stated[key]), model) for key in ("input_layers", "output_layers"))

    # A model that is used as a layer may count its own construction as its first call. Keras 3 does so only for a
    # functional one, and only among the outputs.
    def counted_as_in_calls(used: Reference) -> Reference:
        is_shifted = writer.version >= (3, 2) and model.children[used.layer].class_name == "Functional"
        return replace(used, call=max(used.call - 1, 0)) if is_shifted else used

    outputs = map_leaves(Reference, counted_as_in_calls, outputs)
    first: dict[str, int] = {}
    for used in leaves_of(Reference, [list(calls.values()), outputs]):
        first[used.layer] = min(used.call, first.get(used.layer, used.call))

    def from_zero(used: Reference) -> Reference:
        return replace(used, call=used.call - first[used.layer])

    renumbered = {key: Arguments(*map_leaves(Reference, from_zero, list(call))) for key, call in calls.items()}
    return Network(renumbered, inputs, map_leaves(Reference, from_zero, outputs))


def _arguments(node: Any, model: Layer, layer: Layer) -> Arguments:
    if isinstance(node, dict) and node.keys() == {"args", "kwargs"}:
        positional, named = list(_references(node["args"], model)), _references(node["kwargs"], model)
        if not positional:
            positional = [named.pop(key) for key in _FIRST_ARGUMENTS if key in named][:1]
        return Arguments(positional, named)
    # Before Keras 3, a node is the first argument, and each tensor in it repeats the named ones.
    named = {}
    first = _references(node, model, named)
    # A function takes a constant as plain numbers, and a layer as a tensor.
    first = map_leaves(_Constant, lambda x: x.value if "function" in layer.config else np.array(x.value), first)
    return Arguments([first], _references(named, model))


def _references(item: Any, model: Layer, named: dict[str, Any] | None = None) -> Any:
    match item:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": [layer, call, result]} as tensor}:
            if layer not in model.children:
                raise ConversionError(f"its config is damaged: there is no layer {layer!r}")
            return Reference(layer, int(call), int(result), tensor.get("dtype"), tuple(tensor["shape"]))
        case [str(layer), int(call), result, *rest] if layer in model.children or layer == _CONSTANT:
            if named is not None and rest:
                named.update(rest[0] or {})
            return _Constant(result) if layer == _CONSTANT else Reference(layer, call, int(result))
        case [str(layer), int(), int(), *_]:
            raise ConversionError(f"its config is damaged: there is no layer {layer!r}")
        case dict():
            return {key: _references(value, model, named) for key, value in item.items()}
        case list() | tuple():
            return type(item)(_references(value, model, named) for value in item)
    return item
