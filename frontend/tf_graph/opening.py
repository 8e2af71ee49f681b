"""Opens a model in one of TensorFlow's forms."""

from tf2ir.frontend.options import Options
from tf2ir.frontend.reader import Reader
from tf2ir.frontend.tf_graph.sources import load_model


def open_tensorflow(source: object, options: Options) -> Reader:
    """The translators are imported last, since another thread can then read the weights meanwhile."""
    model = load_model(source, options)
    from tf2ir.frontend.tf_graph.reader import TensorFlowReader

    return TensorFlowReader(source, model)
