"""The table of functions. TensorFlow's have their dotted names, and Keras's ops those of their classes."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tf2ir.frontend.building import slices
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.keras.config import Layer
from tf2ir.frontend.keras.layers.call import NotTranslatedError
from tf2ir.frontend.keras.structures import flatten, leaves_of
from tf2ir.frontend.keras.tensorflow_ops import from_node_def
from tf2ir.frontend.keras.writer import Writer
from tf2ir.ir import Node
from tf2ir.ir.tensor_type import DType

F = TypeVar("F", bound=Callable[..., Any])
FUNCTIONS: dict[str, Callable[..., Any]] = {}
_WRAPPERS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
OP_MODULES = ("keras.src.ops", "keras.ops", "keras.src.activations")
_SYNONYMS = {"x2": "y", "b": "y", "keep_dims": "keepdims", "reduction_indices": "axis", "dim": "axis"}


def computes(*names: str) -> Callable[[F], F]:
    """Enter `fn(builder, *arguments)`, which takes nodes and plain values where the function does."""

    def enter(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return enter


def is_function(layer: Layer, writer: Writer) -> bool:
    """An .h5 file names no modules, but there an op differs from a layer in having no `trainable`."""
    if writer.major < 3:
        return layer.class_name in _WRAPPERS
    if "module" in layer.entry:
        return str(layer.entry["module"]).startswith(OP_MODULES)
    return layer.class_name in FUNCTIONS and "trainable" not in layer.config


def function_name(layer: Layer) -> str:
    if layer.class_name == "TensorFlowOpLayer":
        return str(layer.config["node_def"]["op"])
    return str(layer.config["function"]) if layer.class_name in _WRAPPERS else layer.class_name


def call_function(b: FoldingBuilder, layer: Layer, positional: list[Any], named: dict[str, Any]) -> Any:
    if layer.class_name == "TensorFlowOpLayer":
        return _node(b, layer, flatten(positional))
    if (function := FUNCTIONS.get(name := function_name(layer))) is None:
        raise NotTranslatedError(f"the function {name} has no translator")
    if layer.class_name not in _WRAPPERS:
        named = layer.config | named
        if any(x.dtype == np.float64 for x in leaves_of(Node, positional)) and name != "Cast":
            raise NotTranslatedError("Keras's ops on float64 have no translator")
    named = {_SYNONYMS.get(key, key): value for key, value in named.items() if key != "name" and value is not None}
    try:
        inspect.signature(function).bind(b, *positional, **named)
    except TypeError as error:
        raise NotTranslatedError(f"the translator of {name} {error}") from None
    return function(b, *positional, **named)


def _node(b: FoldingBuilder, layer: Layer, inputs: list[Node]) -> Any:
    """Up to TensorFlow 2.3, such a layer held a NodeDef and its constant inputs."""
    node_def = layer.config["node_def"]
    for place, value in sorted((int(place), value) for place, value in (layer.config.get("constants") or {}).items()):
        like = next((x.dtype for x in inputs if x.dtype.kind == np.asarray(value).dtype.kind), None)
        inputs.insert(place, tensor(b, value, like))
    return from_node_def(b, node_def, inputs)


def tensor(b: FoldingBuilder, value: Any, dtype: DType | None = None) -> Node:
    """A node for a number, an array, or nested lists that may hold nodes."""
    if isinstance(value, Node):
        return value if dtype is None else b.cast(value, dtype)
    if nodes := leaves_of(Node, value):
        return slices.pack(b, [tensor(b, item, dtype or nodes[0].dtype) for item in value], 0)
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise NotTranslatedError(f"an argument is no tensor of numbers: {str(value)[:100]}")
    return b.constant(array, dtype or {"f": np.float32, "i": np.int32}.get(array.dtype.kind, array.dtype))


def operands(b: FoldingBuilder, *values: Any) -> list[Node]:
    """In one dtype, as Keras promotes them. A plain number has only a kind, and floats win over wider integers."""
    dtypes = [x.dtype for x in leaves_of(Node, values)]
    dtypes += [np.dtype(np.float32) for x in values if isinstance(x, np.ndarray) and x.dtype.kind == "f"]
    kinds = {np.asarray(x).dtype.kind for x in flatten(values) if not isinstance(x, Node)}
    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    if floats or "f" in kinds:
        dtype = np.result_type(*floats or [np.dtype(np.float32)])
    else:
        integers = [dtype for dtype in dtypes if dtype.kind != "b"]
        dtype = np.result_type(*integers or [np.dtype(np.int32 if kinds - {"b"} else bool)])
    return [tensor(b, value, dtype) for value in values]


def as_float(b: FoldingBuilder, value: Any) -> Node:
    x = tensor(b, value)
    return x if x.dtype.kind == "f" else b.cast(x, np.float32)


def axes_of(x: Node, axis: Any) -> list[int]:
    """None stands for all."""
    return list(range(x.rank)) if axis is None else [int(item) for item in np.ravel(axis)]
