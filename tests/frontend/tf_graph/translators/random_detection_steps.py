"""The steps of random graphs that select, scatter, sample, transform or loop. Importing this file enters them."""

import numpy as np
import tensorflow as tf

from tests.frontend.tf_graph.translators.random_steps import sizes, step


def ids(x, count):
    """An integer below `count` for each row of `x`, which the data decides."""
    first = tf.reshape(x, [sizes(x)[0], -1])[:, -1]
    return tf.cast(tf.minimum(tf.abs(first), 99) * 2, tf.int32) % count


@step(3, range(2, 6), keeps_exact=True, needs_exact=True)
def select_rows(draw, shape):
    def suppressed(x):
        elements = tf.clip_by_value(tf.reshape(x, [sizes(x)[0], -1]), -9, 9)
        boxes = tf.round(tf.tile(elements[:, -4:], [1, 4])[:, :4] * 2)
        return tf.gather(x, tf.image.non_max_suppression(boxes, elements[:, -1], 3, 0.3))

    return draw.one(
        lambda x: x[tf.not_equal(ids(x, 3), 1)],
        lambda x: tf.gather(x, tf.unique(ids(x, 2))[1]),
        lambda x: tf.concat(tf.dynamic_partition(x, ids(x, 2), 2), 0),
        lambda x: tf.repeat(x, ids(x, 2) + 1, 0),
        suppressed,
    )


@step(2, range(3, 6), keeps_exact=True, needs_exact=True)
def computed_bounds(draw, shape):
    pads = [[0, 0]] * (len(shape) - 2)
    function = draw.one(
        lambda x, k: x[:, k:],
        lambda x, k: x[:, : -k - 1],
        lambda x, k: x[:, k],
        lambda x, k: tf.pad(x, [[0, 0], [k, 1], *pads]),
        lambda x, k: tf.roll(x, k, 1),
    )
    return lambda x: function(x, ids(x, 3)[0])


@step(2, keeps_exact=True, needs_exact=True)
def rank_elements(draw, shape):
    return draw.one(
        lambda x: tf.math.top_k(x, 2)[0],
        lambda x: tf.cast(tf.math.top_k(x, 2)[1], tf.float32),
        lambda x: tf.sort(x, 0),
        lambda x: tf.cast(tf.raw_ops.Bucketize(input=x, boundaries=[-1, 0, 0.5]), tf.float32),
        lambda x: tf.cast(tf.bitwise.bitwise_xor(tf.cast(tf.clip_by_value(x, -99, 99), tf.int8), 5), tf.float32),
        lambda x: tf.cast(tf.nn.max_pool_with_argmax(x, 2, 2, "SAME")[1] % 7, tf.float32),
    )


@step(2, range(2, 6), needs_exact=True)
def scatter(draw, shape):
    return draw.one(
        lambda x: tf.math.unsorted_segment_sum(x, ids(x, 3) - 1, 2),
        lambda x: tf.math.segment_mean(x, tf.cumsum(ids(x, 2))),
        lambda x: tf.tensor_scatter_nd_update(x, ids(x, sizes(x)[0])[:, None], x * 2),
        lambda x: tf.tensor_scatter_nd_max(x, ids(x, sizes(x)[0])[:, None], -x),
    )


@step(2, [4])
def sample(draw, shape):
    boxes, size = draw.whole(3, 4, limit=5) / 8 + 0.5, draw.ints(1, 6, 2)
    transform = np.float32([1, 0, 0, 0, 1, 0, 0, 0] + draw.whole(1, 8) * ([0.1] * 6 + [0.01] * 2))
    mode, method = draw.one("CONSTANT", "REFLECT", "NEAREST"), draw.one("area", "lanczos3", "bicubic")
    return draw.one(
        lambda x: tf.image.crop_and_resize(x, boxes, [0, sizes(x)[0] - 1, 0], size),
        lambda x: tf.image.resize(x, size, method, antialias=True),
        lambda x: tf.raw_ops.ImageProjectiveTransformV3(
            images=x, transforms=transform, output_shape=size, fill_value=0, interpolation="BILINEAR", fill_mode=mode
        ),
    )


@step(2)
def transform(draw, shape):
    axis, is_reversed = draw.axes(shape)[0], draw.one(True, False)
    return draw.one(
        lambda x: tf.cumsum(x, axis, reverse=is_reversed) / 4,
        lambda x: tf.abs(tf.signal.rfft(x, [8])),
        lambda x: tf.atan(x) + tf.asin(tf.tanh(x) / 2),
        lambda x: tf.linalg.set_diag(x, -tf.linalg.diag_part(x)),
        lambda x: tf.image.adjust_hue(x, 0.3),
    )


@step(1, range(2, 5))
def loop(draw, shape):
    kernel, iterations = draw.kernel(shape[-1], shape[-1]), draw.ints(0, 3)

    def layer(x):
        return tf.tanh(tf.tensordot(x, kernel, 1))

    return draw.one(
        lambda x: tf.while_loop(lambda i, _: i < iterations, lambda i, y: (i + 1, layer(y) + x), (0, x))[1],
        lambda x: tf.scan(lambda state, row: layer(state) + row, x),
        lambda x: tf.map_fn(layer, x),
    )


@step(1, range(2, 6), needs_exact=True)
def branch(draw, shape):
    constant = draw.beside(shape)
    return lambda x: tf.cond(ids(x, 2)[0] > 0, lambda: tf.nn.relu(x) * constant, lambda: tf.reverse(x, [0]) + 1)
