"""Bounds and shapes that are values. In the two tries, the integer inputs take both signs."""

import tensorflow as tf

from tests.frontend.tf_graph.translators.op_table.rows import (
    IMAGE,
    ROWS,
    like,
    row,
)


def computed(name, function, *inputs):
    row(f"computed {name}", function, *inputs or (ROWS, "i32[12]"), may_be_empty=True)


def each_of(function):
    return lambda x, numbers: [function(x, k) for k in tf.unstack(numbers[:3], 3)]


computed("slice", each_of(lambda x, k: tf.slice(x, [0, abs(k) % 3, 1], [-1, tf.maximum(k % 4 - 2, -1), 2])))
computed("slice start", each_of(lambda x, k: tf.slice(x, [0, k % 3, k % 2], [-1, 2, -1])))
computed("index", each_of(lambda x, k: [x[:, k // 2], x[..., k % 6]]))
computed("run", each_of(lambda x, k: [x[:, k:], x[:, :k], x[:, -k : k + 2 : 2], x[:, k::-1], x[:, 5:k:-3]]))
computed("stride", each_of(lambda x, k: [x[:, ::k], x[:, 3:-1:k]]))
computed("pad", each_of(lambda x, k: tf.pad(x, [[0, 0], [k % 3, 1], [0, k % 2]], constant_values=2)))
row("computed mirror", each_of(lambda x, k: tf.pad(x, [[0, 0], [k % 3, 1], [0, 0]], "REFLECT")), ROWS, "i32[3]")
computed("tile", each_of(lambda x, k: tf.tile(x, [1, k % 3, 2])))
computed("fill", lambda x, k: tf.fill(abs(k[:2]), tf.reduce_sum(tf.round(x))))
computed(
    "range", each_of(lambda x, k: [tf.range(k, 4 * k, k // abs(k)), tf.range(0.5, tf.cast(abs(k), tf.float32), 0.5)])
)
computed("one_hot", lambda x, k: tf.one_hot(k, abs(k[0])))
computed("roll", lambda x, k: tf.roll(x, k[:2], [1, 2]))
computed("band", each_of(lambda x, k: tf.linalg.band_part(x, k % 3 - 1, k % 4 - 2)))
computed(
    "split", lambda x, k: tf.split(x, [k[0] % 3, -1, 2], 1) + tf.split(x, tf.where(k[:1] > 0, [-1, 2], [1, -1]), 2, 2)
)
computed("top_k", each_of(lambda x, k: list(tf.math.top_k(tf.round(x), k % 7))))
computed("eye", lambda x, k: [tf.eye(tf.shape(x)[0]), tf.eye(tf.shape(x)[1], k[0] % 4 + 1, [2])])
computed("repeat", lambda x, k: tf.repeat(x, k[:6] % 3, 2))
computed("sequence_mask", lambda x, k: tf.sequence_mask(abs(k)))
computed("broadcast", each_of(lambda x, k: x[:, : 1 + k % 2 * 99] * x + x[:, :, : 1 + k % 2 * 5]))
row(
    "computed reshape",
    each_of(lambda x, k: [tf.reshape(x, [k % 3 + 1, -1]), tf.reshape(x, tf.roll([-1, 2, 3], k, 0))]),
    ROWS,
    "i32[3]",
)
row("computed resize", lambda x, k: tf.image.resize(x, abs(k)), IMAGE, "i32[2]")
row("resize by a float", lambda x: tf.image.resize(x, tf.cast(tf.cast(tf.shape(x)[1:3], tf.float32) * 0.7, tf.int32)))
row(
    "conv on a masked batch",
    lambda x: [
        tf.nn.max_pool2d(tf.nn.conv2d(x[x[:, 0, 0, 0] > t], like(x, 3, 3, 4, 2), 1, "SAME"), 2, 2, "SAME")
        for t in (0, 99)
    ],
)
row("many masks", lambda x: tf.sort(tf.concat([x[x > t / 9] for t in range(24)], 0))[:50], "T[n,w]", may_be_empty=True)
