"""tf2onnx's older way to convert, in steps: `process_tf_graph`, `optimize_graph` and `make_model`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import onnx

from tf2ir import api
from tf2ir.tf2onnx.convert import Export, Names, Shapes, note_no_effect
from tf2ir.tf2onnx.tf_loader import tf_optimize

__all__ = ["ConvertedGraph", "process_tf_graph", "tf_optimize"]


@dataclass(frozen=True)
class ConvertedGraph:
    """Stands for tf2onnx's graph, but cannot be edited."""

    _model: onnx.ModelProto

    def make_model(self, graph_doc: str, optimize: bool = False, graph_name: str = "tf2onnx") -> onnx.ModelProto:
        """The model is optimised already."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        model.graph.name, model.graph.doc_string = graph_name, graph_doc
        return model


# fmt: off
def process_tf_graph(
    tf_graph: Any, continue_on_error: bool = False, verbose: bool = False, target: Any = None, opset: int | None = None,
    custom_op_handlers: Any = None, custom_rewriter: Any = None, extra_opset: Any = None, shape_override: Shapes = None,
    inputs_as_nchw: Names = None, outputs_as_nchw: Names = None, input_names: Names = None, output_names: Names = None,
    ignore_default: Names = None, use_default: Names = None, *, const_node_values: Any = None,
    tensors_to_rename: Mapping[str, str] | None = None, tflite_path: api.FilePath | None = None,
    dequantize: bool = False, tfjs_path: api.FilePath | None = None, expose_state: bool = False,
    fresh_state: bool = False,
) -> ConvertedGraph:
    """Convert a frozen tf.Graph, or else the file that is named."""
    export = Export(locals())
    if continue_on_error:
        note_no_effect("continue_on_error", "a model is converted whole or not at all")
    if verbose:
        note_no_effect("verbose", "`tf2ir convert --verbose` shows the steps")
    source = tflite_path or tfjs_path or tf_graph
    return ConvertedGraph(export.of_names(source, input_names, output_names, tensors_to_rename or {})[0])
# fmt: on
