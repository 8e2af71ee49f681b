"""Keras models in memory, traced for inference."""

import re
import sys
from typing import Any

from tf2ir.frontend.options import Options
from tf2ir.frontend.tf_graph.sources.keras_calls import KerasCall
from tf2ir.frontend.tf_graph.sources.live import endpoint_of, read_function
from tf2ir.frontend.tf_graph.sources.model import DEFAULT_SIGNATURE, Endpoint, Model, Signature, Tensor
from tf2ir.ir.errors import ConversionError


def is_keras_model(source: object) -> bool:
    """Whether this is a model or layer of Keras 3 or of tf-keras."""
    modules = filter(None, map(sys.modules.get, ("keras", "tf_keras")))
    return any(isinstance(source, module.layers.Layer) for module in modules)


def require_tensorflow_backend(keras: Any) -> None:
    if (backend := keras.backend.backend()) != "tensorflow":
        raise ConversionError(f"Keras runs on {backend}; set KERAS_BACKEND=tensorflow")


def read_keras_model(source: Any, label: str, options: Options) -> Model:
    """Trace a model with `training=False`, keeping the names of its inputs and outputs."""
    if "keras" in sys.modules and isinstance(source, sys.modules["keras"].layers.Layer):
        require_tensorflow_backend(sys.modules["keras"])
    asked = {
        Tensor.parse(name).node for name in (*(options.inputs or ()), *(options.outputs or ()), *options.constants)
    }
    trace = KerasCall(source, options.tracing_shapes).trace(asked)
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
    for name in asked & trace.layer_results.keys() - traced.outputs.keys():
        calls = trace.layer_results[name]
        if len(calls) > 1 or any(tensor.graph is not trace.function.graph for tensor in calls[0]):
            raise ConversionError(
                f"the layer {name!r} runs several times; name one of its tensors, as inspect shows them"
            )
        aliases |= {f"{name}:{k}" if k else name: endpoint_of(tensor) for k, tensor in enumerate(calls[0])}
    inputs = dict(zip(names, traced.inputs.values(), strict=True))
    model.signatures[DEFAULT_SIGNATURE] = Signature(inputs, traced.outputs, aliases)
    return model
