"""What scripts use of tf2onnx's loaders, on the way to `process_tf_graph`."""

from pathlib import Path
from typing import Any

from tf2ir.api import FilePath
from tf2ir.ir.errors import blaming
from tf2ir.tf2onnx.convert import Names


def from_graphdef(model_path: FilePath, input_names: Names, output_names: Names) -> tuple[Any, Names, Names]:
    """Read a frozen graph as TensorFlow's own message, which the caller imports."""
    import tensorflow as tf

    with blaming(str(model_path)):
        return tf.compat.v1.GraphDef.FromString(Path(model_path).read_bytes()), input_names, output_names


def tf_optimize(input_names: Names, output_names: Names, graph_def: Any, fold_constant: bool = True) -> Any:
    """The conversion prunes the graph and folds its constants, so it stays as it is."""
    return graph_def


def tf_session(*args: Any, **keywords: Any) -> Any:
    import tensorflow as tf

    return tf.compat.v1.Session(*args, **keywords)
