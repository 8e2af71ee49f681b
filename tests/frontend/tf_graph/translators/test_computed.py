"""What the rows of the op table cannot show of sizes and indices that the data decides."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.support.graphs import count
from tests.support.tensorflow_graphs import Traced, assert_all_give, op, runners, weights
from tf2ir import ConversionError
from tf2ir.frontend.building.builder import FoldingBuilder

OUT_OF_RANGE = {
    "an index": (lambda x, k: x[k], 4, -5),
    "a slice": (lambda x, k: tf.slice(x, [k, 0], [2, -1]), 3, -1),
    "a slice's size": (lambda x, k: tf.slice(x, [1, 0], [k, -1]), 4, -2),
    "k": (lambda x, k: tf.math.top_k(x, k)[0], 4, -1),
    "a reshape": (lambda x, k: tf.reshape(x, [k, -1]), 5, -2),
    "a scatter": (lambda x, k: tf.tensor_scatter_nd_add(x, [[0, k]], [1.0]), 3, -1),
    "a segment": (lambda x, k: tf.math.unsorted_segment_sum(x, [0, 1, 0, k], 2), 2),
    "a bin": (lambda x, k: op("DenseBincount", [[0], [k]], 3, x[:2, :1]), -1),
    "a partition": (lambda x, k: tf.dynamic_partition(x, [0, 1, 0, k], 2), 2, -1),
    "a crop's image": (lambda x, k: tf.image.crop_and_resize(x[None, ..., None], [[0, 0, 1, 1]], [k], [2, 2]), 1, -1),
}


@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_what_is_out_of_range_is_an_error(name):
    function, *numbers = OUT_OF_RANGE[name]
    traced = Traced(function, "f32[4,3]", "i32[]")
    graph = traced.convert()
    for number in numbers:
        feeds = {"x0:0": weights(4, 3), "x1:0": np.int32(number)}
        with pytest.raises(tf.errors.OpError):
            traced.tensorflow(feeds)
        for reference in True, False:
            with pytest.raises(ConversionError):
                tf2ir.run(graph, feeds, reference=reference)


def test_an_enormous_size_is_refused_before_it_is_allocated():
    graph = Traced(lambda x, k: tf.tile(x, [k, k]) + 1, "f32[4,3]", "i32[]").convert()
    with pytest.raises(ConversionError, match=r"memory|limit"):
        tf2ir.run(graph, {"x0:0": weights(4, 3), "x1:0": np.int32(2**24)})


def test_only_the_computed_elements_of_a_shape_are_bound():
    def function(x, k):
        shape = tf.concat([[k], tf.shape(x)[1:]], 0)
        return x[k], tf.fill(shape[1:], 1.0), tf.fill(shape, 2.0), tf.fill(shape, 3.0)

    graph = Traced(function, "f32[n,3]", "i32[]").convert(optimize=False)
    assert count(graph, "bind_size") == 1
    assert [y.shape[-1] for y in graph.outputs.values()] == [3] * 4


def test_padding_what_was_found_gives_a_known_size():
    def function(x):
        found = x[x > 0][:5]
        return tf.pad(found, [[0, 5 - tf.shape(found)[0]]])

    assert Traced(function, "f32[n]").convert().outputs["y0:0"].shape == (5,)


def test_top_k_is_one_op():
    graph = Traced(lambda x: list(tf.math.top_k(x, 100)), "f32[n,1000]").convert()
    assert [node.op_type for node in tf2ir.to_onnx(graph).graph.node].count("TopK") == 1
    assert len(graph.nodes) < 8


def test_a_size_must_not_depend_on_random_numbers():
    with pytest.raises(ConversionError, match="random"):
        Traced(lambda x: x * tf.cast(tf.size(tf.where(tf.random.normal([9]) > 0)), x.dtype), "f32[3]").convert()


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda z: z, "is complex"), (lambda z: tf.abs(tf.math.tanh(z)), "not supported on complex")],
)
def test_what_pairs_of_floats_cannot_do_is_refused(function, message):
    with pytest.raises(ConversionError, match=message):
        Traced(lambda x: function(tf.signal.rfft(x)), "f32[8]").convert()


@pytest.mark.translates("ResourceGather", "ResourceGatherNd")
def test_gathers_from_a_variable():
    table, indices = tf.Variable(weights(3, 4, 2)), np.int32([[2, 1], [0, 2], [2, 1]])

    def function(i):
        return [table.gather_nd(i), table.sparse_read(i), tf.gather(table, i, batch_dims=1, axis=1)]

    concrete = tf.function(function).get_concrete_function(tf.TensorSpec([3, 2], tf.int32, "i"))
    assert {"ResourceGather", "ResourceGatherNd"} <= {node.type for node in concrete.graph.get_operations()}
    assert_all_give(runners(tf2ir.convert(concrete)), {"i:0": indices}, function(indices))


@pytest.mark.translates("Prelu", "FusedDepthwiseConv2dNative")
def test_the_ops_of_tensorflow_js():
    def function(x):
        y = tf.nn.depthwise_conv2d(x, weights(2, 2, 3, 1), [1] * 4, "SAME", name="conv")
        return tf.multiply(y, weights(3), "slopes"), tf.where(y < 0, y * weights(3), y)

    traced = Traced(function, "f32[n,h,w,3]")
    for node in traced.graph_def.node:
        node.op = {"conv": "FusedDepthwiseConv2dNative", "slopes": "Prelu"}.get(node.name, node.op)
    feeds = traced.feeds()
    assert_all_give(runners(traced.convert()), feeds, traced.tensorflow(feeds)[1:] * 2)


def test_a_squeeze_of_every_axis_holds_what_was_found_to_be_no_single_element():
    traced = Traced(lambda x: tf.squeeze(tf.where(x > 0)), "f32[n]")
    graph = traced.convert()
    for values in [1, -1, 2], [-1]:
        assert_all_give(runners(graph), feeds := {"x0:0": np.float32(values)}, traced.tensorflow(feeds))
    with pytest.raises(ConversionError, match="must not be 1"):
        tf2ir.run(graph, {"x0:0": np.float32([1, -1])})


def test_nothing_divided_by_zero_is_no_error():
    graph = Traced(lambda x: x % tf.shape(x)[0], "i32[n]").convert()
    assert tf2ir.run(graph, {"x0:0": np.int32([])})["y0:0"].shape == (0,)


def test_keras_weights_of_four_bits():
    model = keras.Sequential([keras.Input((7,), dtype="int32"), keras.layers.Embedding(9, 7), keras.layers.Dense(5)])
    model.quantize("int4")
    graph, x = tf2ir.convert(model), np.arange(21, dtype=np.int32).reshape(3, 7) % 9
    assert_all_give(runners(graph), dict.fromkeys(graph.inputs, x), [model(x)])


def test_a_long_formula_of_found_sizes_can_be_reshaped():
    b = FoldingBuilder()
    x = b.input("x", np.int64, [30])
    total = sum(b.sizes(x, "the counts").flat)
    graph = b.finish({"y": b.reshape(b.dims(total), [1, 1])})
    assert tf2ir.run(graph, {"x": np.arange(30)})["y"].tolist() == [[435]]


def test_the_finds_of_600_classes_can_be_joined():
    b = FoldingBuilder()
    x = b.input("x", np.int64, [5])
    graph = b.finish({"y": b.concat([b.non_zero(b.elementwise("less", x, k)) for k in range(600)], 0)})
    scores = np.int64([590, 3, 700, 299, 3])
    wanted = np.concatenate([np.argwhere(scores < k) for k in range(600)])
    assert_all_give(runners(graph), {"x": scores}, [wanted])


def _entry(k):
    return tf.cast(tf.stack([[0, 0], [k, 1]]), tf.int64), [1.0, 2.0], np.int64([3, 2])


BAD_ENTRIES = {
    "a row to fill": lambda k: op("SparseFillEmptyRows", *_entry(k), 0.0)[1],
    "a product": lambda k: op("SparseTensorDenseMatMul", *_entry(k), np.ones((2, 2), np.float32)),
    "a sum": lambda k: op("SparseTensorDenseAdd", *_entry(k), np.ones((3, 2), np.float32)),
    "a broadcast": lambda k: op("SparseDenseCwiseMul", *_entry(k), np.ones(2, np.float32)),
    "a reduction": lambda k: op("SparseReduceSum", *_entry(k), [1]),
    "a split": lambda k: tf.sparse.split(tf.SparseTensor(*_entry(k)), 2, 0)[0].values,
    "a set": lambda k: op("SetSize", _entry(k)[0], [1, 2], _entry(k)[2]),
    "a ragged row": lambda k: tf.gather(tf.ragged.constant([[1], [], [2, 3]]), [k]).values,
    "a row's id": lambda k: tf.RaggedTensor.from_value_rowids([1], _entry(k)[0][1:, 0], 3, validate=False).to_tensor(),
    "a row split": lambda k: tf.RaggedTensor.from_row_splits([1, 2], [0, k, 2], validate=False).to_tensor(),
}


@pytest.mark.parametrize("name", BAD_ENTRIES)
def test_a_sparse_index_out_of_range_is_an_error(name):
    traced = Traced(BAD_ENTRIES[name], "i32[]")
    ways, sound = runners(traced.convert(optimize=False)), {"x0:0": np.array(2, np.int32)}
    assert_all_give(ways, sound, traced.tensorflow(sound))
    for run, index in itertools.product(ways.values(), (3, -1)):
        with pytest.raises(Exception, match=r"outside an axis|out of data bounds|invalid indice"):
            run({"x0:0": np.array(index, np.int32)})


@pytest.mark.translates("VariableShape")
def test_several_lists_of_results_in_a_function():
    table = tf.Variable(np.ones((4, 3), np.float32))

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def function(x):
        rows = tf.RaggedTensor.from_row_splits(tf.RaggedTensor.from_tensor(x, padding=0.0), [0, 1, 3], validate=False)
        picked, pieces = tf.gather(rows, [[1, 0]]), tf.sparse.split(tf.sparse.from_dense(x), 2, 1)
        shape = tf.raw_ops.VariableShape(input=table.handle)
        return [picked.to_tensor(), *map(tf.sparse.to_dense, pieces), shape, table + 1]

    outer = tf.function(lambda x: function(x), input_signature=function.input_signature)
    x = np.float32([[1, 2, 0], [0, 0, 0], [3, 4, 5]])
    assert_all_give(runners(tf2ir.convert(outer, optimize=False)), {"x:0": x}, function(x))
