"""The work of importing grows no faster than the count of inputs, outputs and signature keys."""

import sys

import pytest

from tf2ir.frontend.options import Options
from tf2ir.frontend.tf_graph.importer import Translation
from tf2ir.frontend.tf_graph.sources.model import Endpoint, Model, Signature, Tensor
from tf2ir.ir import dims, tensor_type
from tf2ir.wire.tensorflow_schema import message_class

FLOAT = {"type": 1}
ROWS = {"dtype": FLOAT, "shape": {"shape": {"dim": [{"size": -1}, {"size": 4}]}}}


def model_of(*nodes, functions=()):
    rows = [{"name": name, "op": op, "input": inputs, "attr": attr} for name, op, inputs, attr in nodes]
    return Model("m", "GraphDef", message_class("GraphDef")(node=rows, library={"function": functions}))


def chain(n):
    """x0, and then x1 to xn, which state neither dtype nor shape."""
    return [("x0", "Placeholder", [], ROWS), *((f"x{k + 1}", "Tanh", [f"x{k}"], {}) for k in range(n))]


def inferred_outputs(n):
    return model_of(*chain(1), ("y", "IdentityN", ["x1"] * n, {})), {}


def named_outputs(n):
    return inferred_outputs(n)[0], {"outputs": [f"y:{k}" for k in range(n)]}


def inputs_with_one_stem(n):
    inputs = [(f"scope{k}/x", "Placeholder", [], ROWS) for k in range(n)]
    return model_of(*inputs, ("y", "IdentityN", [row[0] for row in inputs], {})), {}


def cuts(n):
    names = [f"x{k + 1}" for k in range(n)]
    return model_of(*chain(n)), {"inputs": names, "outputs": names}


def signature_keys(n):
    model = model_of(*chain(n))
    endpoints = {f"key{k}": Endpoint(Tensor(f"x{k}"), 1, (None, 4)) for k in range(n)}
    model.signatures = {"serving_default": Signature(endpoints, endpoints)}
    return model, {"outputs": [*endpoints, *(f"x{k}" for k in range(n))]}


def names_inside_a_call(n):
    function = {
        "signature": {"name": "f", "input_arg": [{"name": "a"}], "output_arg": [{"name": "b"}]},
        "node_def": [{"name": f"inner{k}", "op": "Tanh", "input": ["a"]} for k in range(n)],
        "ret": {"b": "a"},
    }
    model = model_of(*chain(0), ("call", "f", ["x0"], {}), functions=[function])
    return model, {"outputs": [f"inner{k}" for k in range(n)]}


def lines_run(model, options):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    # Otherwise the second run would find the first one's sizes and shapes.
    for function in (*vars(dims).values(), *vars(tensor_type).values()):
        if hasattr(function, "cache_clear"):
            function.cache_clear()
    before = sys.gettrace()
    sys.settrace(trace)
    try:
        Translation(model, Options.of(**options)).finish()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize(
    "case", [inferred_outputs, named_outputs, inputs_with_one_stem, cuts, signature_keys, names_inside_a_call]
)
def test_ten_times_the_ends_take_about_ten_times_the_work(case):
    assert lines_run(*case(300)) < 12 * lines_run(*case(30))
