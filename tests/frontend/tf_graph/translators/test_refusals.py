"""An impossible node gets one ConversionError that names it and says what is wrong."""

import re

import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.frontend.tf_graph.translators.op_table import TABLE
from tests.frontend.tf_graph.translators.traced_rows import trace
from tests.support.tensorflow_graphs import SIZES
from tf2ir.frontend.tf_graph.translators import built_in_translators
from tf2ir.runtime.reference import interpret


def attribute(value):
    if isinstance(value, list):
        return tf.compat.v1.AttrValue(list={"i": value})
    field = {bool: "b", int: "i", float: "f", bytes: "s"}[type(value)]
    return tf.compat.v1.AttrValue(**{field: value})


def convert_node(op, *inputs, **attributes):
    """Convert one node. An input is the shape of a float placeholder, as a tuple, or else a constant."""
    graph_def = tf.compat.v1.GraphDef(versions={"producer": 1000})
    for index, value in enumerate(inputs):
        node = graph_def.node.add(name=f"in{index}", op="Placeholder" if isinstance(value, tuple) else "Const")
        if isinstance(value, tuple):
            node.attr["dtype"].type = tf.float32.as_datatype_enum
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(value).as_proto())
        else:
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
    settings = {name: attribute(value) for name, value in attributes.items() if value is not None}
    graph_def.node.add(name="culprit", op=op, input=[node.name for node in graph_def.node], attr=settings)
    return tf2ir.convert(graph_def, outputs=["culprit"])


X, K = (1, 8, 8, 4), (3, 3, 4, 2)
WINDOW = {"strides": [1, 1, 1, 1], "padding": b"SAME"}
EXPLICIT = WINDOW | {"padding": b"EXPLICIT"}
POOL = WINDOW | {"ksize": [1, 2, 2, 1]}

IMPOSSIBLE = [
    ("Conv2D", [X, K], WINDOW | {"strides": None}, "'strides' is missing"),
    ("Conv2D", [X, K], WINDOW | {"strides": 2}, "'strides' must hold"),
    ("Conv2D", [X, K], WINDOW | {"strides": [1, 1]}, "must have 4 entries"),
    ("Conv2D", [X, K], WINDOW | {"strides": [1, 0, 1, 1]}, "must be positive"),
    (
        "Conv2D",
        [X, K],
        WINDOW | {"dilations": [1, 1, 1, 2]},
        "dilations [1, 1, 1, 2] must be 1 on the batch and channel",
    ),
    ("Conv2D", [X, K], WINDOW | {"padding": b"FULL"}, "one of SAME, VALID, EXPLICIT"),
    ("Conv2D", [X, K], WINDOW | {"data_format": b"NCHW_VECT_C"}, "one of NHWC, NCHW"),
    ("Conv2D", [X, K], WINDOW | {"explicit_paddings": [0] * 8}, "needs the padding EXPLICIT"),
    ("Conv2D", [X, K], EXPLICIT | {"explicit_paddings": [0, 0, -1, 0, 0, 0, 0, 0]}, "not negative"),
    ("Conv2D", [X, K], EXPLICIT | {"explicit_paddings": [1, 0, 0, 0, 0, 0, 0, 0]}, "on the batch and channel"),
    ("Conv2D", [X, K], WINDOW | {"flip_kernel": True}, "does not read the attribute 'flip_kernel'"),
    ("Conv2D", [X], WINDOW, "takes 2 inputs, not 1"),
    ("Conv2D", [X, (3, 3, 3, 2)], WINDOW, "4 channels, but the filter takes 3"),
    ("Conv2D", [X, (3, 3, 2, 3)], WINDOW, "3, must be a multiple of 2"),
    ("Conv2D", [X, (3, 4, 2)], WINDOW, "the filter must have rank 4"),
    ("Conv2D", [X, (None, 3, 4, 2)], WINDOW, "inputs="),
    ("Conv2D", [X, (9, 3, 4, 2)], WINDOW | {"padding": b"VALID"}, "9 elements does not fit an axis of 8"),
    ("DepthwiseConv2dNative", [X, (3, 3, 2, 2)], WINDOW, "channels"),
    ("Conv2DBackpropInput", [[1, 9, 8, 3], (3, 3, 3, 4), X], WINDOW, "input_sizes 9"),
    ("Conv2DBackpropInput", [[2, 8, 8, 3], (3, 3, 3, 4), X], WINDOW, "the batch in input_sizes"),
    ("Conv2DBackpropInput", [[1, 8, 8], (3, 3, 3, 4), X], WINDOW, "must have 4 entries"),
    ("MaxPool", [X], POOL | {"ksize": [2, 2, 2, 1]}, "ksize"),
    ("MaxPool", [X], POOL | EXPLICIT | {"explicit_paddings": [0, 0, 2, 0, 0, 0, 0, 0]}, "less than the window"),
    ("MaxPool", [X], POOL | {"ksize": [1, 1, 1, 2]}, "across channels"),
    ("BiasAdd", [X, (1,)], {}, "the length of the bias: 1 must equal 4"),
    ("AddV2", [X, (3,)], {}, "4 must equal 3"),
    ("AddV2", [X, 1], {}, "one dtype"),
    ("Reshape", [X, [-1, -1]], {}, "more than one -1"),
    ("Reshape", [X, [-1, 5]], {}, "multiple of 5"),
    ("Squeeze", [X], {"squeeze_dims": [1]}, "8 must equal 1"),
    ("Transpose", [X, [0, 1, 1, 2]], {}, "no order"),
    ("Mean", [X, 4], {}, "axis 4 is outside"),
    ("Slice", [X, [0, 5, 0, 0], [1, 4, 1, 1]], {}, "must hold the slice"),
    ("StridedSlice", [X, [0], [1], [0]], {}, "must not hold 0"),
    ("StridedSlice", [X, [1], [2], [1]], {"shrink_axis_mask": 1}, "must hold the index 1"),
    ("Split", [3, X], {"num_split": 3}, "multiple of 3"),
    ("Split", [0, (None,)], {"num_split": 10**9}, "the limit is 4096"),
    ("MirrorPad", [(3,), [[3, 0]]], {"mode": b"REFLECT"}, "what is mirrored"),
    ("ResizeBilinear", [X, [4, 4]], {"align_corners": True, "half_pixel_centers": True}, "not both"),
    ("DepthToSpace", [X], {"block_size": 3}, "multiple of 9"),
    ("Einsum", [(3,)], {"equation": b"i->ii"}, "repeats a letter"),
    ("FakeQuantWithMinMaxArgs", [X], {"min": 7.0}, "must be below max"),
    ("FakeQuantWithMinMaxArgs", [X], {"num_bits": 17}, "from 2 to 16"),
]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"), IMPOSSIBLE, ids=[f"{r[0]}: {r[3]}" for r in IMPOSSIBLE]
)
def test_impossible_node(op, inputs, attributes, message):
    with pytest.raises(tf2ir.ConversionError, match=f"'culprit'.*{re.escape(message)}"):
        convert_node(op, *inputs, **attributes)


def test_attributes_that_cannot_matter_pass():
    graph = convert_node("Conv2D", X, K, **WINDOW, use_cudnn_on_gpu=False, _class=b"loc:@x")
    assert graph.outputs["culprit"].shape == (1, 8, 8, 2)


def test_an_index_past_its_own_axis_does_not_read_the_next_row():
    graph = trace("GatherNd", "f32").convert({"n": 2, "h": 3, "w": 1})
    feeds = {"x0": np.zeros((2, 3, 1, 4), np.float32), "x1": np.tile(np.int32([0, 0, 1, 0]), (3, 3, 1))}
    with pytest.raises(tf2ir.ConversionError, match="outside an axis"):
        interpret(graph, feeds)


ODD_NUMBERS = [0, -1, 1, 2, 3, -5, 70, 2**31 - 1, -(2**31)]


def damage(graph_def, rng):
    """Change one attribute or input of a node that has a translator."""

    def one(choices):
        return choices[rng.integers(len(choices))]

    node = one([node for node in graph_def.node if node.op in built_in_translators()])
    numbers = [one(ODD_NUMBERS) for _ in range(rng.integers(6))]
    way, index = rng.integers(6), rng.integers(len(node.input))
    if way < 2 and node.attr:
        value = node.attr[one(sorted(node.attr))]
        if way == 0 and value.list.i:
            value.list.i[rng.integers(len(value.list.i))] = one(ODD_NUMBERS)
        elif way == 0 and value.WhichOneof("value") == "type":
            value.type = rng.integers(1, 24)
        else:
            value.CopyFrom(attribute(one([numbers, one(ODD_NUMBERS), one(ODD_NUMBERS), True, np.nan, b"", b"\xff"])))
    elif way == 2:
        node.input[:] = one([node.input[1:], [*node.input, "x0"], node.input[::-1]])
    elif way == 3:
        node.input[index] = one([other.name for other in graph_def.node if other.op in ("Const", "Placeholder")])
    else:
        shape = one([(), (), (0,), (1,), (2,), (3,), (4,), (2, 2), (4, 2), (0, 2), (1, 0, 2, 2), (1, 1, 1, 1)])
        values = rng.choice(ODD_NUMBERS, shape).astype(one([np.int32] * 4 + [np.int64, np.float32, np.uint8, bool]))
        node.input[index] = "odd"
        graph_def.node.add(name="odd", op="Const").attr["value"].tensor.CopyFrom(tf.make_tensor_proto(values))


def convert_damaged(name, seed):
    """Whether a damaged row of the table converts. Anything but a graph or a ConversionError is a fault."""
    traced = trace(name, TABLE[name].dtypes.split()[0])
    graph_def = traced.graph.as_graph_def()
    damage(graph_def, np.random.default_rng([seed, *name.encode()]))
    try:
        graph = tf2ir.convert(graph_def, traced.shapes_at(SIZES[0] if seed % 2 else {}), traced.outputs, optimize=False)
    except tf2ir.ConversionError:
        return False
    tf2ir.ir.verify(graph)
    return True


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_damaged_nodes_give_a_graph_or_a_conversion_error():
    outcomes = [convert_damaged(name, seed) for name in TABLE for seed in range(4)]
    assert 0 < sum(outcomes) < len(outcomes) / 2
