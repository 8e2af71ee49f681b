"""Gives each layer its weights. An .h5 file lists them, a .keras file nests them, and TensorFlow.js names them."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tf2ir.frontend.keras.config import Layer
from tf2ir.frontend.keras.functions import is_function
from tf2ir.frontend.keras.layers.call import OWN_CLASS
from tf2ir.frontend.keras.layers.table import find_translator, weight_names
from tf2ir.frontend.keras.writer import Writer
from tf2ir.frontend.translator_table import Translator
from tf2ir.ir.tensor_type import Array

_NOT_TRAINABLE = re.compile(r"moving_\w+|renorm_\w+|mean|variance|count|vector_u")
_KIND = re.compile(r"(kernel|bias|gamma|beta|moving_mean|moving_variance|embeddings|vector_u)(_\d+)?(:\d+)?$")
_CONTAINERS = ("layers", "_layers", "_layer_checkpoint_dependencies", "_self_tracked_trackables", "cells")
Named = tuple[str, Array]


class Slot(NamedTuple):
    layer: Layer
    name: str


def custom_names(layer: Layer) -> list[str]:
    """The keys under which a user may give a layer's class."""
    names = [layer.entry.get("registered_name"), layer.class_name, layer.class_name.rpartition(">")[2]]
    return [name for name in names if isinstance(name, str)]


def by_class(groups: Mapping[str, Any]) -> dict[str, list[Any]]:
    """A .keras file names each layer's group after its class, with rising numbers: conv2d, conv2d_1."""
    found = defaultdict(list)
    for name in sorted(groups, key=lambda name: (len(name), name)):
        found[re.sub(r"_\d+$|_", "", name)].append(groups[name])
    return found


def class_key(class_name: str) -> str:
    """A config may have a class's public name, and for one class that is not its own."""
    return re.sub(r"[\W_]", "", class_name).lower().replace("groupquery", "groupedquery")


def variables_in(group: Mapping[str, Any]) -> list[Array]:
    variables = group.get("vars", {})
    return [
        variables[key] for key in sorted(variables, key=lambda key: (len(key), key)) if hasattr(variables[key], "shape")
    ]


class Binder:
    """`custom` has the names of the classes that the user gave, which replace Keras's."""

    def __init__(self, writer: Writer, custom: Container[str]) -> None:
        self._writer, self._custom = writer, custom
        self._bound: dict[str, list[Layer]] = defaultdict(list)

    def translator(self, layer: Layer) -> Translator | None:
        is_replaced = any(name in self._custom for name in custom_names(layer))
        return None if is_replaced or is_function(layer, self._writer) else find_translator(layer, self._writer)

    def _own(self, layer: Layer) -> list[Slot]:
        names = weight_names(layer, self._writer) if self.translator(layer) else None
        return [Slot(layer, name) for name in names or ()]

    def _is_foreign(self, layer: Layer) -> bool:
        """Whether Keras has to build it, so that its weights are not known here."""
        is_weightless = layer.class_name == "Lambda" or is_function(layer, self._writer)
        return not (layer.network or self.translator(layer) or is_weightless)

    def _known(self, layer: Layer) -> Iterator[Layer]:
        """A layer and those within it, as far as they are read here. A foreign one ends its branch."""
        yield layer
        for child in () if self._is_foreign(layer) else layer.children.values():
            yield from self._known(child)

    def slots(self, layer: Layer) -> list[Slot]:
        """In the order of an .h5 file: all trainable weights, then the others."""
        trainable, others = self._by_training(layer)
        return trainable + others

    def _by_training(self, layer: Layer) -> tuple[list[Slot], list[Slot]]:
        own = self._own(layer)
        trainable = [slot for slot in own if not _NOT_TRAINABLE.fullmatch(slot.name)]
        others = own[len(trainable) :]
        for child in () if self._is_foreign(layer) else layer.children.values():
            first, second = self._by_training(child)
            trainable, others = trainable + first, others + second
        return (trainable, others) if layer.is_trainable else ([], trainable + others)

    def from_list(self, layer: Layer, stored: Sequence[Named]) -> None:
        """Some versions list a nested model's weights layer by layer. The stored names tell which order it is."""
        layer.stored = [array for _, array in stored]
        known = list(self._known(layer))
        slots, foreign = self.slots(layer), list(filter(self._is_foreign, known))
        for inner in foreign:
            is_alone = len(foreign) == 1 and not slots
            own = {name: x for name, x in stored if is_alone or f"/{inner.name}/" in f"/{name}"}
            inner.stored, stored = list(own.values()), [item for item in stored if item[0] not in own]
        names = [name for name, _ in stored]
        orders = [slots, [slot for inner in known for slot in self._own(inner)]] if len(known) > 1 else [slots]
        orders += [_kernels_before_vectors(order) for order in orders]
        orders = [order for order in orders if len(order) == len(names) and all(map(_may_be, order, names))]
        if not orders:
            _refuse(known, [slot.name for slot in slots], [f"{name} {list(x.shape)}" for name, x in stored])
            return
        best = max(
            orders, key=lambda order: sum(f"/{s.layer.name}/" in f"/{n}" for s, n in zip(order, names, strict=True))
        )
        for slot, (_, array) in zip(best, stored, strict=True):
            slot.layer.weights[slot.name] = array
        for inner in known[1:]:
            if inner not in foreign:
                inner.stored = [slot.layer.weights[slot.name] for slot in self.slots(inner)]

    def from_names(self, model: Layer, stored: Mapping[str, Array]) -> None:
        """A weight belongs to the innermost layer of a model that its name mentions. Layers of one name are shared."""
        members = [layer for owner in self._known(model) if owner.network for layer in owner.children.values()]
        members = [layer for layer in members if not any(inner.network for inner in self._known(layer))]
        names = {layer.name for layer in members}
        owned: dict[str, list[Named]] = defaultdict(list)
        for name, array in stored.items():
            scopes = name.split("/")[:-1]
            runs = ["/".join(scopes[start:stop]) for stop in range(len(scopes), 0, -1) for start in range(stop)]
            runs += [re.sub(r"_\d+$", "", run) for run in runs]  # TensorFlow numbers a scope that is taken.
            owned[next((run for run in runs if run in names), "")].append((name, array))
        for layer in members:
            self.from_list(layer, self._in_order(layer, owned[layer.name]))

    def _in_order(self, layer: Layer, stored: list[Named]) -> list[Named]:
        """A manifest can list the weights in any order. One that no name fits is taken as it comes."""
        left, ordered = list(stored), []
        if layer.class_name == "Bidirectional":
            left.sort(key=lambda item: "/backward" in item[0])
        for slot in self.slots(layer)[: len(left)]:
            wanted = slot.name.removeprefix("cell/").replace("_dense/", "/")
            fits = (k for k, (name, _) in enumerate(left) if re.search(rf"(/|attention_|depthwise_){wanted}$", name))
            ordered.append(left.pop(next(fits, 0)))
        return ordered + left

    def from_tree(self, layer: Layer, group: dict[str, Any]) -> None:
        layer.stored = group
        if self._is_foreign(layer):
            return
        owners: dict[str, list[str]] = defaultdict(list)
        for slot in self._own(layer):
            owners[slot.name.rpartition("/")[0]].append(slot.name)
        owners.setdefault("", [])
        for owner, names in owners.items():
            arrays = variables_in((group.get(owner) or group.get(f"_{owner}", {})) if owner else group)
            if layer.class_name == "SpectralNormalization":  # It also tracks the kernel of its layer.
                arrays = arrays[-1:]
            if len(arrays) != len(names) and not layer.network:
                _refuse([layer], names, [str(list(array.shape)) for array in arrays])
            layer.weights.update(zip(names, arrays, strict=False))
        if layer.network or layer.class_name == "StackedRNNCells":
            self._from_container(layer, {k: inner for name in _CONTAINERS for k, inner in group.get(name, {}).items()})
            return
        for attribute, child in layer.children.items():
            self.from_tree(child, group.get(attribute, {}))

    def _from_container(self, layer: Layer, groups: Mapping[str, Any]) -> None:
        """A layer that several models share has a group only in the first."""
        children = [child for child in layer.children.values() if not is_function(child, self._writer)]
        waiting, counts = by_class(groups), Counter(class_key(child.class_name) for child in children)
        for child in children:
            key, identity = class_key(child.class_name), f"{child.class_name} {child.name}"
            earlier = (
                [x for x in self._bound[identity] if _is_same(x, child)] if counts[key] > len(waiting[key]) else []
            )
            counts[key] -= 1
            if len(earlier) == 1:
                _share(earlier[0], child)
                continue
            self.from_tree(child, waiting[key].pop(0) if waiting[key] and not earlier else {})
            self._bound[identity].append(child)


def _kernels_before_vectors(slots: Sequence[Slot]) -> list[Slot]:
    """A frozen SpectralNormalization lists its layer's kernel first, since it tracks that too."""
    ordered = list(slots)
    for index, slot in enumerate(slots[:-1]):
        if slot.name == "vector_u":
            ordered[index : index + 2] = slots[index + 1], slot
    return ordered


def _may_be(slot: Slot, stored_name: str) -> bool:
    wanted, found = _KIND.search(slot.name), _KIND.search(stored_name)
    return not wanted or not found or wanted[1] == found[1]


def _is_same(first: Layer, second: Layer) -> bool:
    texts = (re.sub(r', "shared_object_id": \d+', "", json.dumps(x.entry.get("config"))) for x in (first, second))
    return len(set(texts)) == 1


def _share(source: Layer, target: Layer) -> None:
    for known, other in zip(source.descendants(), target.descendants(), strict=False):
        other.weights, other.stored, other.misfit = known.weights, known.stored, known.misfit


def _refuse(layers: Sequence[Layer], wanted: Sequence[str], found: Sequence[str]) -> None:
    def listed(items: Sequence[str]) -> str:
        return ", ".join(items[:8]) + f" and {len(items) - 8} more" * (len(items) > 8) or "none"

    for layer in layers:
        layer.misfit = (
            f"the weights do not fit: {layers[0].class_name} {layers[0].name!r} takes {listed(wanted)}, but the file "
            f"has {listed(found)}. {OWN_CLASS}"
        )
