"""Sizes that broadcast or fill a reshape stay small, and take every input that TensorFlow takes."""

import itertools

import numpy as np
import onnx
import pytest
import tensorflow as tf
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

import tf2ir
from tests.support.graphs import count
from tests.support.tensorflow_graphs import Traced, assert_all_give, assert_matches_tensorflow, runners, weights
from tf2ir import ConversionError


def attention(x, memory, mask, batch):
    """As Hugging Face writes it: each reshape takes the batch of the tokens, and infers the length."""

    def heads(y, seed):
        return tf.transpose(tf.reshape(y @ (weights(4, 4) * seed), (batch, -1, 2, 2)), (0, 2, 1, 3))

    scores = tf.matmul(heads(x, 0.2), heads(memory, 0.3), transpose_b=True) + mask[:, None, None, :]
    mixed = tf.nn.softmax(scores) @ heads(memory, 0.4)
    return x + tf.reshape(tf.transpose(mixed, (0, 2, 1, 3)), (batch, -1, 4))


def encoder(layers):
    def encode(x, mask):
        x += tf.gather(weights(9, 4), tf.range(tf.shape(x)[1]))
        for _ in range(layers):
            x = attention(x, x, mask, tf.shape(x)[0])
        return x

    return encode


def decoder(x, memory, mask):
    for _ in range(2):
        x = attention(x, memory, mask, tf.shape(x)[0])
    return x


def assert_takes_what_tensorflow_takes(traced, names, values=(1, 2, 3)):
    ways, taken = runners(traced.convert(optimize=False)), 0
    for sizes in itertools.product(values, repeat=len(names)):
        feeds = traced.feeds(dict(zip(names, sizes, strict=True)))
        try:
            wanted = traced.tensorflow(feeds)
        except tf.errors.InvalidArgumentError:
            for way, run in ways.items():
                with pytest.raises(Exception if way == "onnx" else ConversionError):
                    run(feeds)
        else:
            assert_all_give(ways, feeds, wanted, 1e-4)
            taken += 1
    assert taken > len(values) ** 2


@pytest.mark.parametrize("layers", [1, 2])
def test_an_encoder_takes_what_tensorflow_takes(layers):
    """With one layer, a mask's batch can still grow the result."""
    assert_takes_what_tensorflow_takes(Traced(encoder(layers), "f32[n,t,4]", "f32[m,s]"), "ntms")


def test_a_decoder_takes_what_tensorflow_takes():
    traced = Traced(decoder, "f32[n,t,4]", "f32[k,s,4]", "f32[m,u]")
    assert_takes_what_tensorflow_takes(traced, "ntksmu", values=(1, 2))
    assert str(traced.convert().outputs["y0:0"].type) == "f32[n, t, 4]"


def test_a_deep_encoder_has_the_sizes_of_its_tokens():
    traced = Traced(encoder(12), "f32[n,t,4]", "f32[m,s]")
    graph = traced.convert()
    assert {size for node in graph.nodes[-20:] for size in map(str, node.shape)} <= {"n", "t", "1", "2", "4"}
    assert (len(graph.binders), len(graph.guards), count(graph, "dynamic_broadcast")) == (0, 2, 1)
    with pytest.raises(ConversionError, match=r"condition m in \(1, n\)") as raised:
        tf2ir.run(graph, traced.feeds({"n": 2, "t": 5, "m": 3, "s": 5}))
    assert len(str(raised.value)) < 200
    assert tf2ir.run(graph, traced.feeds({"n": 0, "t": 5, "m": 0, "s": 5}))["y0:0"].shape == (0, 5, 4)


def test_a_size_that_may_be_zero_is_not_resolved_away():
    def function(x, y):
        z = x + y[: tf.shape(y)[0] // 2]
        return tf.concat([z, z], 0) + z  # This takes only 0 or 1 elements.

    assert_matches_tensorflow(Traced(function, "f32[n]", "f32[m]"), [{"n": 1, "m": 1}, {"n": 1, "m": 2}])


def test_inputs_that_broadcast_each_other_give_one_name():
    @tf.function(input_signature=[tf.TensorSpec([None, None], name=name) for name in ("a_mask", "ids", "types")])
    def function(mask, ids, types):
        return (ids + types) * 2 + ids, mask

    graph = tf2ir.convert(function.get_concrete_function())
    assert [str(x.type) for x in graph.outputs.values()] == [
        "f32[common_batch, common_length]",
        "f32[a_mask_batch, a_mask_length]",
    ]


@pytest.mark.parametrize("with_types", [False, True])
def test_the_quantization_tools_infer_every_shape(with_types, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where a failed inference leaves a file
    traced = Traced(
        lambda x, mask, types: encoder(2)(x + types if with_types else x, mask), "f32[n,t,4]", "f32[m,s]", "f32[k,u,4]"
    )
    inferred = SymbolicShapeInference.infer_shapes(tf2ir.to_onnx(traced.convert()))
    shapes = {
        x.name: [d.dim_param or d.dim_value for d in x.type.tensor_type.shape.dim] for x in inferred.graph.value_info
    }
    assert [shapes[x.output[0]][1:] for x in inferred.graph.node if x.op_type == "Softmax"] == [[2, "t", "t"]] * 2


def upsampled(x):
    small = tf.nn.max_pool2d(x, 2, 2, "SAME")
    return tf.image.resize(small, tf.shape(small)[1:3] * 2)


SKIP_CONNECTIONS = {
    "one side may be 1": lambda x: tf.nn.conv2d(x, weights(3, 3, 2, 2), 1, "SAME") + upsampled(x),
    "either may be 1": lambda x: tf.nn.conv2d(x, weights(3, 3, 2, 2), 2, "SAME") + tf.nn.max_pool2d(x, 2, 2, "VALID"),
}


@pytest.mark.parametrize("name", SKIP_CONNECTIONS)
def test_a_skip_connection_copies_nothing(name):
    traced = Traced(SKIP_CONNECTIONS[name], "f32[n,h,w,2]")
    sizes = {"n": 2, "h": 4, "w": 6}
    assert_matches_tensorflow(traced, [sizes, sizes | {"h": 1 if name.startswith("one") else 3}])
    graph = traced.convert()
    assert "Expand" not in {node.op_type for node in tf2ir.to_onnx(graph).graph.node}
    kernels = " ".join(line.kernel for line in tf2ir.compile(graph).profile(traced.feeds(sizes)))
    assert "add" in kernels and not any(word in kernels for word in ("gather", "broadcast", "bind_size"))
    onnx.checker.check_model(tf2ir.to_onnx(graph), full_check=True)


def test_windows_that_are_joined_again_have_the_batch_of_the_image():
    def function(x):
        h, w = tf.shape(x)[1], tf.shape(x)[2]
        windows = tf.reshape(tf.transpose(tf.reshape(x, [-1, h // 3, 3, w // 3, 3, 2]), (0, 1, 3, 2, 4, 5)), [-1, 9, 2])
        rows = tf.reshape(windows @ weights(2, 2), [-1, h // 3, w // 3, 3, 3, 2])
        return x + tf.reshape(tf.transpose(rows, (0, 1, 3, 2, 4, 5)), [-1, h, w, 2])

    traced, sizes = Traced(function, "f32[n,h,w,2]"), {"n": 2, "h": 6, "w": 9}
    assert_matches_tensorflow(traced, [sizes, {"n": 3, "h": 4, "w": 3}])
    graph = traced.convert()
    assert (str(graph.outputs["y0:0"].type), len(graph.binders)) == ("f32[n, h, w, 2]", 1)
    assert "bind_size" not in [line.kernel for line in tf2ir.compile(graph).profile(traced.feeds(sizes))]


def test_a_broadcast_in_a_loop_is_no_changing_size():
    traced = Traced(lambda x, y: tf.map_fn(lambda row: row + y, x), "f32[n,a]", "f32[b]")
    sizes = [{"n": 2, "a": 3, "b": 1}, {"n": 3, "a": 1, "b": 4}]
    assert_matches_tensorflow(traced, sizes)
    empty = traced.feeds({"n": 0, "a": 1, "b": 4})
    assert np.shape(tf2ir.run(traced.convert(), empty)["y0:0"]) == (0, 4)


def test_a_proof_whose_formula_grows_too_long_is_given_up():
    def function(x, y):
        rows = tf.shape(x + y)
        z = tf.reshape(x + y, (rows[0] * rows[1], rows[2] * rows[3]))
        z = tf.concat([z, z], 1)
        z = z[:, tf.shape(z)[1] - tf.shape(z)[0] :]
        return z + tf.transpose(z)

    assert_matches_tensorflow(Traced(function, "f32[a,b,c,d]", "f32[e,f,g,h]"), [dict.fromkeys("abcdefgh", 2)])
