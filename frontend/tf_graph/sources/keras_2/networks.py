"""A config as calls of layers on TensorFlow's tensors."""

import warnings
from collections.abc import Iterator, Mapping
from graphlib import TopologicalSorter
from itertools import chain, repeat
from typing import Any, NamedTuple

import tensorflow as tf

from tf2ir.frontend.options import InputSpec
from tf2ir.frontend.tf_graph.sources.keras_2.layers import build, make_layer
from tf2ir.frontend.tf_graph.sources.keras_2.masks import MERGES, RECURRENT, mask_of, result_masks, with_mask
from tf2ir.frontend.tf_graph.sources.keras_2.op_layers import OP_LAYERS
from tf2ir.ir.errors import ConversionError, blaming

_CONSTANT = "_CONSTANT_VALUE"


class Part:
    """A layer in a config."""

    def __init__(self, entry: Any) -> None:
        self.class_name: str = entry["class_name"]
        self.config: Any = entry["config"]
        self.name: str = entry.get("name") or self.config.get("name", "")
        self.cell_classes: list[str] = []

    def __call__(self, x: Any, training: Any, /, **arguments: Any) -> Any:
        return OP_LAYERS[self.class_name](self.config, x, arguments)

    def weights(self) -> tuple[list[Any], list[Any]]:
        """The variables that Keras 2 would call trainable, and the others. Files hold them in this order."""
        trainable, others = self._weights()
        return (trainable, others) if self.config.get("trainable", True) else ([], trainable + others)

    def _weights(self) -> tuple[list[Any], list[Any]]:
        return [], []

    def finish(self) -> None:
        """Called once the variables have their values."""


class _Layer(Part):
    def __init__(self, entry: Any) -> None:
        super().__init__(entry)
        self._layer = make_layer(entry, self.cell_classes)

    def __call__(self, x: Any, training: Any, /, **arguments: Any) -> Any:
        if training and self.class_name.startswith(("Random", "Alpha")):
            raise ConversionError("it is called with training=True, so it is random; save the model for inference")
        if RECURRENT.fullmatch(self.class_name):
            if isinstance(x, list):
                x, arguments = x[0], arguments | {"initial_state": x[1:]}
            arguments = {"mask": mask_of(x)} | {key: value for key, value in arguments.items() if value is not None}
        masks = chain(result_masks(self.class_name, self.config, x), repeat(None))

        def own_copy(item: Any) -> Any:
            """Keras 3 takes the masks off the operands of an attention, and would apply them in a merge."""
            if mask_of(item) is None:
                return item
            return with_mask(with_mask(item, None), None if self.class_name in MERGES else mask_of(item))

        x, arguments = tf.nest.map_structure(own_copy, (x, arguments))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* does not support masking")
            build(self._layer, x, arguments)
            result = self._layer(x, **arguments, training=bool(training))
        if not type(self._layer).__module__.startswith("keras."):  # the caller's own class
            return result
        return tf.nest.pack_sequence_as(result, list(map(with_mask, tf.nest.flatten(result), masks)))

    def _weights(self) -> tuple[list[Any], list[Any]]:
        layer = self._layer
        states = {id(state) for state in tf.nest.flatten(getattr(layer, "states", None))}
        return list(layer.trainable_weights), [w for w in layer.non_trainable_weights if id(w) not in states]

    def finish(self) -> None:
        if self.class_name == "Normalization":
            self._layer.finalize_state()


class TimeDistributed(Part):
    def __init__(self, entry: Any) -> None:
        super().__init__(entry)
        self.inner = _part(self.config["layer"])

    def __call__(self, x: Any, training: Any, /, **arguments: Any) -> Any:
        def sizes(tensor: Any) -> list[Any]:
            return [tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape)]

        def merged(tensor: Any) -> Any:
            return None if tensor is None else tf.reshape(tensor, [-1, *sizes(tensor)[2:]])

        def split(tensor: Any) -> Any:
            return (
                None if tensor is None else tf.reshape(tensor, [*sizes(tf.nest.flatten(x)[0])[:2], *sizes(tensor)[1:]])
            )

        def result(y: Any) -> Any:
            return with_mask(split(y), mask_of(tf.nest.flatten(x)[0]) if mask_of(y) is None else split(mask_of(y)))

        steps = tf.nest.map_structure(lambda item: with_mask(merged(item), merged(mask_of(item))), x)
        return tf.nest.map_structure(result, self.inner(steps, training, **arguments))

    def _weights(self) -> tuple[list[Any], list[Any]]:
        return self.inner.weights()

    def finish(self) -> None:
        self.inner.finish()


class _Result(NamedTuple):
    """How a config names a tensor."""

    layer: str
    call: int
    place: int


class Network(Part):
    """A functional or a Sequential model. `results` holds what each of its layers gave in its last run."""

    def __init__(self, entry: Any) -> None:
        config = {"layers": entry["config"]} if isinstance(entry["config"], list) else entry["config"]
        super().__init__(entry | {"config": config})
        config = _as_functional(config) if self.class_name == "Sequential" else config
        self._entries = {layer["name"]: layer for layer in config["layers"]}
        self.parts = {name: _part(e) for name, e in self._entries.items() if e["class_name"] != "InputLayer"}
        self._inputs, self.outputs = self._parsed(config["input_layers"]), self._parsed(config["output_layers"])
        self.results: dict[str, list[Any]] = {}
        calls = {name: [self._call(node) for node in self._entries[name]["inbound_nodes"]] for name in self.parts}
        # A model that is used as a layer may count its own construction as its first call.
        first: dict[str, int] = {}
        for used in _results_in([calls, self.outputs]):
            first[used.layer] = min(used.call, first.get(used.layer, 1))
        self._calls = {
            (name, number): call
            for name in calls
            for number, call in enumerate(
                calls[name], first.get(name, 0) if isinstance(self.parts[name], Network) else 0
            )
        }
        sources = {key: [used[:2] for used in _results_in(call)] for key, call in self._calls.items()}
        self._order = [key for key in TopologicalSorter(sources).static_order() if key in self._calls]

    @property
    def inputs(self) -> dict[str, InputSpec]:
        configs = {used.layer: self._entries[used.layer]["config"] for used in _results_in(self._inputs)}
        return {name: InputSpec(c.get("batch_input_shape"), c.get("dtype") or "float32") for name, c in configs.items()}

    @property
    def output_layers(self) -> list[str]:
        return [used.layer for used in _results_in(self.outputs)]

    def __call__(self, x: Any, training: Any, /, **arguments: Any) -> Any:
        if any(value is not None for value in arguments.values()):
            raise ConversionError(f"it is a model that is called with {', '.join(arguments)}")
        names = self.inputs
        if isinstance(x, Mapping) and not isinstance(self._inputs, Mapping):
            x = [x[name] for name in names]
        values: dict[tuple[str, int], list[Any]] = {}
        for (name, spec), tensor in zip(names.items(), tf.nest.flatten(x), strict=True):
            is_declared = self._entries[name].get("is_declared", True)
            values[name, 0] = [with_mask(tf.cast(tensor, spec.dtype), mask_of(tensor)) if is_declared else tensor]

        def resolved(item: Any) -> Any:
            if isinstance(item, _Result):
                return values[item[:2]][item.place]
            if isinstance(item, dict):
                return {key: resolved(value) for key, value in item.items()}
            return type(item)(map(resolved, item)) if isinstance(item, list | tuple) else item

        self.results = {}
        for name, number in self._order:
            part, (first, named) = self.parts[name], resolved(self._calls[name, number])
            if isinstance(first, list) and len(first) == 1 and part.class_name not in OP_LAYERS:
                first = first[0]
            stated = named.pop("training", None)
            with blaming(f"layer {name!r}"), tf.name_scope(_scope(name)):
                values[name, number] = tf.nest.flatten(part(first, training if stated is None else stated, **named))
            self.results.setdefault(name, []).append(values[name, number])
        outputs = resolved(self.outputs)
        return outputs[0] if isinstance(outputs, list) and len(outputs) == 1 else outputs

    def _call(self, node: Any) -> tuple[Any, dict[str, Any]]:
        """A call's first argument, and the others by name. Each tensor of the first repeats those."""
        named: dict[str, Any] = {}
        return self._parsed(node, named), {key: self._parsed(value) for key, value in named.items()}

    def _parsed(self, item: Any, named: dict[str, Any] | None = None) -> Any:
        match item:
            case [str(layer), int(call), place, *rest] if layer in self._entries or layer == _CONSTANT:
                if named is not None and rest:
                    named.update(rest[0])
                return place if layer == _CONSTANT else _Result(layer, call, place)
            case dict():
                return {key: self._parsed(value, named) for key, value in item.items()}
            case list() | tuple():
                return type(item)(self._parsed(value, named) for value in item)
        return item

    def _weights(self) -> tuple[list[Any], list[Any]]:
        pairs = [part.weights() for part in self.parts.values()]
        return [w for trainable, _ in pairs for w in trainable], [w for _, others in pairs for w in others]

    def finish(self) -> None:
        for part in self.parts.values():
            part.finish()


NETWORK_CLASSES = ("Functional", "Model", "Sequential")


def _part(entry: Any) -> Part:
    kind = entry["class_name"]
    if kind in NETWORK_CLASSES:
        return Network(entry)
    with blaming(f"layer {entry['config'].get('name')!r}"):
        return (Part if kind in OP_LAYERS else TimeDistributed if kind == "TimeDistributed" else _Layer)(entry)


def _as_functional(config: Any) -> dict[str, Any]:
    layers = [entry | {"name": entry["config"]["name"]} for entry in config["layers"]]
    if layers[0]["class_name"] != "InputLayer":
        first = layers[0]["config"]
        shape = first.get("batch_input_shape") or config.get("build_input_shape")
        stated = {"batch_input_shape": shape, "dtype": first.get("dtype") if "batch_input_shape" in first else None}
        name = f"{first['name']}_input"
        layers.insert(0, {"class_name": "InputLayer", "name": name, "config": stated, "is_declared": False})
    ends = [[layer["name"], 0, 0] for layer in layers]
    chained = [layer | {"inbound_nodes": [[before]]} for before, layer in zip(ends, layers[1:], strict=False)]
    return {"layers": [layers[0], *chained], "input_layers": ends[:1], "output_layers": ends[-1:]}


def _results_in(item: Any) -> Iterator[_Result]:
    """In the order of `tf.nest.flatten`."""
    if isinstance(item, _Result):
        yield item
    elif isinstance(item, dict | list | tuple):
        for inner in [item[key] for key in sorted(item)] if isinstance(item, dict) else item:
            yield from _results_in(inner)


def _scope(name: str) -> str:
    return "".join(c if c.isascii() and (c.isalnum() or c in "._/") else "_" for c in name).strip("_/") or "layer"
