import numpy as np
import pytest

import tf2ir
from tests.support.control_graphs import GRAPHS, finished, whole_number_feeds
from tf2ir.ir import Builder, ConversionError, Graph, ops, parse, verify
from tf2ir.ir.ops.control import MAX_NESTING
from tf2ir.ir.rewriting import remove_dead_nodes, specialize
from tf2ir.passes.decompose import Target, lower
from tf2ir.runtime.reference import interpret


def through_file(graph, t, folder):
    tf2ir.save(graph, folder / "m.tfir")
    return tf2ir.load(folder / "m.tfir")


WAYS = {
    "as built": lambda graph, t, folder: graph,
    "text": lambda graph, t, folder: parse(str(graph)),
    "file": through_file,
    "optimized": lambda graph, t, folder: tf2ir.passes.optimize(graph),
    "specialized": lambda graph, t, folder: specialize(graph, {"t": t, "n": 3}),
    "decomposed": lambda graph, t, folder: lower(
        graph, Target("the toy", lambda node: node.kind not in ("top_k", "scatter", "cumulate"))
    ),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("make", GRAPHS)
def test_values_agree_with_plain_python(make, way, tmp_path):
    graph, oracle = make()
    for t in (0, 1, 4, 8):
        changed, feeds = WAYS[way](graph, t, tmp_path), whole_number_feeds(graph, t)
        verify(changed)
        for got, want in zip(interpret(changed, feeds).values(), oracle(**feeds), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_a_branch_that_cannot_take_the_sizes_fails_only_when_it_runs():
    b = Builder()
    go, x = b.input("go", bool, []), b.input("x", np.float32, ["n"])
    sides = [b.body(), b.body()]
    same, other = (side.input("x", np.float32, ["n"]) for side in sides)
    bodies = finished(sides[0], sides[0].reshape(same, [4])), finished(sides[1], other)
    graph = finished(b, *b.branch(go, *bodies, [x]))
    for version in (graph, specialize(graph, {"n": 3})):
        verify(version)
        assert interpret(version, {"go": False, "x": [1, 2, 3]})["y0"].tolist() == [1, 2, 3]
        with pytest.raises(ConversionError, match="n=3 break the model's condition n == 4"):
            interpret(version, {"go": True, "x": [1, 2, 3]})


def test_a_size_keeps_its_binder_alive_and_its_guards_go_with_it():
    b = Builder()
    count = b.bind_size(b.input("count", np.int32, []))
    b.guards.at_least(5, count, "the count")
    used, unused = remove_dead_nodes(finished(b, b.positions(count))), remove_dead_nodes(finished(b, b.constant(1)))
    assert interpret(used, {"count": 3})["y0"].tolist() == [0, 1, 2]
    assert (list(unused.binders), unused.guards) == ([], ())
    for count, message in ((6, "5 >= dyn"), (-1, "-1, which is negative")):
        with pytest.raises(ConversionError, match=message):
            interpret(used, {"count": count})
    with pytest.raises(ConversionError, match="no earlier node binds it"):
        verify(Graph((used.nodes[0], used.nodes[2], used.nodes[1]), used.outputs))


def test_an_enormous_size_is_refused_before_it_is_allocated():
    b = Builder()
    graph = finished(b, b.positions(b.bind_size(b.input("count", np.int64, []))))
    with pytest.raises(ConversionError, match="passes the limit of 64 GiB"):
        interpret(graph, {"count": 2**40})


def test_nesting_has_a_limit():
    b = Builder()
    body = finished(b, b.input("go", bool, []))
    with pytest.raises(ConversionError, match=f"nested past the limit of {MAX_NESTING}"):
        for _ in range(MAX_NESTING + 1):
            b = Builder()
            body = finished(b, b.apply(ops.Result(0), b.apply(ops.While(body), b.input("go", bool, []))))
    assert body.depth == MAX_NESTING
    verify(parse(str(body)))


BODY = "begin(body)\na: f32[2] = input('a')\nb = {}\noutput('b', b)\nend(body)\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BODY.format("concat(a, a, axis=0)") + "y = scan(x, length=3, carried=1, scanned=0)", "2 must equal 4"),
        (BODY.format("cast(a, dtype=i32)") + "y = scan(x, length=3, carried=1, scanned=0)", "must agree"),
        (BODY.format("neg(a)") + "y = scan(x, length=3, carried=0, scanned=1)", "scanned operand: 2 must equal 3"),
        (BODY.format("neg(a)") + "y = scan(x, length=3, carried=2, scanned=0)", "cannot hold 2 carried"),
        (BODY.format("neg(a)") + "y = while(x)", "must be one bool"),
        (BODY.format("neg(a)") + "y = neg(x)", "neg has no body named body"),
        (BODY.format("neg(x)"), "an earlier line defines"),
        (BODY.format("neg(a)"), "stands before no node"),
        ("begin(body)", "has no `end`"),
        ("y = if(x)", "needs then_body, else_body"),
        ("y = top_k(x, k=3)", "must hold k elements"),
        ("y = top_k(x, k=1)\nz = not(y)", "only `result` can read"),
        ("y = top_k(x, k=1)\nz = result(y, index=2)", "has no result 2"),
        ("y = top_k(x, k=1)\noutput('y', y)", "several results; pick one"),
        ("y = bind_size(x, name='k')", "takes one integer"),
        ("y = non_zero(x, name='k')", "must be bool"),
        ("c = equal(x, x)\ny = non_zero(c, name='k')\nz = non_zero(c, name='k')\noutput('y', y)", "bound twice"),
        ("y = non_max_suppression(x, x, x, x, x, name='k')", "of rank 3"),
        ("y = scatter(x, x, x, axis=0)", "vector of int32"),
        ("y = cumulate(x, axis=0, kind='mean')", "not one of sum"),
        ("y = fft(x)", "pairs along an axis"),
        ("y = recurrent(x, cell='rnn', activations=['tanh'])", "takes 5 operands"),
    ],
)
def test_each_constraint_is_enforced(text, message):
    with pytest.raises(ConversionError, match=message):
        parse(f"x: f32[2] = input('x')\n{text}")


def test_two_sizes_that_are_bound_to_one_value_become_one():
    b = Builder()
    count = b.input("count", np.int32, [])
    graph = tf2ir.passes.remove_duplicates(finished(b, b.add(*(b.positions(b.bind_size(count)) for _ in range(2)))))
    assert ([node.kind for node in graph.nodes], graph.guards) == (["input", "bind_size", "iota", "add"], ())
    assert interpret(graph, {"count": 3})["y0"].tolist() == [0, 2, 4]
