"""Builds small TensorFlow graphs, and compares what tf2ir makes of them with TensorFlow."""

import re

import numpy as np
import onnxruntime
import tensorflow as tf
from tensorflow.python.framework import op_def_library, op_def_registry

import tf2ir
from tests.support.graphs import assert_close
from tf2ir.ir.tensor_type import DTYPES
from tf2ir.runtime.reference import interpret

SIZES = ({"n": 2, "h": 7, "w": 10}, {"n": 3, "h": 12, "w": 5})
TOLERANCES = {"float16": 4e-3, "float32": 1e-5, "float64": 1e-11}

# Grappler would hide the ops under test, and fuses some into kernels that refuse them.
_CONFIG = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=-1)
_CONFIG.graph_options.rewrite_options.disable_meta_optimizer = True
_CONFIG.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0


def op(name, *inputs, **attributes):
    """Any TensorFlow op by name, also one without a Python wrapper. A list fills an input that takes several."""
    definition = op_def_registry.get(name)
    inferred = {key for x in definition.input_arg for key in (x.type_attr, x.number_attr, x.type_list_attr)}
    defaults = {attribute.name: None for attribute in definition.attr if attribute.name not in inferred}
    operands = {argument.name: x for argument, x in zip(definition.input_arg, inputs, strict=True)}
    return op_def_library.apply_op(name, name="op", **operands, **(defaults | attributes))


def weights(*shape, dtype=np.float32):
    """Fixed random numbers without any symmetry."""
    dtype = tf.as_dtype(dtype).as_numpy_dtype
    values = np.random.default_rng([len(shape), *shape]).normal(size=shape)
    return np.asarray(values * 3 if np.dtype(dtype).kind == "i" else values).astype(dtype)


class Traced:
    """The graph of `function` on inputs such as "f32[n,h,w,3]", whose named sizes the graph leaves unknown."""

    def __init__(self, function, *inputs):
        parsed = [re.fullmatch(r"(\w+)\[(.*)\]", text).groups() for text in inputs]
        self.dtypes = {f"x{index}:0": DTYPES[dtype] for index, (dtype, _) in enumerate(parsed)}
        self.shapes = {
            name: [int(dim) if dim.isdigit() else dim for dim in re.findall(r"\w+", dims)]
            for name, (_, dims) in zip(self.dtypes, parsed, strict=True)
        }
        with tf.Graph().as_default() as self.graph:
            placeholders = [
                tf.compat.v1.placeholder(
                    self.dtypes[name], [d if isinstance(d, int) else None for d in shape], name[:-2]
                )
                for name, shape in self.shapes.items()
            ]
            results = tf.nest.flatten(function(*placeholders))
            self.outputs = [tf.identity(result, f"y{index}").name for index, result in enumerate(results)]
        self.graph_def = self.graph.as_graph_def()
        self._session = None

    def stripped(self):
        """The GraphDef without the attributes that have their default, as a SavedModel holds it."""
        graph_def = self.graph.as_graph_def()
        for node in graph_def.node:
            for attribute in op_def_registry.get(node.op).attr:
                is_default = attribute.name in node.attr and node.attr[attribute.name] == attribute.default_value
                if is_default and attribute.HasField("default_value"):
                    del node.attr[attribute.name]
        return graph_def

    def shapes_at(self, sizes):
        return {name: [sizes.get(dim, dim) for dim in shape] for name, shape in self.shapes.items()}

    def feeds(self, sizes=SIZES[0], seed=0):
        """Random inputs. Floats have both signs, and integers are small and never 0."""
        rng, feeds = np.random.default_rng(seed), {}
        for name, shape in self.shapes_at(sizes).items():
            kind = self.dtypes[name].kind
            signs = rng.choice([-1, 1], shape) if kind == "i" else 1
            values = rng.normal(size=shape) * 2 if kind == "f" else rng.integers(1, 10, shape) * signs
            feeds[name] = np.asarray(values > 4 if kind == "b" else values).astype(self.dtypes[name])
        return feeds

    def tensorflow(self, feeds):
        self._session = self._session or tf.compat.v1.Session(graph=self.graph, config=_CONFIG)
        return self._session.run(self.outputs, feeds)

    def convert(self, sizes=None, strip=False, **options):
        """The IR graph, with the named sizes that `sizes` gives pinned."""
        source = self.stripped() if strip else self.graph_def
        graph = tf2ir.convert(source, inputs=self.shapes_at(sizes or {}), outputs=self.outputs, **options)
        tf2ir.ir.verify(graph)
        return graph


def onnx_runner(graph, **export_options):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(tf2ir.to_onnx(graph, **export_options).SerializeToString(), options)
    return lambda feeds: dict(zip(graph.outputs, session.run(list(graph.outputs), feeds), strict=True))


def runners(imported, onnx=True):
    """Each way to run an imported graph, by name: as it is, after the passes, fast, and as ONNX."""
    optimized = tf2ir.passes.optimize(imported)
    tf2ir.ir.verify(optimized)
    return {
        "imported": lambda feeds: interpret(imported, feeds),
        "optimized": lambda feeds: interpret(optimized, feeds),
        "fast": tf2ir.compile(optimized),
        **({"onnx": onnx_runner(optimized)} if onnx else {}),
    }


def assert_all_give(ways, feeds, wanted, tolerance=None):
    """Every runner gives the wanted dtypes, shapes and values. Integers and bools must be equal.

    `tolerance` may be a list, with a number for each result.
    """
    tolerances = tolerance if isinstance(tolerance, list) else [tolerance] * len(wanted)
    for way, run in ways.items():
        try:
            for got, want, allowed in zip(run(feeds).values(), map(np.asarray, wanted), tolerances, strict=True):
                assert got.dtype == want.dtype
                if want.dtype.kind == "f":
                    assert_close(got, want, max(allowed or 0, TOLERANCES[want.dtype.name]))
                else:
                    np.testing.assert_array_equal(got, want, strict=True)
        except Exception as error:
            error.add_note(f"run as {way!r}, on inputs of shapes {[x.shape for x in feeds.values()]}")
            raise


def assert_matches_tensorflow(traced, sizes=SIZES, tolerance=None, onnx=True):
    """Compare the graph, with its sizes unknown and its default attributes stripped, at each of `sizes`."""
    graph = traced.convert(strip=True, optimize=False)
    ways = runners(graph, onnx)
    for choice in sizes:
        feeds = traced.feeds(choice)
        assert_all_give(ways, feeds, traced.tensorflow(feeds), tolerance)
    return graph
