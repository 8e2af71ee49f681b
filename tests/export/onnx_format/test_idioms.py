"""The file reads as a person would write it."""

import numpy as np
import pytest

from tests.export.onnx_format.harness import build, check, load, op_types, weights
from tests.support.graphs import assert_close, random_feeds
from tf2ir.export.onnx_format import to_onnx
from tf2ir.ir import Builder, ConversionError, Origin, Window, ops
from tf2ir.runtime.reference import interpret

IMAGE = ["batch", 4, 6, 6]
BATCHES = [{"batch": 1}, {"batch": 3}]


def affine(b, x, *shape):
    return b.add(weights(b, 1, *shape), b.mul(x, weights(b, *shape)))


def norm(b, x, *axes):
    return b.apply(ops.Normalize(axes, 1e-3), x)


def conv(b, x):
    return b.conv(x, weights(b, 4, 4, 3, 3), Window.of(2, pads=[(1, 1)] * 2), "NCHW", "OIHW")


def repeated(b, x, axis, copies, whole_axis=False):
    before, after = x.shape[: axis + 1 - whole_axis], x.shape[axis + 1 - whole_axis :]
    broadcast_axes = b.broadcast(b.reshape(x, (*before, 1, *after)), (*before, copies, *after))
    return b.reshape(broadcast_axes, (*x.shape[:axis], x.shape[axis] * copies, *x.shape[axis + 1 :]))


def stacked(b, x, axis):
    column = b.reshape(x, (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
    return b.reshape(b.concat([column] * 2, axis + 1), (*x.shape[:axis], 2 * x.shape[axis], *x.shape[axis + 1 :]))


def dense(b, x):
    return b.add(b.dot(b.reshape(x, (x.shape[0], 144)), weights(b, 144, 5)), weights(b, 5))


@pytest.mark.parametrize(
    ("make", "opset", "written"),
    [
        (lambda b, x: b.add(weights(b, 4, 1, 1), conv(b, x)), 13, "Conv"),
        (lambda b, x: b.add(conv(b, x), 2), 13, "Conv"),
        (lambda b, x: b.add(conv(b, x), weights(b, 6)), 13, "Conv Add"),
        (lambda b, x: [y := conv(b, x), b.add(y, weights(b, 4, 1, 1))], 13, "Conv Add"),
        (lambda b, x: b.concat([x, b.concat([conv(b, x), x], 1), x], 1), 13, "Conv Concat"),
        (
            lambda b, x: b.concat([b.concat([conv(b, x), x], 2), b.concat([x, x], 2)], 1),
            13,
            "Conv Concat Concat Concat",
        ),
        (dense, 13, "Flatten Gemm"),
        (lambda b, x: repeated(b, repeated(b, x, 2, 7), 3, 3), 13, "Resize"),
        (lambda b, x: repeated(b, repeated(b, x, 1, 2), 3, 2), 13, "Reshape Expand Reshape Resize"),
        (lambda b, x: stacked(b, stacked(b, x, 3), 2), 13, "Resize"),
        (lambda b, x: b.reduce("sum", b.cast(b.elementwise("less", x, 0), "int32"), [1]), 13, "Less Cast ReduceSum"),
        (lambda b, x: repeated(b, x, 2, 2), 13, "Reshape Expand Reshape"),
        (lambda b, x: repeated(b, x, 3, 2, whole_axis=True), 13, "Reshape Expand Reshape"),
        (lambda b, x: b.elementwise("clip", x, 0, 6), 13, "Clip"),
        (lambda b, x: b.elementwise("clip", x, 1, -1), 13, "Max Min"),
        (lambda b, x: b.elementwise("leaky_relu", x, 0.2), 13, "LeakyRelu"),
        (lambda b, x: b.elementwise("leaky_relu", x, weights(b, 4, 1, 1)), 13, "PRelu"),
        (lambda b, x: b.elementwise("hard_sigmoid", x), 13, "HardSigmoid"),
        (lambda b, x: b.elementwise("hard_swish", x), 13, "HardSigmoid Mul"),
        (lambda b, x: b.elementwise("hard_swish", x), 14, "HardSwish"),
        (lambda b, x: b.add(b.elementwise("gelu", x), x), 19, "Div Erf Add Mul Mul Add"),
        (lambda b, x: b.add(b.elementwise("gelu", x), x), 20, "Gelu Add"),
        (lambda b, x: b.add(b.elementwise("gelu_tanh", x), x), 20, "Gelu Add"),
        (lambda b, x: b.reduce("mean", x, [2, 3]), 13, "GlobalAveragePool"),
        (lambda b, x: affine(b, x, 4, 1, 1), 13, "BatchNormalization"),
        (lambda b, x: affine(b, x, 6), 13, "Mul Add"),
        (lambda b, x: affine(b, norm(b, x, 2, 3), 4, 1, 1), 13, "InstanceNormalization"),
        (lambda b, x: affine(b, norm(b, x, 3), 6), 17, "LayerNormalization"),
        (lambda b, x: affine(b, norm(b, x, 2, 3), 6, 1), 17, "LayerNormalization"),
        (lambda b, x: b.mul(norm(b, x, 3), weights(b, 6)), 17, "LayerNormalization"),
        (lambda b, x: b.add(norm(b, x, 3), weights(b, 6)), 17, "LayerNormalization"),
        (lambda b, x: affine(b, norm(b, x, 3), 4, 1, 1), 17, "LayerNormalization BatchNormalization"),
        (lambda b, x: norm(b, x, 3), 16, "ReduceMean Sub Pow ReduceMean Add Sqrt Div"),
        (lambda b, x: b.apply(ops.DepthToSpace(2, "NCHW"), x), 13, "DepthToSpace"),
        (lambda b, x: b.apply(ops.SpaceToDepth(2, "NCHW"), x), 13, "SpaceToDepth"),
    ],
)
def test_ops_as_written(make, opset, written):
    assert op_types(check(build(make, IMAGE), *BATCHES, opset=opset, target="onnxruntime")) == written.split()


@pytest.mark.parametrize("axes", [(1,), (3,), (2, 3)])
def test_a_norm_keeps_a_small_variance_beside_a_large_mean(axes):
    graph = build(lambda b, x: norm(b, x, *axes), [2, 24, 24, 24])
    feeds = {"x0": random_feeds(graph)["x0"] + 300}
    assert_close(load(to_onnx(graph))(feeds)["y0"], interpret(graph, feeds)["y0"], 1e-4, by_largest=True)


def test_a_channels_first_boundary_leaves_no_transpose():
    def make(b, x):
        y = b.elementwise("relu", b.add(b.conv(x, weights(b, 3, 3, 3, 8)), weights(b, 8)))
        return b.apply(ops.DepthToSpace(2, "NHWC"), y)

    graph = build(make, ["batch", 7, 9, 3])
    assert op_types(check(graph, *BATCHES)).count("Transpose") == 2
    model = to_onnx(graph, inputs_as_nchw=["x0"], outputs_as_nchw=["y0"])
    assert op_types(model) == ["Conv", "Relu", "DepthToSpace"]
    feeds = random_feeds(graph, batch=2)
    got = load(model)({"x0": np.moveaxis(feeds["x0"], 3, 1)})["y0"]
    assert_close(np.moveaxis(got, 1, 3), interpret(graph, feeds)["y0"])


def test_nodes_keep_their_tensorflow_names():
    b = Builder()
    x = b.input("x", np.float32, IMAGE)
    for name, layer in [
        ("block/Conv2D", lambda x: conv(b, x)),
        ("block/BiasAdd", lambda x: b.add(x, weights(b, 4, 1, 1))),
        ("block/swish", lambda x: b.elementwise("silu", x)),
        ("block/swish/Sigmoid", lambda x: b.elementwise("tanh", x)),
        ("x", lambda x: b.add(x, x)),
        ("größe", lambda x: b.elementwise("neg", x)),
    ]:
        b.origin = Origin((name,))
        x = layer(x)
    names = [node.name for node in check(b.finish({"y": x}), *BATCHES).graph.node]
    assert names == ["block/Conv2D", "block/swish/Sigmoid_1", "block/swish", "block/swish/Sigmoid", "x", "größe"]


def test_the_boundary_keeps_its_names_and_order():
    b = Builder()
    z, _, a = (b.input(name, np.float32, [2]) for name in ("z:0", "unused", "a:0"))
    total = b.add(z, a)
    outputs = {
        "twice": total,
        "a:0": a,
        "copy": z,
        "constant": b.constant([1, 2]),
        "Add": total,
        "last": b.mul(total, 2),
    }
    model = check(b.finish(outputs))
    assert [value.name for value in model.graph.input] == ["z:0", "unused", "a:0"]
    assert [value.name for value in model.graph.output] == list(outputs)


def test_an_output_cannot_take_the_name_of_another_tensor():
    b = Builder()
    with pytest.raises(ConversionError, match=r"both named 'x'.*rename_outputs"):
        to_onnx(b.finish({"x": b.add(b.input("x", np.float32, [2]), 1)}))


def test_a_deep_chain_needs_no_deep_stack():
    def make(b, x):
        for _ in range(2000):
            x = b.elementwise("sin", x)
        return x

    assert op_types(to_onnx(build(make, [2]))) == ["Sin"] * 2000
