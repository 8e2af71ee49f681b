"""Runs a loop, a dynamic branch or a list in TensorFlow as one piece, with its own semantics for them."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from tf2ir.frontend.tf_graph.importer import Translation
from tf2ir.frontend.tf_graph.reference.kernels import cause_of
from tf2ir.frontend.tf_graph.reference.library import as_in_tensorflow, gives_bfloat16, tensorflow
from tf2ir.frontend.tf_graph.reference.loading import Loaded
from tf2ir.frontend.tf_graph.reference.native import run_native
from tf2ir.frontend.tf_graph.sources.model import Tensor
from tf2ir.ir import ConversionError
from tf2ir.ir.reachability import closure
from tf2ir.ir.tensor_type import Array
from tf2ir.wire.tensorflow_schema import Proto


def run_whole(translation: Translation, library: Proto, result: Tensor, values: Mapping[Tensor, Array]) -> Array:
    """Compute a tensor from the nodes between it and the known `values`. `library` holds the model's functions."""
    tf, graph, evaluator = tensorflow(), translation.graph, translation.evaluator
    graph_def = tf.compat.v1.GraphDef(versions={"producer": graph.model.producer}, library=library)
    feeds, variables = {}, {}

    def is_handle(tensor: Tensor) -> bool:
        while tensor in evaluator.aliases and graph.nodes[tensor.node].op != "ReadVariableOp":
            tensor = evaluator.sources(tensor)[0]
        node = graph.nodes[tensor.node]
        return node.op == "VarHandleOp" or (
            node.op == "Placeholder" and node.required("dtype").type == tf.resource.as_datatype_enum
        )

    def add(name: str) -> Iterator[str]:
        node = graph.nodes[name]
        op = node.op.removeprefix("Ref")  # a variable of the old kind is fed as a tensor
        proto = graph_def.node.add(name=name, op=op)
        for key, attribute in node.attr.items():
            proto.attr[key].MergeFromString(attribute.SerializeToString())
        if op == "Const" and "span" in (field.name for field, _ in node.attr["value"].tensor.ListFields()):
            proto.attr["value"].tensor.CopyFrom(
                tf.make_tensor_proto(graph.model.constant(node), proto.attr["dtype"].type)
            )
        for source in node.inputs:
            start = evaluator.aliases.get(source, source)
            proto.input.append(str(start))
            if start in values and not is_handle(source):
                is_bfloat16 = values[start].dtype == np.float32 and gives_bfloat16(graph.nodes[start.node])
                feeds[start] = as_in_tensorflow(values[start], tf.bfloat16) if is_bfloat16 else values[start]
                continue
            if start in values or start.node in graph.model.variables:
                variables[start.node] = (
                    partial(np.asarray, values[start]) if start in values else graph.model.variables[start.node]
                )
            yield start.node
        # These put a constant in its frame or its branch. What has run already needs no waiting for.
        for control in node.controls:
            if Tensor(control) not in evaluator.aliases and Tensor(control) not in values and control in graph.nodes:
                proto.input.append(f"^{control}")
                yield control

    closure([result.node], add)
    try:
        return run_native(
            Loaded(graph_def, variables, tables=evaluator.tables), feeds, [result], (), compile_calls=False
        )[result]
    except (tf.errors.OpError, ValueError) as error:
        raise ConversionError(f"TensorFlow cannot run it: {cause_of(error)}") from None
