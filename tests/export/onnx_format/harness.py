"""Exports a graph, checks the file, and runs it on ONNX Runtime."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.support.graphs import assert_same_outputs, random_feeds
from tf2ir.export import onnx_engines
from tf2ir.export.onnx_format import to_onnx
from tf2ir.ir import Builder
from tf2ir.runtime.reference import interpret

onnxruntime.set_default_logger_severity(4)

OPSETS = range(11, 29)
OTHER_ENGINES = [pytest.param(name, marks=pytest.mark.slow) for name in ("openvino", "opencv", "tract")]


def build(make, *inputs):
    """The graph of `make(builder, *inputs)`. An input is a shape, for float32, or a dtype and a shape."""
    b = Builder()
    typed = [spec if isinstance(spec, tuple) else ("float32", spec) for spec in inputs]
    results = make(b, *(b.input(f"x{place}", *spec) for place, spec in enumerate(typed)))
    results = results if isinstance(results, list) else [results]
    return b.finish({f"y{place}": node for place, node in enumerate(results)})


def weights(b, *shape, dtype=np.float32):
    return b.constant(np.random.default_rng(shape).normal(size=shape), dtype)


def load(model, threads=1):
    """A function from feeds to named results. `model` is a message or a path."""
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def load_in_openvino(model):
    sys.modules.setdefault("openvino_telemetry", None)  # which would report the import
    import openvino

    core = openvino.Core()
    run = core.compile_model(core.read_model(model.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda feeds: dict(zip((output.name for output in model.graph.output), run(feeds).values(), strict=True))


def run_on(engine, model, feeds, folder):
    if engine == "onnxruntime":
        return load(model)(feeds).values()
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return getattr(onnx_engines, engine)(path, [output.name for output in model.graph.output])(feeds)


def check(graph, *sizes, tolerance=1e-5, by_largest=False, **options):
    """Compare the exported file with the reference kernels, at each dict of sizes. Returns the model."""
    model = to_onnx(graph, **options)
    run = load(model)
    for given in sizes or [{}]:
        feeds = random_feeds(graph, **given)
        assert_same_outputs(run(feeds), interpret(graph, feeds), tolerance, by_largest)
    return model


def op_types(model):
    return [node.op_type for node in model.graph.node]


def nodes_of(model, op_type):
    return [node for node in model.graph.node if node.op_type == op_type]


def attributes(node):
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
