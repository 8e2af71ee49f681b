"""One function in each of the three forms that TensorFlow's control flow has."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.grappler import tf_optimizer

from tests.frontend.tf_graph.models import session
from tests.support.tensorflow_graphs import SIZES, Traced, assert_all_give, runners
from tf2ir.ir.rewriting import all_nodes

FORMS = ("frames", "functional", "frozen")
every_form = pytest.mark.parametrize("form", FORMS)


def traced_in(form, function, *inputs):
    """Freezing runs the pass that lowers While and If to frames and Switches, but keeps the TensorLists."""
    with session(control_flow_v2=form != "frames"):
        traced = Traced(function, *inputs)
    if form == "frozen":
        config, whole = tf.compat.v1.ConfigProto(), tf.compat.v1.MetaGraphDef(graph_def=traced.graph_def)
        config.graph_options.rewrite_options.optimizers.append("function")
        config.graph_options.rewrite_options.min_graph_nodes = -1
        whole.collection_def["train_op"].node_list.value.extend([*traced.shapes, *traced.outputs])
        traced.graph_def = tf_optimizer.OptimizeGraph(config, whole)
        assert not any(node.op.endswith(("While", "If", "Case")) for node in traced.graph_def.node)
    return traced


def whole_feeds(traced, sizes, seed):
    """Small whole numbers, on which every engine takes the same branches."""
    rng = np.random.default_rng(seed)
    shapes = traced.shapes_at(sizes)
    return {name: np.asarray(rng.integers(-3, 5, shapes[name])).astype(traced.dtypes[name]) for name in shapes}


def check(traced, sizes=SIZES, feeds=None, onnx=True):
    """Hold every runner against TensorFlow, and give the imported graph."""
    graph = traced.convert(optimize=False)
    ways = runners(graph, onnx)
    for given in feeds or [whole_feeds(traced, choice, seed) for seed, choice in enumerate(sizes)]:
        given = {name: np.asarray(value, traced.dtypes[name]) for name, value in given.items()}
        assert_all_give(ways, given, traced.tensorflow(given))
    return graph


def kinds(graph):
    return [node.kind for node in all_nodes(graph)]
