"""Keras models, in memory or as .keras and .h5 files, traced for inference."""

import shutil
import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import BadZipFile, is_zipfile

from tf2ir.frontend.options import Options
from tf2ir.frontend.tf_graph.sources.keras_calls import KerasCall
from tf2ir.frontend.tf_graph.sources.live import read_function, summary
from tf2ir.frontend.tf_graph.sources.model import DEFAULT_SIGNATURE, Model, Tensor
from tf2ir.frontend.tf_graph.sources.stored import read_head
from tf2ir.ir.errors import ConversionError


def is_keras_model(source: object) -> bool:
    """Whether this is a model or layer of Keras 3 or of tf-keras."""
    modules = filter(None, map(sys.modules.get, ("keras", "tf_keras")))
    return any(isinstance(source, module.layers.Layer) for module in modules)


def read_keras_file(path: Path, label: str, options: Options) -> Model:
    """Load a file in Keras's safe mode, which refuses the Python code that a file can carry."""
    read_head(path)
    if find_spec("tensorflow") is None:
        raise ConversionError("reading a Keras file needs TensorFlow: in tf2ir's folder, pip install '.[tensorflow]'")
    import keras

    # In earlier versions, safe mode has gaps: it does not cover .h5 files, for one.
    if tuple(int(part) for part in keras.__version__.split(".")[:2]) < (3, 12):
        raise ConversionError(f"Keras {keras.__version__} cannot load files safely: pip install 'keras>=3.12'")
    try:
        source = _load(keras, path.absolute())
    except Exception as error:
        if isinstance(error, OSError | BadZipFile) or (path.suffix.lower() == ".keras" and not is_zipfile(path)):
            raise ConversionError("it is not a Keras file, or is cut short or damaged") from error
        raise ConversionError(
            f"Keras cannot load it in safe mode ({summary(error)}). If it is a whole model that you trust, load it in "
            "Python with its custom objects and pass it to tf2ir.convert"
        ) from error
    return read_keras_model(source, label, options)


def _load(keras: Any, path: Path) -> Any:
    with TemporaryDirectory() as folder:
        if path.suffix != path.suffix.lower():  # Keras knows only lower-case suffixes
            path = Path(shutil.copy(path, Path(folder, "model" + path.suffix.lower())))
        return keras.saving.load_model(path, compile=False, safe_mode=True)


def read_keras_model(source: Any, label: str, options: Options) -> Model:
    """Trace a model with `training=False`, keeping the names of its inputs and outputs."""
    keras = sys.modules.get("keras")
    if keras and isinstance(source, keras.layers.Layer) and keras.backend.backend() != "tensorflow":
        raise ConversionError(f"Keras runs on {keras.backend.backend()}; set KERAS_BACKEND=tensorflow")
    shapes = options.tracing_shapes
    call = KerasCall(source, shapes)
    function = call.trace()
    model = read_function(function, label, "Keras model", _output_names(source, function))
    traced, names = model.signatures[DEFAULT_SIGNATURE], list(call.inputs)
    # A Sequential with no Input makes up a name when it is first called; the caller's is the better one.
    if len(names) == len(shapes) == 1 and names[0].startswith("keras_tensor"):
        names = [node for name in shapes if (node := Tensor.parse(name).node) not in model.nodes] or names
    model.signatures[DEFAULT_SIGNATURE] = replace(traced, inputs=dict(zip(names, traced.inputs.values(), strict=True)))
    return model


def _output_names(source: Any, function: Any) -> list[str]:
    if isinstance(function.structured_outputs, Mapping):
        return []
    count = len(function.outputs)
    if hasattr(source, "add") and count == 1:  # a Sequential
        return [source.layers[-1].name]
    names = list(getattr(source, "output_names", None) or [])
    if len(names) != count:
        return [f"output_{k}" for k in range(count)]
    # A layer with several results gives them all its name.
    first = {name: k for k, name in reversed(list(enumerate(names)))}
    return [name if first[name] == k else f"{name}_{k}" for k, name in enumerate(names)]
