""".h5 files of Keras 1, 2 and 3: the config in an attribute, and a list of weights for each of the model's layers."""

from collections.abc import Container
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from tf2ir.frontend.keras.config import parse_layer
from tf2ir.frontend.keras.files.hdf5 import Hdf5, open_hdf5, text
from tf2ir.frontend.keras.files.saved import WEIGHTS_ONLY, Allowance, Saved, parse_json
from tf2ir.frontend.keras.weights import Binder
from tf2ir.frontend.keras.writer import Writer
from tf2ir.frontend.tf_graph.sources.stored import read_head
from tf2ir.ir import ConversionError
from tf2ir.ir.tensor_type import Array

_GROUP = "model_weights"


def read_h5(path: Path, custom: Container[str]) -> Saved:
    read_head(path)
    with open_hdf5(path, Allowance(path.stat().st_size)) as file:
        stated = dict(file.attributes(_GROUP)) | dict(file.file.attrs)
        if "model_config" not in stated:
            has_weights = "layer_names" in stated or "nb_layers" in stated or any("vars" in name for name in file.paths)
            raise ConversionError(WEIGHTS_ONLY if has_weights else "it is an HDF5 file, but holds no Keras model")
        writer = Writer(text(stated["keras_version"]), text(stated.get("backend", "tensorflow")))
        model = parse_layer(parse_json(stated["model_config"]), writer)
        weights = {name: _weights(file, f"{_GROUP}/{name}") for name in model.children}
    names = [name for listed in weights.values() for name, _ in listed]
    if writer.major == 1 and names and not any(":" in name for name in names):
        writer.backend = "theano"  # Keras 1 does not record it, but TensorFlow ends each name in `:0`
    binder = Binder(writer, custom)
    for name, listed in weights.items():
        binder.from_list(model.children[name], listed)
    return Saved(path, "h5", writer, model)


def _weights(file: Hdf5, group: str) -> list[tuple[str, Array]]:
    """Without the state of random generators."""
    names = [name for name in _weight_names(file.attributes(group)) if "StateVar" not in name]
    arrays = [file.array("/".join(filter(None, f"{group}/{name}".split("/")))) for name in names]
    return [(name, array) for name, array in zip(names, arrays, strict=True) if array is not None]


def _weight_names(attributes: Any) -> list[str]:
    """A long list is stored in numbered pieces."""
    pieces = takewhile(attributes.__contains__, (f"weight_names{number}" for number in count()))
    keys = ["weight_names"] if "weight_names" in attributes else pieces
    return [text(name) for key in keys for name in attributes[key]]
