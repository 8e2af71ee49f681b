"""SpaceToBatchND, conv, BatchToSpaceND becomes one dilated conv where it is one, and keeps its meaning elsewhere."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import count
from tests.support.tensorflow_graphs import Traced, assert_all_give, assert_matches_tensorflow, runners, weights
from tf2ir import ConversionError

KERNEL = weights(3, 2, 4, 4)
IMAGE = "f32[n,h,w,4]"


def between(steps, blocks=(2, 3), base=((2, 1), (3, 2)), crop=0, blocks_back=None):
    def function(x):
        pads, crops = tf.required_space_to_batch_paddings(tf.shape(x)[1 : 1 + len(blocks)], blocks, base)
        return tf.batch_to_space(steps(tf.space_to_batch(x, blocks, pads)), blocks_back or blocks, crops + crop)

    return function


def conv(x, padding="VALID", strides=1, **options):
    return tf.nn.conv2d(x, KERNEL, strides, padding, **options)


DILATED = {
    "same": (lambda x: tf.nn.atrous_conv2d(x, KERNEL, 3, "SAME"), IMAGE),
    "valid": (lambda x: tf.nn.atrous_conv2d(x, KERNEL, 2, "VALID"), IMAGE),
    "unequal": (lambda x: tf.nn.convolution(x, KERNEL, padding="SAME", dilations=[1, 4]), IMAGE),
    "one axis": (lambda x: tf.nn.convolution(x, KERNEL[:, 0], padding="SAME", dilations=[4]), "f32[n,h,4]"),
    "one axis, one element a block": (lambda x: tf.nn.convolution(x, KERNEL[:, 0], dilations=[4]), "f32[n,11,4]"),
    "three axes": (lambda x: tf.nn.convolution(x, KERNEL[None], padding="SAME", dilations=2), "f32[n,3,h,w,4]"),
    "depthwise": (lambda x: tf.nn.depthwise_conv2d(x, KERNEL, [1] * 4, "SAME", dilations=[2, 3]), IMAGE),
    "transposed": (lambda x: tf.nn.atrous_conv2d_transpose(x, KERNEL, [2, 7, 10, 4], 2, "SAME"), "f32[2,7,10,4]"),
    "transposed, any size": (
        between(lambda x: tf.nn.conv2d_transpose(x, KERNEL, tf.add(tf.shape(x), [0, 2, 1, 0]), 1, "VALID")),
        IMAGE,
    ),
    "cropped": (between(conv, crop=1), IMAGE),
    "padded and dilated inside": (between(lambda x: conv(x, "SAME", dilations=[2, 1])), IMAGE),
    "with bias and activation": (between(lambda x: tf.nn.relu(weights(4) - conv(x))), IMAGE),
    "two convs": (between(lambda x: conv(tf.tanh(conv(x, "SAME") + 1), "SAME")), IMAGE),
    "transposes inside": (
        between(lambda x: tf.transpose(conv(tf.transpose(x, [0, 2, 1, 3]), "SAME"), [0, 2, 1, 3])),
        IMAGE,
    ),
}


@pytest.mark.parametrize("name", DILATED)
def test_it_folds(name):
    graph = assert_matches_tensorflow(Traced(*DILATED[name]))
    assert count(graph, "transpose") == 2 * (name == "transposes inside")
    assert count(graph, "pad") == count(graph, "slice") == 0
    assert not graph.guards
    for node in graph.nodes:
        if node.kind == "conv":
            assert max(node.op.window.dilations) > 1
            assert bool(node.op.symbolic_dims()) == (name == "two convs")  # the second reads what fills the blocks


@pytest.mark.parametrize("rank", [1, 2])
def test_it_folds_with_channels_first(rank):
    kernel, letters = (KERNEL, "HW") if rank == 2 else (KERNEL[:, 0], "W")
    sizes = ",".join(letters.lower())

    def function(x, layout):
        return tf.nn.convolution(x, kernel, padding="SAME", data_format=layout, dilations=[3] * rank)

    def reference(x):
        result = function(tf.transpose(x, [0, *range(2, rank + 2), 1]), f"N{letters}C")
        return tf.transpose(result, [0, rank + 1, *range(1, rank + 1)])

    traced = Traced(lambda x: function(x, f"NC{letters}"), f"f32[n,4,{sizes}]")
    graph, feeds = traced.convert(optimize=False), traced.feeds()
    assert "SpaceToBatchND" in {node.op for node in traced.graph_def.node}
    assert count(graph, "transpose") == len(graph.guards) == 0
    assert_all_give(runners(graph), feeds, Traced(reference, f"f32[n,4,{sizes}]").tensorflow(feeds))


NOT_DILATED = {
    "strided": between(lambda x: conv(x, "SAME", strides=2)),
    "other blocks on the way back": between(lambda x: conv(x, "SAME"), blocks_back=(3, 2)),
    "the padding is no longer zero": between(lambda x: conv(x + 1)),
    "axes swapped": between(lambda x: conv(tf.transpose(x, [0, 2, 1, 3]), "SAME")),
    "pooled": between(lambda x: tf.nn.max_pool2d(conv(x, "SAME"), 2, 1, "SAME")),
    "mixed across the image": between(lambda x: (y := conv(x)) - tf.reduce_mean(y, [1, 2], keepdims=True)),
    "a residual": between(lambda x: conv(x, "SAME") + x),
}


@pytest.mark.parametrize("name", NOT_DILATED)
def test_it_keeps_its_meaning(name):
    assert_matches_tensorflow(Traced(NOT_DILATED[name], IMAGE))


def test_a_constant_for_each_block_prevents_folding():
    assert_matches_tensorflow(Traced(between(lambda x: conv(x) * weights(6, 1, 1, 1)), "f32[1,h,w,4]"))


def test_the_conv_is_named_first_in_the_origin():
    graph = Traced(*DILATED["same"]).convert(optimize=False)
    (result,) = graph.outputs.values()
    assert [name.split("/")[-1] for name in result.origin.nodes] == ["convolution", "SpaceToBatchND", "BatchToSpaceND"]
    assert result.origin.tensor.endswith("BatchToSpaceND:0")


@pytest.mark.parametrize("is_needed", [False, True])
def test_sizes_must_fill_the_blocks_only_while_the_batched_value_is_needed(is_needed):
    def function(x):
        batched = tf.space_to_batch(x, [2, 2], np.zeros((2, 2), np.int32))
        return [tf.batch_to_space(conv(batched), [2, 2], np.zeros((2, 2), np.int32)), *[batched] * is_needed]

    traced = Traced(function, IMAGE)
    graph = assert_matches_tensorflow(traced, [{"n": 1, "h": 8, "w": 6}])
    assert bool(graph.guards) == is_needed
    if is_needed:
        with pytest.raises(ConversionError, match="multiple of 2"):
            runners(graph, onnx=False)["fast"](traced.feeds({"n": 1, "h": 7, "w": 6}))
