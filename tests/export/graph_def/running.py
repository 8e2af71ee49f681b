"""Runs a written GraphDef in TensorFlow, as a user would: with its optimizer on."""

import numpy as np
import tensorflow as tf

import tf2ir
from tests.support.graphs import assert_same_outputs
from tf2ir.export.graph_def.writer import write_graph_def
from tf2ir.runtime.reference import interpret


class Written:
    def __init__(self, graph, folder, layout="NHWC", without=()):
        self.graph, self.path = graph, folder / "model.pb"
        self.summary = write_graph_def(graph, self.path, layout, without)
        self.inputs = dict(zip(graph.inputs, self.summary.inputs, strict=True))
        self.outputs = dict(zip(graph.outputs, self.summary.outputs, strict=True))
        self.graph_def = tf.compat.v1.GraphDef.FromString(self.path.read_bytes())
        self.nodes = {node.name: node for node in self.graph_def.node}

    def run(self, feeds):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.import_graph_def(self.graph_def, name="")
            results = session.run(self.outputs, self._renamed(feeds))
        return {name: np.asarray(results[name]) for name in self.graph.outputs}

    def read_back(self, feeds):
        graph = tf2ir.convert(self.path, list(self.summary.inputs), list(self.summary.outputs), optimize=False)
        results = interpret(graph, self._renamed(feeds))
        return {name: results[tensor] for name, tensor in self.outputs.items()}

    def _renamed(self, feeds):
        return {self.inputs[name]: value for name, value in feeds.items()}

    def check(self, feeds, tolerance=1e-5, back=True):
        """TensorFlow and our own reader both give what the reference kernels give for the graph."""
        wanted = interpret(self.graph, feeds)
        assert_same_outputs(self.run(feeds), wanted, tolerance)
        if back:
            assert_same_outputs(self.read_back(feeds), wanted, tolerance)
