"""A step that undoes another still rounds or overflows, so no recogniser may cancel the two."""

import numpy as np
import pytest

from tests.support.control_graphs import finished
from tests.support.graphs import count
from tf2ir import passes
from tf2ir.ir import Builder
from tf2ir.ir.terms import Term
from tf2ir.runtime.reference import interpret

LARGE = 786432.0
ROUND_TRIPS = {
    "shift": lambda y: y + LARGE - LARGE,
    "shift in steps": lambda y: y + LARGE - (LARGE - 8192) - (8192 - 64) - 64,
    "shift of a small value": lambda y: (y * 2.0**-11 + 200 - 200) * 2.0**11,
    "absorbed by a multiple": lambda y: y * 2.0**24 + y - y * 2.0**24,
    "overflow": lambda y: y * 2.0**127 * 2.0**-127,
    "overflow and division": lambda y: y * 2.0**127 / 2.0**127,
    "underflow": lambda y: y * 2.0**-100 * 2.0**-48 * 2.0**48 * 2.0**100,
}


def dense(x, seed=0):
    return Term(x.b, x.b.dot(x.node, x.b.constant(np.random.default_rng(seed).normal(size=(8, 8)), np.float32)))


def cell(step):
    def build(x, round_trip):
        inner = x.b.body()
        state, item = (Term(inner, inner.input(name, np.float32, [1, 8])) for name in ("state", "item"))
        new = step(dense(item) + dense(state, 1), round_trip).node
        first = x.b.constant(np.zeros((1, 8)), np.float32)
        return Term(x.b, x.b.scan(finished(inner, new, new), 4, [first], [x.reshape([4, 1, 8]).node])[1])

    return build


def layer_norm(x, round_trip):
    centred = x - x.reduce("mean", 1)
    return round_trip(centred) * ((centred * centred).reduce("mean", 1) + 1e-3).apply("rsqrt")


RECOGNISED = {
    "after a cell": (cell(lambda total, round_trip: round_trip(total.apply("tanh"))), "recurrent", 1),
    "inside a cell": (cell(lambda total, round_trip: round_trip(total).apply("tanh")), "recurrent", 1),
    "layer norm": (layer_norm, "normalize", 1),
    "silu": (lambda x, round_trip: round_trip(x) * x.apply("sigmoid"), "silu", 1),
    "parametric relu": (lambda x, round_trip: x.apply("relu") + round_trip(x.apply("min", 0)) * 0.25, "leaky_relu", 1),
    "scale of a layer": (lambda x, round_trip: round_trip(dense(x)) * 3, "mul", 0),
}


def graph_of(build, round_trip):
    b = Builder()
    return finished(b, build(Term(b, b.input("x", np.float32, [4, 8])), round_trip).node)


@pytest.mark.parametrize("name", RECOGNISED)
def test_the_usual_form_is_recognised(name):
    build, kind, wanted = RECOGNISED[name]
    assert count(passes.optimize(graph_of(build, lambda y: y)), kind) == wanted


@pytest.mark.parametrize("round_trip", ROUND_TRIPS)
@pytest.mark.parametrize("name", RECOGNISED)
def test_a_round_trip_keeps_its_effect(name, round_trip):
    graph = graph_of(RECOGNISED[name][0], ROUND_TRIPS[round_trip])
    feeds = {"x": np.random.default_rng(2).normal(size=(4, 8)).astype(np.float32) * 2}
    np.testing.assert_allclose(
        interpret(passes.optimize(graph), feeds)["y0"], interpret(graph, feeds)["y0"], 1e-5, 1e-5
    )


def test_an_element_keeps_a_factor_that_is_divided_out_again():
    graph = graph_of(RECOGNISED["inside a cell"][0], lambda y: y * 0.1 / 0.1)
    assert count(passes.optimize(graph), "recurrent") == 0
