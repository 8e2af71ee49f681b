"""Has Keras build a layer or load a model. Keras's loaders act on what a config says, so each is vetted first."""

import copy
import json
import re
import shutil
import sys
import zipfile
from collections.abc import Container
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from tf2ir.frontend.keras.config import MODEL_CLASSES, Layer, is_built_in
from tf2ir.frontend.keras.files.saved import Saved
from tf2ir.frontend.keras.functions.table import FUNCTIONS, OP_MODULES
from tf2ir.frontend.keras.layers.activations import function_name, known_activation
from tf2ir.frontend.keras.layers.table import LAYERS
from tf2ir.frontend.keras.structures import dicts_in
from tf2ir.frontend.keras.tensorflow_ops import PASSING_OPS
from tf2ir.frontend.keras.writer import Version, Writer, parse_version
from tf2ir.frontend.tf_graph.single_op import has_translator
from tf2ir.frontend.tf_graph.sources.keras_models import require_tensorflow_backend
from tf2ir.frontend.tf_graph.sources.live import summary, tracing
from tf2ir.ir.errors import ConversionError, Option, Remedy

if TYPE_CHECKING:
    from tf2ir.frontend.keras.custom import CustomObjects

_SAFE_KERAS_3 = (3, 12)
"""In earlier versions, safe mode has gaps: it does not cover .h5 files, for one."""
_TRAINING_ONLY = re.compile(r".*_(initializer|regularizer|constraint)|compile_config")
_OTHER_CLASSES = re.compile(
    r"""__(tuple|slice|ellipsis|numpy|tensor|keras_tensor)__ | TensorShape | \w*(Policy|QuantizationConfig)
        | AbsMaxQuantizer | AddLoss | AddMetric | CLAHE | ContrastLimited\w+ | Hashing | HashedCrossing | IntegerLookup
        | (Mel|STFT)Spectrogram | TernaryDense""",
    re.VERBOSE,
)
_FUNCTION_LAYERS = ("TFOpLambda", "SlicingOpLambda")
_PREPROCESS = "preprocess_input"
_MODEL_LIBRARIES = ("keras_hub", "keras_cv", "keras_nlp", "keras_rs")
# Functions that do nothing but add ops to a graph.
_PURE = re.compile(
    r"""(compat\.v1\.)?( (bitwise|image|linalg|math|nn|quantization|signal)\.[a-z]\w*
        | arg(max|min|sort) | (batch|depth)_to_space(_nd)? | space_to_(batch|depth)(_nd)? | boolean_mask | clip_by_norm
        | div | einsum | extract_(image|volume)_patches | eye | linspace | meshgrid | rank | reduce_[a-z]+
        | reverse_sequence | scatter_nd | sort | tensor_scatter_nd_[a-z]+ | where )""",
    re.VERBOSE,
)


def first_unknown(entry: Any, custom: Container[str], writer: Writer) -> str | None:
    """The first class or function in a config that is neither the caller's nor known to only compute."""
    for item in dicts_in(_without_training(entry)):
        if "class_name" not in item or _only_computes(item, writer):
            continue
        name = function_name(item) if item["class_name"] == "function" else str(item["class_name"])
        if name in _FUNCTION_LAYERS:
            return f"tf.{item['config']['function']}"
        if name == "Lambda" or not any(key in custom for key in (name, item.get("registered_name"), _bare(name))):
            return name
    return None


def _bare(name: str) -> str:
    """A registered name without its package."""
    return name.rpartition(">")[2]


def _only_computes(item: dict[str, Any], writer: Writer) -> bool:
    name, module, config = item["class_name"], str(item.get("module")), item.get("config", {})
    if name == "function":
        is_preprocessing = (
            module.startswith(("keras.src.applications.", "keras.applications.")) and config == _PREPROCESS
        )
        is_activation = is_built_in(item) and known_activation(function_name(item), writer)
        return bool(is_activation or is_preprocessing or module.startswith(OP_MODULES))
    if name == "Lambda":  # Its function is then an item of its own.
        return (
            writer.major == 3 and isinstance(stated := config["function"], dict) and stated["class_name"] == "function"
        )
    if name in _FUNCTION_LAYERS:
        return config["function"] in FUNCTIONS or bool(_PURE.fullmatch(config["function"]))
    if name == "TensorFlowOpLayer":
        return config["node_def"]["op"] in PASSING_OPS or has_translator(config["node_def"]["op"], False)
    if writer.major == 3 and (module.startswith(OP_MODULES) or module.partition(".")[0] in _MODEL_LIBRARIES):
        return True
    names_file = isinstance(config, dict) and isinstance(config.get("vocabulary"), str)
    is_listed = name in LAYERS or name in FUNCTIONS or name in MODEL_CLASSES or _OTHER_CLASSES.fullmatch(name)
    return bool(is_listed) and is_built_in(item) and not names_file


def _without_training(entry: Any) -> Any:
    entry = copy.deepcopy(entry)
    for item in dicts_in(entry):
        for key in list(filter(_TRAINING_ONLY.fullmatch, item)):
            del item[key]
    return entry


def keras_for(writer: Writer) -> Any:
    """The installed Keras of the writer's generation."""
    wanted = "'keras>=3.12' tensorflow" if writer.major == 3 else "tf_keras"
    for name in ("keras",) if writer.major == 3 else ("tf_keras", "keras"):
        if find_spec("tensorflow") and find_spec(name):
            keras = import_module(name)
            if (version_of(keras) >= _SAFE_KERAS_3) if writer.major == 3 else version_of(keras) < (3,):
                require_tensorflow_backend(keras)
                return keras
    raise ConversionError(f"that needs Keras {max(writer.major, 2)}: pip install {wanted}")


def version_of(keras: Any) -> Version:
    return parse_version(keras.__version__)


def _vetted(entry: Any, custom: "CustomObjects", writer: Writer) -> tuple[Any, dict[str, Any]]:
    """A config that is safe to load, and the objects that it needs. The caller's functions replace Lambda layers."""
    entry, objects = _without_training(entry), dict(custom.objects)
    for item in dicts_in(entry):
        name, activation = item.get("class_name"), item.get("activation")
        if writer.major < 3 and isinstance(activation, dict) and function_name(activation) in objects:
            item["activation"] = function_name(activation)  # Keras 2 cannot load the longer form from an .h5 file.
        if name == "Lambda" and (
            function := custom.for_layer(Layer(item["config"]["name"], name, item["config"], item))
        ):
            key = f"Supplied{len(objects)}"
            objects[key] = _lambda_class(keras_for(writer), key, function, item["config"].get("arguments") or {})
            kept = {k: v for k, v in item["config"].items() if k in ("name", "dtype", "trainable", "batch_input_shape")}
            item.update(
                class_name=key, config=kept, **{"module": None, "registered_name": key} if "module" in item else {}
            )
        elif isinstance(name, str):
            # Keras looks an object up under its registered name, and would otherwise import its module.
            own = function_name(item) if name == "function" else name
            for key in {own, item.get("registered_name") or own} - {"function"}:
                if found := objects.get(key) or objects.get(own) or objects.get(_bare(own)):
                    objects[key] = found
                    item.update({"module": "builtins" if name == "function" else None} if "module" in item else {})
    if lacking := first_unknown(entry, objects, writer):
        raise ConversionError(f"{lacking} is not in custom_objects, and is not known to be safe to load")
    return entry, objects


def _lambda_class(keras: Any, name: str, function: Any, arguments: dict[str, Any]) -> type:
    return type(name, (keras.layers.Layer,), {"call": lambda self, inputs: function(inputs, **arguments)})


def build_layer(layer: Layer, custom: "CustomObjects", writer: Writer) -> Any:
    """Without its weights. The caller's class may be of either generation of Keras."""
    if layer.class_name in _FUNCTION_LAYERS:
        return _tensorflow_function(layer.config["function"])
    entry, objects = _vetted(layer.entry, custom, writer)
    if given := custom.for_layer(layer):
        keras = sys.modules[
            next(base for base in given.__mro__ if base.__name__ == "Layer").__module__.partition(".")[0]
        ]
        config = {key: value for key, value in entry["config"].items() if key != "batch_input_shape"}
        with tracing(), keras.utils.custom_object_scope(objects):
            return given.from_config(config | {"name": re.sub(r"\W", "_", layer.name)})
    keras = keras_for(writer)
    entry = {key: value for key, value in entry.items() if key not in ("name", "inbound_nodes", "build_config")}
    with tracing():
        if writer.major < 3:
            return keras.layers.deserialize(entry, objects)
        return keras.saving.deserialize_keras_object({"module": "keras.layers"} | entry, objects, safe_mode=True)


def _tensorflow_function(name: str) -> Any:
    function = import_module("tensorflow")
    for part in name.split("."):
        function = getattr(function, part)
    return function


def load_model(saved: Saved, custom: "CustomObjects") -> Any:
    """By Keras's own loader, from a copy of the file that has the vetted config."""
    from tf2ir.frontend.keras.files import archives

    keras = keras_for(saved.writer)
    entry, objects = _vetted(saved.model.entry, custom, saved.writer)
    if saved.form == "tfjs":
        return keras.models.model_from_json(json.dumps(entry), objects)
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.h5" if saved.form == "h5" else "model.keras")
        if saved.form == "h5":
            with import_module("h5py").File(shutil.copyfile(saved.path, path), "r+") as file:
                file.attrs["model_config"] = json.dumps(entry)
        else:
            with archives.unpacked(saved.path) as members, zipfile.ZipFile(path, "w") as archive:
                archive.writestr(archives.CONFIG, json.dumps(entry))
                for name in archives.METADATA, archives.WEIGHTS:
                    archive.write(members / name, name)
        return keras.models.load_model(path, objects, compile=False)


def load_subclassed(saved: Saved, custom: "CustomObjects") -> Any:
    """A model whose class is Python code, which the file does not hold."""
    if lacking := first_unknown(saved.model.entry, custom, saved.writer):
        name = _bare(lacking)
        raise ConversionError(
            f"its class {saved.model.class_name} is Python code that the file does not hold",
            remedy=Remedy(f"give {name} in ", Option("custom_objects"), ", or load the model yourself and pass it"),
        )
    try:
        return load_model(saved, custom)
    except ConversionError as error:
        raise error.at(f"its class {saved.model.class_name} has to be traced") from None
    except Exception as error:  # The caller's own class can raise anything.
        raise ConversionError(f"Keras cannot load it: {summary(error)}") from error
