import dataclasses
import pickle

import numpy as np
import pytest

from tests.support.core_ops import SIZES, core_ops_graph
from tests.support.graphs import random_feeds
from tf2ir.ir import Builder, ConversionError, Graph, TensorType, ops, verify
from tf2ir.ir.parser import parse
from tf2ir.runtime.reference import interpret

INPUTS = """
x: f32[1, 6, 6, 4] = input('x')
k: f32[3, 3, 2, 6] = input('k')
i: i32[4] = input('i')
f: f32[4] = input('f')
"""
NHWC = "layout='NHWC', kernel_layout='HWIO', result_layout='NHWC'"


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (f"conv(x, k, {NHWC})", "channels and 1 x the kernel's 2: 4 must equal 2"),
        (f"conv(x, k, {NHWC}, groups=2, strides=[0, 1])", r"strides \[0, 1\] must be positive"),
        (f"conv(x, k, {NHWC}, groups=2, dilations=[1])", "one entry for each of 2 axes"),
        (f"conv(x, k, {NHWC}, groups=2, batch_groups=2)", "one of them 1"),
        (f"conv(x, k, {NHWC}, groups=2, dtype=f16)", "must not be narrower"),
        ("conv(x, k, layout='NHHC', kernel_layout='HWIO', result_layout='NHWC')", "an order of the letters NCHW"),
        (f"conv(x, {NHWC})", "takes 2 operands, not 1"),
        ("pool(x, kind='max', size=[2, 2], pads=[[2, 0], [0, 0]], layout='NHWC')", "less than the window"),
        ("pool(x, kind='max', size=[2, 2], dilations=[2, 2], layout='NHWC')", "no dilation"),
        ("resize(x, method='area', coordinates='half_pixel', sizes=[2, 2], layout='NHWC')", "not one of nearest"),
        ("depth_to_space(x, block=3, layout='NHWC')", "4, must be a multiple of 9"),
        ("space_to_depth(x, block=4, layout='NHWC')", "6, must be a multiple of 4"),
        ("add(x, f)", "must have one rank"),
        ("add(i, f)", "must have one dtype"),
        ("add(x, k)", "6 must equal 3"),
        ("tanh(i)", "must be float, not int32"),
        ("select(f, f, f)", "must be bool"),
        ("reduce(x, kind='argmax', axes=[1, 2])", "takes one axis"),
        ("reduce(x, kind='sum', axes=[4])", "from 0 to 3"),
        ("normalize(i, axes=[0], epsilon=0.1)", "must be float"),
        ("softmax(x, axis=-1)", "from 0 to 3"),
        ("fake_quantize(f, f, f, bits=1)", "from 2 to 16"),
        ("dot(x, k)", "inner sizes: 4 must equal 2"),
        ("reshape(x, shape=[5, 5])", "144 must equal 25"),
        ("transpose(x, order=[0, 1, 1, 2])", "no order of 4 axes"),
        ("broadcast(f, shape=[8])", "4 must equal 8"),
        ("slice(f, starts=[2], sizes=[2], steps=[2])", "leave an axis of size 4"),
        ("pad(f, pads=[[-1, 0]])", "must not be negative"),
        ("pad(f, pads=[[4, 0]], mode='reflect')", "too long"),
        ("pad(i, pads=[[1, 0]], value=0.5)", "no int32"),
        ("concat(x, k, axis=0)", "6 must equal 3"),
        ("gather(x, f, axis=0)", "vector of int32 or int64"),
    ],
)
def test_each_constraint_is_enforced(statement, message):
    with pytest.raises(ConversionError, match=f"line 6: {statement.partition('(')[0]}: .*{message}"):
        parse(f"{INPUTS}y = {statement}\noutput('y', y)")


def test_an_unproved_equality_becomes_a_guard_that_the_runtime_checks():
    graph = core_ops_graph()
    assert [str(guard) for guard in graph.guards] == ["h == 2*((h + 1)//2)"]
    with pytest.raises(ConversionError, match=r"h=5.* break the model's condition"):
        interpret(graph, random_feeds(graph, **{**SIZES, "h": 5}))


def test_a_tuple_has_no_shape_or_dtype():
    b = Builder()
    node = b.apply(ops.TopK(2), b.input("x", np.float32, [3]))
    assert [str(x) for x in node.type.tensors] == ["f32[2]", "i64[2]"]
    assert pickle.loads(pickle.dumps(node.type)) == node.type != TensorType(np.dtype(bool), ())
    for name in ("shape", "dtype", "rank"):
        with pytest.raises(TypeError, match="has no dtype or shape"):
            getattr(node, name)


def test_the_verifier_finds_each_kind_of_damage():
    graph = core_ops_graph()
    verify(graph)
    last = graph.nodes[-1]
    stale = dataclasses.replace(last, type=TensorType(last.dtype, (7, 7)))
    unbound = Builder()
    for broken, message in [
        (Graph(graph.nodes, graph.outputs), "lacks the guard"),
        (Graph(graph.nodes[::-1], graph.outputs, graph.guards), "not defined before it"),
        (Graph((*graph.nodes, last), graph.outputs, graph.guards), "listed twice"),
        (Graph((*graph.nodes[:-1], stale), {"y": stale}, graph.guards), r"its type is f32\[7, 7\]"),
        (Graph(graph.nodes[:-1], graph.outputs, graph.guards), "output 'sizes' is not a node"),
        (unbound.finish({"y": unbound.dims(last.shape)}), "'the width' is in no input's shape"),
    ]:
        with pytest.raises(ConversionError, match=message):
            verify(broken)


def test_graphs_are_immutable():
    graph = core_ops_graph()
    with pytest.raises(dataclasses.FrozenInstanceError):
        graph.nodes[2].op.groups = 1
    with pytest.raises(ValueError, match="read-only"):
        graph.nodes[1].constant[...] = 0
    with pytest.raises(TypeError):
        graph.outputs["other"] = graph.nodes[0]


def test_the_sample_graph_holds_every_core_op():
    assert {type(node.op) for node in core_ops_graph().nodes} == set(ops.CORE_OPS)


def test_a_deep_graph_pickles():
    b = Builder()
    x = b.input("x", np.int32, [1])
    one = b.constant([1], np.int32)
    for _ in range(5000):
        x = b.add(x, one)
    assert interpret(pickle.loads(pickle.dumps(b.finish({"y": x}))), {"x": [2]})["y"] == [5002]
