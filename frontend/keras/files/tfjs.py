"""TensorFlow.js layers models: the config in a JSON file, and named weights in shards beside it."""

from collections.abc import Container
from pathlib import Path

from tf2ir.frontend.keras.config import parse_layer
from tf2ir.frontend.keras.files.saved import MAX_CONFIG_BYTES, Saved, parse_json
from tf2ir.frontend.keras.weights import Binder
from tf2ir.frontend.keras.writer import Writer
from tf2ir.frontend.tf_graph.sources.tfjs_weights import read_weights, unpacked
from tf2ir.ir import ConversionError


def read_tfjs(path: Path, custom: Container[str]) -> Saved:
    path = path / "model.json" if path.is_dir() else path
    stated = parse_json(unpacked(path, MAX_CONFIG_BYTES + 1))
    if "modelTopology" not in stated:
        raise ConversionError(
            "it is a Keras config without weights; give the whole .keras or .h5 file, or load both in Python and pass "
            "the model to tf2ir.convert"
        )
    topology = stated["modelTopology"]
    topology = parse_json(topology) if isinstance(topology, str) else topology
    writer = Writer(str(topology.get("keras_version", "tfjs-layers")))
    model = parse_layer(topology.get("model_config", topology), writer)
    weights = read_weights(path, stated.get("weightsManifest") or [])
    Binder(writer, custom).from_names(model, {name: x for name, x in weights.items() if not isinstance(x, list)})
    return Saved(path, "tfjs", writer, model)
