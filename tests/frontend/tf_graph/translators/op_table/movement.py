"""Ops that reshape, cut, join and pick."""

import tensorflow as tf

from tests.frontend.tf_graph.translators.op_table.rows import IMAGE, NUMBERS, ROWS, first, like, row
from tests.support.tensorflow_graphs import op

# Shapes
row("Shape", lambda x: [tf.shape(x), tf.shape(x, tf.int64), op("Size", x), op("Rank", x), op("ShapeN", [x, x[0]])])
row("BroadcastArgs", lambda x, y: op("BroadcastArgs", tf.shape(x), tf.shape(y)), "T[h,1]", "T[n,1,w]")
row("EnsureShape", lambda x: tf.ensure_shape(x, [None, None, 6]), ROWS)
row(
    "Reshape",
    lambda x: [tf.reshape(x, [-1]), tf.reshape(x, [tf.shape(x)[0], -1, 2]), tf.reshape(x[:, :0], [0, -1])],
    dtypes="f32 bool u8",
)
row("ExpandDims and Squeeze", lambda x: [tf.squeeze(x[:, None], [1]), tf.expand_dims(x, -1), tf.expand_dims(x, 0)])
row("Squeeze, every axis", tf.squeeze, "T[1,2,1,3]")
row("Transpose", lambda x: [tf.transpose(x), op("ConjugateTranspose", x, [0, 2, 3, 1])], dtypes="f32 i64 bool")
row("InvertPermutation", lambda x: tf.transpose(x, op("InvertPermutation", [2, 0, 3, 1])))
row("ListDiff", lambda x: [tf.reduce_sum(x, axes) for axes in op("ListDiff", [3, 1, 0], [1, 2])])
row("DepthToSpace", lambda x: tf.nn.depth_to_space(x, 2), "T[n,h,w,12]", dtypes="f32 f16 u8")
row("SpaceToDepth", lambda x: tf.nn.space_to_depth(tf.tile(x, [1, 3, 3, 1]), 3), dtypes="f32 i32")
row(
    "DepthToSpace and SpaceToDepth, channels first",
    lambda x: [
        y := tf.nn.depth_to_space(first(x), 2, data_format="NCHW"),
        op("SpaceToDepth", y[:, ::-1], block_size=2, data_format="NCHW"),
    ],
    "T[n,h,w,12]",
    reference=lambda x: [first(y := tf.nn.depth_to_space(x, 2)), first(tf.nn.space_to_depth(y[..., ::-1], 2))],
)
row("BroadcastTo", lambda x, y: tf.broadcast_to(y, tf.shape(x)), IMAGE, "T[w,1]", dtypes="f32 bool")
row("Fill", lambda x, y: [tf.fill(tf.shape(x), y), tf.fill([100, 100], y) + 1], ROWS, "T[]", dtypes="f32 i32")
row("Tile", lambda x: [tf.tile(x, [1, 2, 3]), tf.tile(x[:1], [tf.shape(x)[1], 1, 2]), tf.tile(x, [1, 1, 0])], ROWS)
row(
    "Range",
    lambda x: [
        tf.range(h := tf.shape(x)[1]),
        tf.range(h, 1, -3),
        tf.range(1, 0.05, -0.1),
        tf.range(tf.cast(h, tf.float32), delta=0.5),
    ],
)
row("LinSpace", lambda x, y: [op("LinSpace", y, 3.0, count) for count in (1, 5, tf.shape(x)[1])], IMAGE, "T[]")

# Cutting and joining
row("Slice", lambda x: tf.slice(x, [1, 2, 0, 1], [-1, 3, tf.shape(x)[2] - 1, 2]), dtypes="f32 i32 bool")
row(
    "StridedSlice",
    lambda x: [x[1, ..., None, ::-2], x[:, 1:-1, :6:2], x[-1:, -9:, 3::-1, -2], x[..., 9:]],
    dtypes="f32 u8",
)
row("Split", lambda x: tf.split(x, 2, -1) + tf.split(tf.concat([x, x, -x], 1), 3, 1), dtypes="f32 i32")
row("SplitV", lambda x: tf.split(x, [2, -1, 0, 1], 1))
row("Unpack and Pack", lambda x: [tf.stack(tf.unstack(x, axis=-1)[::-1], 1), tf.stack([x]), tf.unstack(x[0, 0, 0])])
row("Concat", lambda x: [op("Concat", 1, [x, x[:, :2]]), tf.concat([x, x[..., :0], x], -1)], dtypes="f32 bool")
row("Reverse", lambda x: [tf.reverse(x, [-1, 1]), op("Reverse", x, [True, False, True, False])])
row("Roll", lambda x: tf.roll(x, [2, -3, 9, 1], [1, 2, -1, 1]))
row("Pad", lambda x: tf.pad(x, [[0, 1], [2, 0], [0, -tf.shape(x)[2] % 4], [1, 1]]), dtypes="f32 f16 i32 u8 bool")
row(
    "PadV2",
    lambda x, y: [op("PadV2", x, [[0, 0], [1, 2], [3, 0]], v) for v in (y, like(x))],
    ROWS,
    "T[]",
    dtypes=NUMBERS,
)
row(
    "MirrorPad",
    lambda x: [tf.pad(x, [[0, 1], [4, 2], [1, 3], [0, 0]], m) for m in ("REFLECT", "SYMMETRIC")],
    dtypes="f32 i32",
)
row(
    "SpaceToBatchND and BatchToSpaceND",
    lambda x: [
        y := tf.space_to_batch(
            x, [2, 3], tf.required_space_to_batch_paddings(tf.shape(x)[1:3], [2, 3], [[1, 0], [2, 1]])[0]
        ),
        tf.batch_to_space(y, [3, 2], [[1, 2], [0, 1]]),
    ],
    dtypes="f32 i32",
)
row(
    "SpaceToBatch and BatchToSpace",
    lambda x: [
        y := op("SpaceToBatch", x, [[1, 0], [2, 0]], block_size=2),
        op("BatchToSpace", y, [[0, 1], [1, 1]], block_size=2),
    ],
    "T[n,5,4,3]",
)

# Picking
row("Gather", lambda x, i: op("Gather", x, tf.abs(i) % 2), IMAGE, "i32[2,h]", dtypes="f32 i64")
row("GatherV2", lambda x, i: [tf.gather(x, tf.abs(i) % 4, axis=-1), tf.gather(x, 3, axis=1)], IMAGE, "i64[h]")
row(
    "GatherV2, with batch axes",
    lambda x, i: [
        op("GatherV2", x, tf.abs(i) % 4, axis, batch_dims=count) for axis, count in ((1, 1), (3, 1), (2, 2), (3, -1))
    ],
    *(IMAGE, "i32[n,h,3]"),
)
row("GatherNd", lambda x, i: [tf.gather_nd(x, tf.abs(i[..., :k]) % 2) for k in (1, 2, 4)], IMAGE, "i32[h,3,4]")
row("OneHot", lambda i: [tf.one_hot(i, 7), tf.one_hot(i, 5, 3, -1, axis=1)], "T[n,h]", dtypes="i32 i64 u8")
