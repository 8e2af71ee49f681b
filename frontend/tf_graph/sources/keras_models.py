"""Keras models, in memory or as .keras and .h5 files, traced for inference."""

import re
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import BadZipFile, is_zipfile

from tf2ir.frontend.options import Options
from tf2ir.frontend.tf_graph.sources.keras_calls import KerasCall, KerasTrace
from tf2ir.frontend.tf_graph.sources.live import endpoint_of, read_function, summary
from tf2ir.frontend.tf_graph.sources.model import DEFAULT_SIGNATURE, Endpoint, Model, Signature, Tensor
from tf2ir.frontend.tf_graph.sources.stored import read_head
from tf2ir.ir.errors import ConversionError


def is_keras_model(source: object) -> bool:
    """Whether this is a model or layer of Keras 3 or of tf-keras."""
    modules = filter(None, map(sys.modules.get, ("keras", "tf_keras")))
    return any(isinstance(source, module.layers.Layer) for module in modules)


def read_keras_file(path: Path, label: str, options: Options) -> Model:
    """Read a file without running the Python code that it can carry."""
    read_head(path)
    if find_spec("tensorflow") is None or find_spec("h5py") is None:
        raise ConversionError("reading a Keras file needs TensorFlow: in tf2ir's folder, pip install '.[tensorflow]'")
    from tf2ir.frontend.tf_graph.sources import keras_2

    _require_tensorflow_backend()
    try:
        trace = keras_2.trace_file(path, options)
        source = None if trace else _load_in_safe_mode(path.absolute())
    except ConversionError:
        raise
    except Exception as error:
        if isinstance(error, OSError | BadZipFile) or (path.suffix.lower() == ".keras" and not is_zipfile(path)):
            raise ConversionError("it is not a Keras file, or is cut short or damaged") from error
        raise ConversionError(
            f"Keras cannot build it in safe mode ({summary(error)}). If it is a whole model that you trust, load it in "
            "Python with its custom objects and pass it to tf2ir.convert"
        ) from error
    return _read_trace(trace, label, options) if trace else read_keras_model(source, label, options)


def _load_in_safe_mode(path: Path) -> Any:
    import keras

    # In earlier versions, safe mode has gaps: it does not cover .h5 files, for one.
    if tuple(int(part) for part in keras.__version__.split(".")[:2]) < (3, 12):
        raise ConversionError(
            f"Keras {keras.__version__} cannot load Keras 3's files safely: pip install 'keras>=3.12'"
        )
    with TemporaryDirectory() as folder:
        if path.suffix != path.suffix.lower():  # Keras knows only lower-case suffixes
            path = Path(shutil.copy(path, Path(folder, "model" + path.suffix.lower())))
        return keras.saving.load_model(path, compile=False, safe_mode=True)


def _require_tensorflow_backend() -> None:
    if (backend := sys.modules["keras"].backend.backend()) != "tensorflow":
        raise ConversionError(f"Keras runs on {backend}; set KERAS_BACKEND=tensorflow")


def read_keras_model(source: Any, label: str, options: Options) -> Model:
    """Trace a model with `training=False`, keeping the names of its inputs and outputs."""
    if "keras" in sys.modules and isinstance(source, sys.modules["keras"].layers.Layer):
        _require_tensorflow_backend()
    return _read_trace(KerasCall(source, options.tracing_shapes).trace(_asked_for(options)), label, options)


def _asked_for(options: Options) -> set[str]:
    return {Tensor.parse(name).node for name in (*(options.inputs or ()), *(options.outputs or ()), *options.constants)}


def _read_trace(trace: KerasTrace, label: str, options: Options) -> Model:
    # A layer with several results gives them all its name.
    first = {name: k for k, name in reversed(list(enumerate(trace.outputs)))}
    outputs = [name if first[name] == k else f"{name}_{k}" for k, name in enumerate(trace.outputs)]
    model = read_function(trace.function, label, "Keras model", outputs)
    traced, names = model.signatures[DEFAULT_SIGNATURE], trace.inputs
    # A Sequential with no Input makes up a name when it is first called; the caller's is the better one.
    if len(names) == len(options.inputs or ()) == 1 and re.fullmatch("keras_tensor.*|.*_input", names[0]):
        node = Tensor.parse(*options.inputs or ()).node
        names = names if node in model.nodes or node in trace.layer_results else [node]
    aliases: dict[str, Endpoint] = {}
    for name in _asked_for(options) & trace.layer_results.keys() - traced.outputs.keys():
        calls = trace.layer_results[name]
        if len(calls) > 1 or any(tensor.graph is not trace.function.graph for tensor in calls[0]):
            raise ConversionError(
                f"the layer {name!r} runs several times; name one of its tensors, as inspect shows them"
            )
        aliases |= {f"{name}:{k}" if k else name: endpoint_of(tensor) for k, tensor in enumerate(calls[0])}
    inputs = dict(zip(names, traced.inputs.values(), strict=True))
    model.signatures[DEFAULT_SIGNATURE] = Signature(inputs, traced.outputs, aliases)
    return model
