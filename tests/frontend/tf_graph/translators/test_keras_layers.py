"""Keras layers at unknown sizes give Keras's values, and leave no more in the ONNX file than they need."""

import keras
import numpy as np
import pytest
from keras import layers

import tf2ir
from tests.support.tensorflow_graphs import assert_all_give, runners


def squeeze_excite(x):
    squeezed = layers.Dense(2, "relu")(layers.GlobalAveragePooling2D()(x))
    return x * layers.Reshape((1, 1, 4))(layers.Dense(4, "sigmoid")(squeezed))


def with_skip(x):
    return layers.Concatenate()([layers.UpSampling2D()(layers.MaxPool2D()(x)), x])


# The spatial rank, what stands between two convs, and the ONNX ops that it becomes if it computes no sizes.
BLOCKS = {
    "squeeze-excite": (2, squeeze_excite, "GlobalAveragePool Conv Relu Conv Sigmoid Mul"),
    "upsampling 1-D": (1, lambda x: layers.UpSampling1D(3)(x), "Resize"),
    "upsampling 2-D": (2, lambda x: layers.UpSampling2D((2, 3))(x), "Resize"),
    "upsampling 3-D": (3, lambda x: layers.UpSampling3D()(x), "Resize"),
    "transposed": (2, lambda x: layers.Conv2DTranspose(4, 3, (2, 3), output_padding=1)(x), "ConvTranspose"),
    "causal": (1, lambda x: layers.Conv1D(4, 3, padding="causal", dilation_rate=2)(x), "Conv"),
    "separable, dilated": (2, lambda x: layers.SeparableConv2D(4, 3, padding="same", dilation_rate=2)(x), "Conv Conv"),
    "separable, strided": (1, lambda x: layers.SeparableConv1D(4, 3, 2, "same")(x), "Conv Conv"),
    "skip connection": (2, with_skip, None),
    "group norm": (2, lambda x: layers.GroupNormalization(2)(x), None),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_block(name):
    rank, block, written = BLOCKS[name]
    conv, rng = getattr(layers, f"Conv{rank}D"), np.random.default_rng(0)
    image = keras.Input([None] * rank + [3], name="image")
    model = keras.Model(image, conv(2, 1)(block(conv(4, 1)(image))))
    model.set_weights([rng.normal(size=weight.shape) for weight in model.weights])
    graph = tf2ir.convert(model, optimize=False)
    ways = runners(graph)
    for shape in ([1, 4, 6, 2], [2, 10, 8, 3]):
        x = rng.normal(size=[*shape[: rank + 1], 3]).astype(np.float32)
        assert_all_give(ways, {"image": x}, [model(x)])
    file = tf2ir.to_onnx(tf2ir.passes.optimize(graph), inputs_as_nchw=["image"], outputs_as_nchw=list(graph.outputs))
    op_types = [node.op_type for node in file.graph.node]
    assert "Transpose" not in op_types
    assert written is None or op_types == f"Conv {written} Conv".split()
