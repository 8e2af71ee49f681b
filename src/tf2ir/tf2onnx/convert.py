"""tf2onnx's four conversions, with its arguments, its names for inputs and outputs, and its results."""

import inspect
import math
import os
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import onnx

from tf2ir import api
from tf2ir.export.files import replacing
from tf2ir.export.onnx_format import to_onnx
from tf2ir.ir import ConversionError, Graph
from tf2ir.ir.errors import UsageError
from tf2ir.ir.graph import find_name
from tf2ir.passes.signature import renamed

__all__ = ["from_function", "from_graph_def", "from_keras", "from_tflite"]

DEFAULT_OPSET = 15
_MOST_INLINE_ELEMENTS = 1024
_PASSED_ON = ("expose_state", "fresh_state", "dequantize", "use_default", "ignore_default")
_OWN_OPS = "translate the op with tf2ir.register_op"
_REFUSED = {
    **dict.fromkeys(["custom_ops", "custom_op_handlers", "custom_rewriter"], _OWN_OPS),
    "const_node_values": "leave the values in the graph, which may have any size",
    "extra_opset": "only standard ONNX ops are written, so leave it out",
}


@dataclass
class ExternalTensorStorage:
    """The weights of a model that was converted with `large_model`, by the location that the model gives them."""

    name_to_tensor_data: dict[str, bytes] = field(default_factory=dict)


Names: TypeAlias = Sequence[str] | None
Shapes: TypeAlias = Mapping[str, Sequence[int | None]] | None
Result: TypeAlias = tuple[onnx.ModelProto, ExternalTensorStorage | None]


# fmt: off
def from_keras(
    model: Any, input_signature: Any = None, opset: int | None = None, custom_ops: Any = None,
    custom_op_handlers: Any = None, custom_rewriter: Any = None, inputs_as_nchw: Names = None,
    outputs_as_nchw: Names = None, extra_opset: Any = None, shape_override: Shapes = None, target: Any = None,
    large_model: bool = False, output_path: api.FilePath | None = None, optimizers: Any = None,
    *, expose_state: bool = False, fresh_state: bool = False,
) -> Result:
    """Convert a Keras model."""
    note_optimizers(optimizers)
    return Export(locals()).of_keras(model, input_signature)


def from_function(
    function: Any, input_signature: Any = None, opset: int | None = None, custom_ops: Any = None,
    custom_op_handlers: Any = None, custom_rewriter: Any = None, inputs_as_nchw: Names = None,
    outputs_as_nchw: Names = None, extra_opset: Any = None, shape_override: Shapes = None, target: Any = None,
    large_model: bool = False, output_path: api.FilePath | None = None,
    *, expose_state: bool = False, fresh_state: bool = False,
) -> Result:
    """Convert a tf.function, traced with `input_signature`."""
    if input_signature is None:
        raise UsageError("from_function needs input_signature, a list of tf.TensorSpec")
    return Export(locals()).of_function(function.get_concrete_function(*_as_list(input_signature)))


def from_graph_def(
    graph_def: Any, name: str | None = None, input_names: Names = None, output_names: Names = None,
    opset: int | None = None, custom_ops: Any = None, custom_op_handlers: Any = None, custom_rewriter: Any = None,
    inputs_as_nchw: Names = None, outputs_as_nchw: Names = None, extra_opset: Any = None, shape_override: Shapes = None,
    target: Any = None, large_model: bool = False, tensors_to_rename: Mapping[str, str] | None = None,
    output_path: api.FilePath | None = None, *, expose_state: bool = False, fresh_state: bool = False,
) -> Result:
    """Convert a frozen GraphDef."""
    if not input_names or not output_names:
        raise UsageError("from_graph_def needs input_names and output_names; tf2ir.convert can infer them")
    return Export(locals()).of_names(graph_def, input_names, output_names, tensors_to_rename or {})


def from_tflite(
    tflite_path: api.FilePath, input_names: Names = None, output_names: Names = None, opset: int | None = None,
    custom_ops: Any = None, custom_op_handlers: Any = None, custom_rewriter: Any = None, inputs_as_nchw: Names = None,
    outputs_as_nchw: Names = None, extra_opset: Any = None, shape_override: Shapes = None, target: Any = None,
    large_model: bool = False, output_path: api.FilePath | None = None,
    *, expose_state: bool = False, fresh_state: bool = False, dequantize: bool = False,
) -> Result:
    """Convert a TFLite file."""
    return Export(locals()).of_names(tflite_path, input_names, output_names, {})
# fmt: on


_convert_common = from_graph_def  # Scripts call it, though it is private to tf2onnx.


def note_no_effect(argument: str, reason: str) -> None:
    warnings.warn(f"{argument} has no effect in tf2ir: {reason}", stacklevel=3)


def note_optimizers(optimizers: Any) -> None:
    if optimizers is not None:
        note_no_effect("optimizers", "the passes are not tf2onnx's")


class Export:
    """The arguments that the conversions share. One that a function lacks counts as left out."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        for name, advice in _REFUSED.items():
            if arguments.get(name):
                raise UsageError(f"{name} is not supported; {advice}")
        self._arguments = arguments
        self._options = {name: arguments[name] for name in _PASSED_ON if arguments.get(name)}
        self._shapes: Mapping[str, Any] = arguments["shape_override"] or {}

    def of_keras(self, model: Any, signature: Any) -> Result:
        import tensorflow as tf

        if signature is None and not getattr(model, "inputs", None) and hasattr(model, "save_spec"):
            signature = (model.save_spec() or [None])[0]
        if signature is None:
            graph = self._converted(model, None, None)
            tensors = {f"Identity_{k}:0" if k else "Identity:0": name for k, name in enumerate(graph.outputs)}
            return self._result(graph, _keras_outputs(model, graph), tensors)

        def call(*args: Any) -> Any:
            return model(*_keras_arguments(model, args, tf), training=False)

        return self.of_function(tf.function(call, autograph=False).get_concrete_function(*_as_list(signature)), model)

    def of_function(self, function: Any, model: Any = None) -> Result:
        import tensorflow as tf

        specs = [
            spec for spec in tf.nest.flatten(function.structured_input_signature) if isinstance(spec, tf.TensorSpec)
        ]
        names = {x.name: spec.name or x.name for x, spec in zip(function.inputs, specs, strict=False)}
        graph = self._converted(function, list(names), None, names)
        tensors = {x.name: key for x, key in zip(function.outputs, graph.outputs, strict=False)}
        return self._result(graph, names | ({} if model is None else _keras_outputs(model, graph)), tensors)

    def of_names(self, source: object, inputs: Names, outputs: Names, new_names: Mapping[str, str]) -> Result:
        return self._result(self._converted(source, inputs, outputs), new_names)

    def _converted(self, source: object, inputs: Names, outputs: Names, keys: Mapping[str, str] | None = None) -> Graph:
        if self._shapes and not inputs:
            inputs = api.input_names(source, self._options | {"outputs": outputs})
        shapes: dict[str, Any] = dict.fromkeys(inputs or ())
        old = {key: name for name, key in (keys or {}).items()}
        for name, shape in self._shapes.items():
            if (key := find_name(old.get(name, name), shapes)) is None:
                raise UsageError(f"shape_override names {name!r}, which is none of the inputs {list(shapes)}")
            shapes[key] = shape
        return api.convert(source, shapes, outputs, **self._options)

    def _result(self, graph: Graph, new_names: Mapping[str, str], tensors: Mapping[str, str] | None = None) -> Result:
        arguments = self._arguments
        options: dict[str, Any] = {"opset": arguments["opset"] or DEFAULT_OPSET, "target": _target(arguments["target"])}
        for side, ports in (("inputs", graph.inputs), ("outputs", graph.outputs)):
            listed = (
                find_name(name, ports) or (tensors or {}).get(name, name) for name in arguments[f"{side}_as_nchw"] or ()
            )
            options[f"{side}_as_nchw"] = [new_names.get(name, name) for name in listed]
        graph = renamed(
            graph, *([new_names.get(name, name) for name in ports] for ports in (graph.inputs, graph.outputs))
        )
        is_large = arguments.get("large_model")
        model, storage = _with_storage(graph, options) if is_large else (to_onnx(graph, **options), None)
        if arguments.get("name"):
            model.graph.doc_string = f"converted from {arguments['name']}"
        if arguments.get("output_path"):
            _write(Path(arguments["output_path"]), model, storage)
        return model, storage


def _as_list(signature: Any) -> list[Any]:
    return list(signature) if isinstance(signature, list | tuple) else [signature]


def _keras_arguments(model: Any, args: tuple[Any, ...], tf: Any) -> Sequence[Any]:
    """Several specs are one list or dict, unless the model's `call` takes them apart."""
    structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))
    if isinstance(structure, Mapping) and all(map(tf.is_tensor, args)):
        by_name = {x.op.name: x for x in args}
        return [by_name if by_name.keys() == structure.keys() else tf.nest.pack_sequence_as(structure, args)]
    required = [p for p in inspect.signature(model.call).parameters.values() if p.default is p.empty]
    is_apart = len(args) == 1 or sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in required) > 1
    return args if is_apart else [list(args)]


def _target(given: str | Sequence[str] | None) -> str | None:
    """tf2onnx takes a list of targets, or their names with commas between them."""
    return (given if isinstance(given, str) else ",".join(given or ())) or None


def _keras_outputs(model: Any, graph: Graph) -> dict[str, str]:
    """tf2onnx names outputs after the last layers, even where the model returns a dict."""
    names = list(getattr(model, "output_names", None) or ([model.layers[-1].name] if hasattr(model, "add") else ()))
    if not names and hasattr(model, "save_spec") and all(name.startswith("Identity") for name in graph.outputs):
        names = [f"output_{position + 1}" for position in range(len(graph.outputs))]  # as Keras 2 does
    if len(names) != len(graph.outputs):
        return {}
    counted = [(name, names[:position].count(name)) for position, name in enumerate(names)]
    return {
        old: f"{name}_{count}" if count else name for old, (name, count) in zip(graph.outputs, counted, strict=True)
    }


def _with_storage(graph: Graph, options: Mapping[str, Any]) -> tuple[onnx.ModelProto, ExternalTensorStorage]:
    with TemporaryDirectory() as folder:  # only a file may pass 2 GB
        api.save(graph, Path(folder, "model.onnx"), **options)
        model = onnx.load(os.path.join(folder, "model.onnx"))
    storage = ExternalTensorStorage()
    for number, tensor in enumerate(model.graph.initializer):
        if math.prod(tensor.dims) > _MOST_INLINE_ELEMENTS:
            storage.name_to_tensor_data[f"weight_{number}"] = tensor.raw_data
            tensor.ClearField("raw_data")
            tensor.external_data.add(key="location", value=f"weight_{number}")
            tensor.data_location = onnx.TensorProto.EXTERNAL
    return model, storage


def _write(path: Path, model: onnx.ModelProto, storage: ExternalTensorStorage | None) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConversionError(f"cannot write {path}: {error.strerror}; choose another place") from None
    with replacing(path) as file:
        if storage is None:
            file.write(model.SerializeToString())
            return
        with zipfile.ZipFile(file, "w") as archive:
            for name, data in {"__MODEL_PROTO.onnx": model.SerializeToString(), **storage.name_to_tensor_data}.items():
                archive.writestr(name, data)
