"""Small models on disk, and the command run on them."""

import json
from pathlib import Path

from tests.frontend.tf_graph.models import image_input, layer, session
from tests.support.commands import tf2ir_command


def write_graph(build, path="model.pb"):
    """Save the graph that `build()` makes."""
    with session() as opened:
        build()
    Path(path).write_bytes(opened.graph.as_graph_def().SerializeToString())
    return path


def one_layer():
    layer(image_input(), name="y")


def inspected(*arguments):
    status, out, err = tf2ir_command("inspect", "--json", *arguments)
    assert (status, err) == (0, "")
    return json.loads(out)
