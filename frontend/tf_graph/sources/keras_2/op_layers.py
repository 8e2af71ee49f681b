"""The layers that Keras 2 makes of TensorFlow's functions, when they are applied to its tensors."""

import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import tensorflow as tf
from google.protobuf import json_format

from tf2ir.frontend.tf_graph.sources.keras_2.layers import OWN_CODE_ADVICE
from tf2ir.ir.errors import ConversionError

# Functions that do nothing but add ops to a graph.
_PURE = re.compile(
    r"""(compat\.v1\.)?( (bitwise|image|linalg|math|nn|quantization|signal)\.[a-z]\w*
        | __operators__\.(add|eq|ne|getitem)
        | arg(max|min|sort) | (batch|depth)_to_space(_nd)? | space_to_(batch|depth)(_nd)? | boolean_mask | broadcast_to
        | cast | clip_by_(norm|value) | concat | convert_to_tensor | div | einsum | ensure_shape | expand_dims
        | extract_(image|volume)_patches | eye | fill | gather(_nd)? | identity | linspace | meshgrid | norm | one_hot
        | ones(_like)? | pad | range | rank | realdiv | reduce_[a-z]+ | repeat | reshape | reverse(_sequence)? | roll
        | scatter_nd | sequence_mask | shape | size | slice | sort | split | squeeze | (un)?stack | stop_gradient
        | strided_slice | tensor_scatter_nd_[a-z]+ | tensordot | tile | transpose | where(_v2)? | zeros(_like)? )""",
    re.VERBOSE,
)


def _function(config: Any, x: Any, arguments: dict[str, Any]) -> Any:
    name = config["function"]
    if not _PURE.fullmatch(name):
        raise ConversionError(f"it calls tf.{name}, which is not among the functions that are read. {OWN_CODE_ADVICE}")
    x = x if isinstance(x, list | tuple) else tf.convert_to_tensor(x)
    result = reduce(getattr, name.split("."), tf)(x, **{key: v for key, v in arguments.items() if key != "name"})
    return tf.identity(result) if result is x else result  # no mask passes


def _slicing(config: Any, x: Any, arguments: dict[str, Any]) -> Any:
    def decoded(item: Any) -> Any:
        if isinstance(item, dict):
            return slice(item["start"], item["stop"], item["step"])
        return tuple(map(decoded, item)) if isinstance(item, list | tuple) else item

    is_index = config["function"].endswith("getitem")
    return _function(config, x, {key: decoded(v) for key, v in arguments.items()} if is_index else arguments)


def _node(config: Any, x: Any, arguments: dict[str, Any]) -> Any:
    """Up to TensorFlow 2.3, such a layer held a NodeDef and its constant inputs."""
    node, inputs = json_format.ParseDict(config["node_def"], tf.compat.v1.NodeDef()), tf.nest.flatten(x)
    for place, value in sorted((int(place), value) for place, value in config.get("constants", {}).items()):
        inputs.insert(place, tf.constant(value))
    op = tf.compat.v1.get_default_graph().create_op(node.op, inputs, attrs=dict(node.attr))
    if op.op_def.is_stateful:
        raise ConversionError(f"its op {node.op} has effects. {OWN_CODE_ADVICE}")
    return list(op.outputs)


OP_LAYERS: dict[str, Callable[[Any, Any, dict[str, Any]], Any]] = {
    "SlicingOpLambda": _slicing,
    "TFOpLambda": _function,
    "TensorFlowOpLayer": _node,
}
