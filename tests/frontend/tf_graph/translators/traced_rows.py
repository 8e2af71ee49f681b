"""The TensorFlow graph of each row of the op table, traced once."""

from functools import cache

from tests.frontend.tf_graph.translators.op_table import TABLE
from tests.support.tensorflow_graphs import Traced


@cache
def trace(name, dtype, part="function"):
    return Traced(getattr(TABLE[name], part), *(text.replace("T", dtype) for text in TABLE[name].inputs))
