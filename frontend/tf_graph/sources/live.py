"""Objects in memory. Only those that TensorFlow made can need it, so it is never imported for the others."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tf2ir.frontend.options import InputSpec, Options
from tf2ir.frontend.tf_graph.sources.model import (
    DEFAULT_SIGNATURE,
    PIN_IT,
    Endpoint,
    Model,
    Signature,
    Tensor,
    choose_signature,
    signature_remedy,
)
from tf2ir.frontend.tf_graph.sources.structure import VARIABLE_OPS
from tf2ir.frontend.tf_graph.sources.tensors import Array, weight_dtype
from tf2ir.ir.errors import ConversionError, Option, Remedy, UsageError

TRACING_ADVICE = Remedy("give the shapes to trace it with, by name, in ", Option("inputs"))


def read_object(source: Any, label: str, options: Options) -> Model:
    """Read a GraphDef, or any of TensorFlow's objects that hold a graph."""
    if getattr(getattr(source, "DESCRIPTOR", None), "name", None) == "GraphDef":
        return Model(label, "GraphDef", source)
    if tf := sys.modules.get("tensorflow"):
        if isinstance(source, tf.compat.v1.Session | tf.compat.v1.InteractiveSession):
            return _read_graph(source.graph, source, label)
        if isinstance(source, tf.Graph):
            session = tf.compat.v1.get_default_session()
            return _read_graph(source, session if session and session.graph is source else None, label)
        if isinstance(source, tf.types.experimental.ConcreteFunction):
            return read_function(source, label, "ConcreteFunction")
        if isinstance(source, tf.types.experimental.PolymorphicFunction):
            return read_function(_trace(tf, source, options.tracing_shapes), label, "tf.function")
        if isinstance(getattr(source, "signatures", None), Mapping):
            return _read_loaded(source.signatures, options.signature, label)
    raise UsageError(
        "it is not a model; give a path, a TFLite model's bytes, a GraphDef, a tf.Graph, a session, a tf.function, "
        "a ConcreteFunction, a loaded SavedModel or a Keras model"
    )


def _read_loaded(functions: Mapping[str, Any], key: str | None, label: str) -> Model:
    """Each signature of a loaded SavedModel is a graph of its own, so only one is read."""
    chosen = choose_signature(functions, key)
    if chosen is None:
        advice = signature_remedy(functions) if functions else Remedy("pass one of its functions")
        raise ConversionError(f"it has no {DEFAULT_SIGNATURE!r}", remedy=advice)
    function = functions[chosen]
    model = read_function(function, label, "loaded SavedModel")
    traced = model.signatures[DEFAULT_SIGNATURE]
    inputs = dict(zip(function._arg_keywords, traced.inputs.values(), strict=True))
    model.signatures = {chosen: Signature.of_function(inputs, traced.outputs)}
    return model


def _read_graph(graph: Any, session: Any, label: str) -> Model:
    model = Model(label, "tf.Graph", _graph_def(graph))
    if session is not None:
        for node in model.nodes.values():
            if node.op in VARIABLE_OPS:
                model.variables[node.name] = partial(_fetch, session, graph.get_operation_by_name(node.name))
    return model


def _fetch(session: Any, variable: Any) -> Array:
    import tensorflow as tf

    # A handle cannot be fetched, but a variable comes with an op that reads it, so the graph need not be changed.
    tensor = variable.outputs[0]
    if variable.type == "VarHandleOp":
        reads = [op for op in tensor.consumers() if op.type == "ReadVariableOp" and not op.control_inputs]
        if not reads:
            raise ConversionError("the graph has no op that reads it without running other ops first")
        tensor = reads[0].outputs[0]
    dtype = weight_dtype(tensor.dtype.as_datatype_enum)
    try:
        return np.asarray(session.run(tensor), dtype)
    except (tf.errors.OpError, RuntimeError) as error:
        cause = "it is not initialised" if isinstance(error, tf.errors.FailedPreconditionError) else summary(error)
        raise ConversionError(f"the session cannot read it: {cause}") from None


def _graph_def(graph: Any) -> Any:
    try:
        return graph.as_graph_def()
    except ValueError as error:
        raise ConversionError(f"TensorFlow cannot give its graph: {summary(error)}") from None


def _trace(tf: Any, function: Any, given: Mapping[str, InputSpec]) -> Any:
    """The function's own signature, or its only trace, or else a new trace for the caller's inputs."""
    with tracing():
        if function.input_signature is not None:
            return function.get_concrete_function()
        traces = getattr(function, "concrete_functions", None) or function._list_all_concrete_functions()
    is_complete = bool(given) and all(spec.shape is not None for spec in given.values())
    if len(traces) == 1 and not (is_complete and all(spec.dtype for spec in given.values())):
        return traces[0]
    if not is_complete:
        advice = Remedy("pass its get_concrete_function(...), or ", *TRACING_ADVICE.parts)
        raise ConversionError("it has no input_signature", remedy=advice)
    named = {Tensor.parse(name).node: spec for name, spec in given.items()}
    by_name = named.keys() <= function.function_type.parameters.keys()
    seen: dict[str | int, set[str]] = {}
    for trace in traces:
        for position, tensor in enumerate(trace.inputs):
            seen.setdefault(tensor.op.name if by_name else position, set()).add(tensor.dtype.name)
    specs = {}
    for position, (name, spec) in enumerate(named.items()):
        dtype, *others = [spec.dtype] if spec.dtype else sorted(seen.get(name if by_name else position, ["float32"]))
        if others:
            cause = f"its input {name!r} was traced as {dtype} and as {' and '.join(others)}"
            raise ConversionError(cause, remedy=ask_for_dtypes(named, [name]))
        specs[name] = tf.TensorSpec(spec.shape, dtype, name)
    with tracing():
        return function.get_concrete_function(**specs) if by_name else function.get_concrete_function(*specs.values())


def ask_for_dtypes(inputs: Mapping[str, InputSpec], unknown: Sequence[str]) -> Remedy:
    """Only objects in Python are traced without knowing their dtypes, so there is no flag for this."""
    specs = (
        f"{name!r}: tf.TensorSpec({list(spec.shape or ())}, {'DTYPE' if spec.dtype is None else repr(spec.dtype)})"
        for name, spec in inputs.items()
    )
    return Remedy(f"state the dtype of {', '.join(map(repr, unknown))}, as in inputs={{{', '.join(specs)}}}")


@contextmanager
def tracing() -> Iterator[None]:
    """Tracing runs the caller's own Python, which can raise anything."""
    try:
        yield
    except Exception as error:
        raise ConversionError(f"tracing it failed: {summary(error)}") from error


def read_function(function: Any, label: str, format: str, output_names: Sequence[str] = ()) -> Model:
    """Read a ConcreteFunction. Its tensors are named `node:0`, unless it returns a dict or names are given."""
    import tensorflow as tf

    graph = function.graph
    model = Model(label, format, _graph_def(graph))
    model.effects = [op.name for op in graph.control_outputs]
    count = len(graph.inputs) - len(function.captured_inputs)
    try:
        variables = {id(variable.handle): variable for variable in function.variables}
    except AssertionError:
        raise ConversionError(
            "its variables have been freed; keep the model that owns them until it is converted"
        ) from None
    for placeholder, captured in zip(graph.inputs[count:], function.captured_inputs, strict=True):
        model.variables[placeholder.op.name] = partial(_captured_value, variables.get(id(captured), captured))
        if captured.dtype == tf.resource and id(captured) not in variables:
            model.tables[placeholder.op.name] = partial(_exported_table, captured)
    structure = graph.structured_outputs
    if not output_names and isinstance(structure, Mapping) and len(tf.nest.flatten(structure)) == len(structure):
        output_names = [str(key) for key in sorted(structure) if structure[key] is not None]
    if len(output_names) != len(graph.outputs):
        output_names = [tensor.name for tensor in graph.outputs]
    inputs = {tensor.name: endpoint_of(tensor) for tensor in graph.inputs[:count]}
    outputs = {name: endpoint_of(tensor) for name, tensor in zip(output_names, graph.outputs, strict=True)}
    model.signatures = {DEFAULT_SIGNATURE: Signature(inputs, outputs)}
    return model


def endpoint_of(tensor: Any) -> Endpoint:
    """A symbolic tensor as an input or output."""
    shape = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
    return Endpoint(Tensor.parse(tensor.name), tensor.dtype.as_datatype_enum, shape)


def _captured_value(captured: Any) -> Array:
    """A view of TensorFlow's buffer. While that is shared, an update of the variable copies it first."""
    import tensorflow as tf

    dtype = weight_dtype(captured.dtype.as_datatype_enum)
    if not hasattr(captured, "numpy"):
        raise ConversionError("it is a tensor of another graph, with no value", remedy=PIN_IT)
    return np.asarray(tf.convert_to_tensor(captured)).astype(dtype, copy=False)


def _exported_table(handle: Any, key_dtype: int, value_dtype: int) -> tuple[Array, Array]:
    import tensorflow as tf

    try:
        size = int(tf.raw_ops.LookupTableSizeV2(table_handle=handle))
        keys, values = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=key_dtype, Tvalues=value_dtype)
    except (tf.errors.OpError, TypeError, ValueError) as error:
        raise ConversionError(f"TensorFlow cannot give its contents: {summary(error)}") from None
    if len(keys) != size:
        raise ConversionError("a DenseHashTable in memory does not tell its unused keys; convert its SavedModel")
    return keys.numpy(), values.numpy()


def summary(error: Exception) -> str:
    """Another library's error on one line."""
    text = " ".join(re.sub(r"\x1b\[\d*m", "", str(error)).split())  # Keras prints parts in bold
    return f"{type(error).__name__}: {text if len(text) < 600 else f'{text[:300]} ... {text[-300:]}'}"
