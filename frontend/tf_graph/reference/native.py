"""Runs the model as TensorFlow loaded it. That shows what a replay of our own reading cannot: a misread."""

from collections.abc import Collection, Mapping
from typing import Any

from tf2ir.frontend.building.lookup import Table
from tf2ir.frontend.tf_graph.evaluation.tables import Tables
from tf2ir.frontend.tf_graph.reference.library import as_in_the_ir, session_config, tensorflow
from tf2ir.frontend.tf_graph.reference.loading import Loaded
from tf2ir.frontend.tf_graph.reference.sanitize import sanitize
from tf2ir.frontend.tf_graph.sources.model import Tensor
from tf2ir.frontend.tf_graph.sources.structure import CALL_OPS, VARIABLE_OPS
from tf2ir.ir import ConversionError
from tf2ir.ir.tensor_type import Array
from tf2ir.wire.tensorflow_schema import Proto


def run_native(
    loaded: Loaded,
    feeds: Mapping[Tensor, Array],
    outputs: Collection[Tensor],
    inner: Collection[Tensor],
    compile_calls: bool,
    effects: Collection[str] | None = None,
) -> dict[Tensor, Array]:
    """The `outputs`, and those of the `inner` tensors that TensorFlow gives. Any tensor can be fed.

    `compile_calls` runs the model's functions under XLA. With `effects`, those nodes run too and variables are
    updated; one among the outputs is read after the run.
    """
    tf = tensorflow()
    graph_def = tf.compat.v1.GraphDef()
    graph_def.CopyFrom(loaded.graph_def)
    stand_ins = {tensor: f"tf2ir_feed_{index}" for index, tensor in enumerate(feeds)}
    tables = loaded.tables.read if loaded.tables else {}
    for node in graph_def.node:
        node.input[:] = [stand_ins.get(Tensor.parse(text), text) for text in node.input]
        if compile_calls and node.op in CALL_OPS:
            node.attr["_XlaMustCompile"].b = True
        if node.name in tables:
            _declare_table(node, tables[node.name])
        elif node.name in loaded.variables and node.op == "Placeholder":
            _declare_capture(node, loaded.variables[node.name]())
        if node.op in VARIABLE_OPS:  # two variables of a SavedModel can share a name
            node.attr["shared_name"].s = node.name.encode()
    for tensor, name in stand_ins.items():
        dtype = tf.as_dtype(feeds[tensor].dtype).as_datatype_enum
        graph_def.node.add(name=name, op="Placeholder").attr["dtype"].type = dtype
    wanted = [*(tensor.node for tensor in (*outputs, *inner) if tensor not in feeds), *(effects or ())]
    sanitize(graph_def, wanted, {*stand_ins.values(), *loaded.variables}, may_update=effects is not None)
    kept = {node.name: node.op for node in graph_def.node}
    for tensor in outputs:
        if tensor.node not in kept and tensor not in feeds:
            raise ConversionError(f"it would have to run ops that were not converted to reach {str(tensor)!r}")

    variables = {Tensor(name): read() for name, read in loaded.variables.items() if name in kept and name not in tables}
    with tf.Graph().as_default() as graph, tf.compat.v1.Session(config=session_config()) as session:
        tf.graph_util.import_graph_def(graph_def, name="")
        given = {f"{name}:0": feeds[tensor] for tensor, name in stand_ins.items() if name in kept}
        assignments, initial = [], {}
        for tensor, value in variables.items():
            handle = graph.get_tensor_by_name(str(tensor))
            if kept[tensor.node] not in VARIABLE_OPS:
                given[str(tensor)] = value
                continue
            initial[holder := tf.compat.v1.placeholder(tf.as_dtype(value.dtype))] = value
            if kept[tensor.node] == "VarHandleOp":
                assignments.append(tf.raw_ops.AssignVariableOp(resource=handle, value=holder))
            else:
                assignments.append(tf.raw_ops.Assign(ref=handle, value=holder, validate_shape=False).op)
        if loaded.tables:
            assignments += [_filling(graph, loaded.tables, name) for name in tables if name in kept]
        session.run(assignments, initial)

        def fetch(tensors: Collection[Tensor]) -> dict[Tensor, Array]:
            wanted = [t for t in tensors if t.node in kept and t not in feeds and t not in variables]
            arrays, _ = session.run([list(map(str, wanted)), [name for name in effects or () if name in kept]], given)
            found = dict(zip(wanted, arrays, strict=True))
            for tensor in variables.keys() & outputs if effects is not None else ():
                variable = graph.get_tensor_by_name(str(tensor))
                if kept[tensor.node] == "VarHandleOp":
                    variable = tf.raw_ops.ReadVariableOp(resource=variable, dtype=variables[tensor].dtype)
                found[tensor] = session.run(variable)
            return {tensor: as_in_the_ir(array) for tensor, array in found.items()}

        stored = {tensor: as_in_the_ir(array) for tensor, array in variables.items()}
        try:
            return {**feeds, **stored, **fetch([*outputs, *inner])}
        except tf.errors.InvalidArgumentError:  # an inner tensor has no value if TensorFlow takes another branch
            return {**feeds, **stored, **fetch(outputs)}


def _declare_table(node: Proto, table: Table) -> None:
    """Make any kind of table, or a function's placeholder for one, a table that can be filled."""
    tf, has_rows = tensorflow(), table.values.ndim > 1
    node.ClearField("attr")
    node.ClearField("input")
    node.op = "MutableHashTableOfTensorsV2" if has_rows else "HashTableV2"
    node.attr["shared_name"].s = node.name.encode()
    for name, array in ("key_dtype", table.keys), ("value_dtype", table.values):
        node.attr[name].type = tf.as_dtype(array.dtype).as_datatype_enum
    if has_rows:
        node.attr["value_shape"].shape.CopyFrom(tf.TensorShape(table.values.shape[1:]).as_proto())


def _filling(graph: Any, tables: Tables, name: str) -> Any:
    """TensorFlow parses an asset itself, from the path that was checked. Other contents are as tf2ir found them."""
    tf, handle = tensorflow(), graph.get_tensor_by_name(f"{name}:0")
    if name not in tables.files:
        table = tables.read[name]
        return tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=table.keys, values=table.values)
    node, path = tables.files[name]
    settings = {key: x.s or x.i for key, x in node.attr.items() if not key.startswith("_")}
    return tf.raw_ops.InitializeTableFromTextFileV2(table_handle=handle, filename=str(path), **settings)


def _declare_capture(node: Proto, value: Array) -> None:
    """A function's graph has a placeholder for the handle of each variable that it captured."""
    tf = tensorflow()
    if node.attr["dtype"].type == tf.resource.as_datatype_enum:
        node.ClearField("attr")
        node.op = "VarHandleOp"
        node.attr["dtype"].type = tf.as_dtype(value.dtype).as_datatype_enum
        node.attr["shape"].shape.CopyFrom(tf.TensorShape(value.shape).as_proto())
