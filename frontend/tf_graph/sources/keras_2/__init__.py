"""Keras 2's .h5 and .keras files. Their graph is followed here, so that no loader acts on what a file says."""

from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf

from tf2ir.frontend.options import Options
from tf2ir.frontend.tf_graph.sources.keras_2.archives import opened
from tf2ir.frontend.tf_graph.sources.keras_2.layers import OWN_CODE_ADVICE
from tf2ir.frontend.tf_graph.sources.keras_2.networks import NETWORK_CLASSES, Network
from tf2ir.frontend.tf_graph.sources.keras_calls import KerasTrace
from tf2ir.frontend.tf_graph.sources.live import TRACING_ADVICE
from tf2ir.ir.errors import ConversionError


def trace_file(path: Path, options: Options) -> KerasTrace | None:
    """None for a file of Keras 3."""
    with opened(path) as archive:
        if archive is None:
            return None
        if (kind := archive.config["class_name"]) not in NETWORK_CLASSES:
            raise ConversionError(f"its class {kind} is Python code that the file does not hold. {OWN_CODE_ADVICE}")
        network = Network(archive.config)
        given = {name.removesuffix(":0"): spec.shape for name, spec in options.tracing_shapes.items()}
        specs = {}
        for name, (shape, dtype) in network.inputs.items():
            if shape is None:  # a Sequential that was saved before its first call
                name, shape = next(iter(given.items()), (name, None))
            if shape is None:
                raise ConversionError("it does not know its inputs", remedy=TRACING_ADVICE)
            specs[name] = tf.TensorSpec(shape, dtype)
        with tf.__internal__.FuncGraph("building").as_default():
            network([tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in specs.values()], False)
        archive.fill(network)
    network.finish()
    function = tf.function(lambda *xs: network(list(xs), False), autograph=False).get_concrete_function(*specs.values())
    names = [] if isinstance(network.outputs, Mapping) else network.output_layers
    return KerasTrace(function, list(specs), names, network.results, network)
