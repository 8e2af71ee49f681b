"""The config and the weights in a Keras 2 file."""

import io
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from tf2ir.frontend.tf_graph.sources.keras_2.networks import Network, Part, TimeDistributed
from tf2ir.ir.errors import ConversionError

_ATTRIBUTE_ORDER = ("vars", "forward_layer", "backward_layer", "_query_dense", "_key_dense", "_value_dense")
_CONTAINERS = ("layers", "_layer_checkpoint_dependencies", "_self_tracked_trackables")


@dataclass(frozen=True)
class Archive:
    """`objects` holds the HDF5 groups and datasets by path. Links, which could lead to other files, are not in it."""

    config: Any
    objects: dict[str, Any]
    is_zip: bool

    def fill(self, network: Network) -> None:
        """Give the variables of a network that was built their stored values."""
        if self.is_zip:
            tree: dict[str, Any] = {}
            for path, item in self.objects.items():
                *folders, name = re.split(r"[/\\]", path)
                branch = tree
                for folder in folders:
                    branch = branch.setdefault(folder, {})
                branch.setdefault(name, item if hasattr(item, "shape") else {})
            _fill_by_class(network, tree)
            return
        for part in network.parts.values():
            folder = f"model_weights/{part.name}"
            names = _weight_names(self.objects[folder].attrs) if folder in self.objects else []
            trainable, others = part.weights()
            _assign(part, trainable + others, [self.objects[f"{folder}/{name}"] for name in names])


@contextmanager
def opened(path: Path) -> Iterator[Archive | None]:
    """None for a file of Keras 3."""
    import h5py

    is_zip = zipfile.is_zipfile(path) and not h5py.is_hdf5(path)
    source: Path | io.BytesIO = path
    if is_zip:
        with zipfile.ZipFile(path) as file:
            if not json.loads(file.read("metadata.json"))["keras_version"].startswith("2."):
                yield None
                return
            text, source = file.read("config.json"), io.BytesIO(file.read("model.weights.h5"))
    with h5py.File(source, "r") as file:
        if not is_zip:
            if "model_config" not in file.attrs:
                raise ConversionError(
                    "it holds weights but no model; build the model in Python, load them, and pass it to tf2ir.convert"
                )
            if not _text(file.attrs.get("keras_version", "")).startswith("2."):
                yield None
                return
            text = file.attrs["model_config"]
        objects: dict[str, Any] = {}
        file.visititems(objects.__setitem__)
        yield Archive(json.loads(text, object_hook=_decoded), objects, is_zip)


def _decoded(item: dict[str, Any]) -> Any:
    match item:
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "__tuple__" | "TensorShape", "items": list(items)}:
            return tuple(items)
        case {"class_name": "__tuple__", "config": {"value": items} | [*items]}:
            return tuple(items)
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": value, "dtype": dtype}}:
            return np.array(value, dtype)
    return item


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _weight_names(attributes: Any) -> list[str]:
    """A long list is stored in numbered pieces."""
    pieces = takewhile(attributes.__contains__, (f"weight_names{number}" for number in count()))
    keys = ["weight_names"] if "weight_names" in attributes else pieces
    return [_text(name) for key in keys for name in attributes[key]]


def _fill_by_class(part: Part, group: dict[str, Any]) -> None:
    if isinstance(part, Network):
        inner = list(part.parts.values())
        groups = {name: item for container in _CONTAINERS for name, item in group.get(container, {}).items()}
        for child, found in zip(inner, _by_class([child.class_name for child in inner], groups), strict=True):
            _fill_by_class(child, found)
    elif isinstance(part, TimeDistributed):
        _fill_by_class(part.inner, group.get("layer", {}))
    else:
        trainable, others = part.weights()
        _assign(part, trainable + others, list(_datasets(group, part.cell_classes)))


def _by_class(class_names: Sequence[str], groups: dict[str, Any]) -> list[dict[str, Any]]:
    """A .keras file names each layer's group after its class, with rising numbers: conv2d, conv2d_1."""
    waiting: dict[str, list[dict[str, Any]]] = {}
    for name in sorted(groups, key=lambda name: (len(name), name), reverse=True):
        waiting.setdefault(re.sub(r"_\d+$|_", "", name), []).append(groups[name])
    return [(waiting.get(name.lower()) or [{}]).pop() for name in class_names]


def _datasets(group: dict[str, Any], cell_classes: Sequence[str]) -> Iterator[Any]:
    def place(name: str) -> tuple[int, int, str]:
        return (*_ATTRIBUTE_ORDER, name).index(name), len(name), name

    for name in sorted(group, key=place):
        if not isinstance(group[name], dict):
            yield group[name]
            continue
        for inner in _by_class(cell_classes, group[name]) if name == "cells" else [group[name]]:
            yield from _datasets(inner, cell_classes)


def _assign(part: Part, variables: Sequence[Any], stored: Sequence[Any]) -> None:
    wanted, found = ([list(item.shape) for item in items] for items in (variables, stored))
    if wanted != found:
        raise ConversionError(f"the layer {part.name!r} takes weights of shapes {wanted}, but the file has {found}")
    for variable, dataset in zip(variables, stored, strict=True):
        if dataset.external or dataset.is_virtual:
            raise ConversionError(f"the weight {dataset.name!r} lies in another file; save the model again")
        if dataset.name.endswith(":0") and ("moving_" in dataset.name.rpartition("/")[2]) != _is_moving(variable):
            raise ConversionError(f"the weights of {part.name!r} are not in Keras 2's order; save the model again")
        variable.assign(dataset[()])


def _is_moving(variable: Any) -> bool:
    return "moving_" in variable.name.rpartition("/")[2]
