"""A model as TensorFlow itself reads it. Nothing that the file holds is run: no saver and no initialiser."""

import glob
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from tf2ir.frontend.tf_graph.evaluation.tables import Tables
from tf2ir.frontend.tf_graph.reference.library import session_config, tensorflow
from tf2ir.frontend.tf_graph.sources import tfjs
from tf2ir.frontend.tf_graph.sources.files import locate
from tf2ir.frontend.tf_graph.sources.meta_graph import choose_meta_graph
from tf2ir.frontend.tf_graph.sources.model import Model, Tensor, choose_signature
from tf2ir.frontend.tf_graph.sources.structure import CALL_OPS, VARIABLE_OPS
from tf2ir.ir.reachability import closure
from tf2ir.ir.tensor_type import Array
from tf2ir.wire.tensorflow_schema import Proto

Variables = dict[str, Callable[[], Array]]


@dataclass(frozen=True)
class Loaded:
    """A GraphDef that is ours to change, a reader for each variable, and the tensors of the signature's keys."""

    graph_def: Proto
    variables: Variables
    inputs: Mapping[str, Tensor] = field(default_factory=dict)
    outputs: Mapping[str, Tensor] = field(default_factory=dict)
    tables: Tables | None = field(default=None, kw_only=True)


def load(source: object, model: Model, signature: str | None, tag: str | None) -> Loaded:
    """`model` says what kind of source it is, and holds what TensorFlow handed over of an object in memory."""
    v1 = tensorflow().compat.v1
    if not isinstance(source, str | os.PathLike) or model.format == "Keras model":
        return Loaded(_graph_def_in_memory(model), model.variables)
    path = locate(Path(source))
    if model.format == "SavedModel":
        saved_model = _parse(path, import_module("tensorflow.core.protobuf.saved_model_pb2").SavedModel)
        meta_graph, prefix = choose_meta_graph(saved_model, tag), path.parent / "variables" / "variables"
    elif model.format == tfjs.FORMAT:
        tfjs.fill_graph_def(path, graph_def := v1.GraphDef())
        return Loaded(graph_def, {})
    elif model.format == "checkpoint":
        meta_graph, prefix = _parse(path, v1.MetaGraphDef), path.with_suffix("")
    else:
        return Loaded(_parse(path, v1.GraphDef), {})
    variables = (_from_objects if meta_graph.HasField("object_graph_def") else _from_saver)(meta_graph, prefix)
    for name in model.initial_values:  # only the model's own initialiser would give these their value
        variables.pop(name, None)
    key = choose_signature(model.signatures, signature)
    sides = () if key is None else (meta_graph.signature_def[key].inputs, meta_graph.signature_def[key].outputs)
    tensors = ({name: Tensor.parse(info.name) for name, info in side.items()} for side in sides)
    return Loaded(meta_graph.graph_def, variables, *tensors)


def _parse(path: Path, message: Callable[[], Proto]) -> Proto:
    parsed = message()
    try:
        parsed.ParseFromString(path.read_bytes())
        if parsed.ListFields():
            return parsed
    except DecodeError:
        pass
    return text_format.Parse(path.read_text("utf-8-sig"), message(), allow_unknown_field=True)


def _graph_def_in_memory(model: Model) -> Proto:
    graph_def = tensorflow().compat.v1.GraphDef(versions={"producer": model.producer})
    graph_def.library.function.extend(model.functions.values())
    for node in model.nodes.values():
        inputs = [*map(str, node.inputs), *(f"^{name}" for name in node.controls)]
        graph_def.node.add(name=node.name, op=node.op, input=inputs, attr=node.attr)
    return graph_def


def _from_objects(meta_graph: Proto, prefix: Path) -> Variables:
    """TensorFlow 2: its loader restores a copy of the model that has variables, but no functions or resources."""
    tf, objects = tensorflow(), meta_graph.object_graph_def
    captures: dict[str, int] = {}
    for call in meta_graph.graph_def.node:
        if call.op in CALL_OPS and call.attr["f"].func.name in objects.concrete_functions:
            bound = objects.concrete_functions[call.attr["f"].func.name].bound_inputs
            arguments = [Tensor.parse(name).node for name in call.input if not name.startswith("^")]
            captures.update(zip(arguments[len(arguments) - len(bound) :], bound, strict=False))
    captures = {name: index for name, index in captures.items() if objects.nodes[index].HasField("variable")}
    if not captures:
        return {}
    saved_model = import_module("tensorflow.core.protobuf.saved_model_pb2").SavedModel(saved_model_schema_version=1)
    nodes = saved_model.meta_graphs.add().object_graph_def.nodes
    for original in objects.nodes:
        node = nodes.add(children=[child for child in original.children if child.local_name != "__call__"])
        if original.HasField("variable"):
            node.variable.CopyFrom(original.variable)
            node.variable.ClearField("device")
        else:
            node.user_object.identifier = "_generic_user_object"
    for index in set(captures.values()):
        nodes[0].children.add(node_id=index, local_name=f"captured_{index}")
    with TemporaryDirectory() as folder, tf.__internal__.eager_context.eager_mode(), tf.device("CPU"):
        Path(folder, "saved_model.pb").write_bytes(saved_model.SerializeToString())
        Path(folder, "variables").symlink_to(prefix.parent.absolute(), target_is_directory=True)
        root = tf.saved_model.load(folder, options=tf.saved_model.LoadOptions(allow_partial_checkpoint=True))
        values = {name: getattr(root, f"captured_{index}").numpy() for name, index in captures.items()}
    return {name: partial(np.asarray, value) for name, value in values.items()}


def _from_saver(meta_graph: Proto, prefix: Path) -> Variables:
    """TensorFlow 1: its reader fetches the keys that the saver's assignments name."""
    tf, nodes = tensorflow(), {node.name: node for node in meta_graph.graph_def.node}

    shards = "-?????-of-?????"  # of the first format
    files = f"{prefix}{shards}" if any(prefix.parent.glob(glob.escape(prefix.name) + shards)) else str(prefix)

    def before(name: str) -> list[str]:
        return [Tensor.parse(text.removeprefix("^")).node for text in nodes[name].input]

    def restore(variable: str, key: bytes, part: bytes = b"") -> Array:
        dtype = tf.as_dtype(nodes[variable].attr["dtype"].type)
        shape = tf.TensorShape(nodes[variable].attr["shape"].shape)
        with tf.Graph().as_default(), tf.compat.v1.Session(config=session_config()) as session:
            read = tf.raw_ops.RestoreV2(prefix=files, tensor_names=[key], shape_and_slices=[part], dtypes=[dtype])
            value = np.asarray(session.run(read[0]))
        return value.reshape(shape) if value.size == shape.num_elements() else value  # as Saver(reshape=True) does

    if not (restore_op := meta_graph.saver_def.restore_op_name):
        return {name: partial(restore, name, name.encode()) for name in nodes if nodes[name].op in VARIABLE_OPS}
    variables: Variables = {}
    for name in closure([Tensor.parse(restore_op).node], before):
        if nodes[name].op in ("Assign", "AssignVariableOp"):
            steps = closure(
                [nodes[name].input[1]],
                lambda n: nodes[n].input[:1] if n in nodes and nodes[n].op in ("Identity", "Reshape") else [],
            )
            value = Tensor.parse(next(reversed(steps)))
            if nodes[value.node].op in ("RestoreV2", "RestoreSlice", "Restore"):
                lists = (tf.make_ndarray(nodes[n].attr["value"].tensor) for n in before(value.node)[1:3])
                variables[before(name)[0]] = partial(
                    restore, before(name)[0], *(np.ravel(x)[value.port] for x in lists)
                )
    return variables
