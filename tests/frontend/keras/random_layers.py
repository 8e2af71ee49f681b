"""Layers and functions with random arguments, in the spelling of the installed Keras."""

import random

import keras
import numpy as np
import tensorflow as tf
from keras import layers

IS_KERAS_3 = keras.__version__.startswith("3.")
_NAMES = "relu tanh sigmoid linear elu selu softplus softsign swish gelu hard_sigmoid softmax mish"
_NEW_NAMES = """relu6 leaky_relu hard_silu log_softmax celu hard_tanh tanh_shrink soft_shrink squareplus sparse_plus
    sparse_sigmoid log_sigmoid sparsemax"""
_ACTIVATIONS = _NAMES.split() + _NEW_NAMES.split() * IS_KERAS_3


class Draw(random.Random):
    """`others` are the tensors so far that have the shape of the one at hand."""

    def __init__(self, seed):
        super().__init__(seed)
        self.kind = self.choice(["sequence", "sequence", "image"])
        self.steps, self.width = self.choice([(3, 3), (4, 4), (5, 2), (4, 6)])
        self.others = []

    def flip(self):
        return self.random() < 0.5

    def other(self):
        return self.choice(self.others)

    def activation(self):
        return self.choice(_ACTIVATIONS)

    def sizes(self, count, high):
        return tuple(self.randint(1, high) for _ in range(count))

    def data_format(self):
        return "channels_first" if self.random() < 0.25 else "channels_last"

    def layer(self, *names):
        return getattr(layers, self.choice(names))


def dense(d, x):
    layer = layers.Dense(d.choice([d.width, d.width, 3]), d.activation(), use_bias=d.flip())
    y = layer(x)
    return layer(y) if y.shape[-1] == x.shape[-1] and d.random() < 0.2 else y


def simple(d, x):
    return d.choice(
        [
            lambda: layers.Activation(d.activation()),
            lambda: layers.ReLU(d.choice([None, 0.8, 6.0]), d.choice([0.0, 0.2]), d.choice([0.0, 0.35])),
            lambda: layers.LeakyReLU(0.15),
            lambda: layers.ELU(d.choice([1.0, 0.4])),
            lambda: layers.PReLU(shared_axes=d.choice([None, [1]])),
            lambda: layers.Softmax(d.choice([-1, 1, [1, 2]])),
            lambda: layers.Dropout(0.3),
            lambda: layers.GaussianNoise(0.3),
            lambda: layers.Identity(),
            lambda: layers.ActivityRegularization(0.1),
            lambda: layers.Rescaling(0.5, d.choice([0.0, 0.25])),
            lambda: layers.Dense(2, layers.LeakyReLU(0.1)),
            lambda: layers.EinsumDense("...b,bc->...c", d.width, d.activation(), d.choice([None, "c"])),
            lambda: layers.EinsumDense("abc,cde->abde", (None, 2, 2), bias_axes=d.choice(["de", "d"])),
            lambda: layers.SpectralNormalization(layers.Dense(d.width)),
        ]
    )()(x)


def norm(d, x):
    affine = {"center": d.flip(), "scale": d.flip()}
    return d.choice(
        [
            lambda: layers.BatchNormalization(d.choice([-1, 1]), **affine),
            lambda: layers.LayerNormalization(d.choice([-1, [1, 2], 1]), **affine),
            lambda: layers.GroupNormalization(d.choice([1, 2, -1]), d.choice([-1, 1]), **affine),
            lambda: layers.UnitNormalization(d.choice([-1, 1])),
            lambda: layers.Normalization(d.choice([-1, None]), invert=d.flip()),
            lambda: layers.Normalization(mean=0.5, variance=2.0),
            lambda: layers.RMSNormalization() if IS_KERAS_3 else layers.ThresholdedReLU(0.25),
            lambda: layers.LayerNormalization(rms_scaling=True),
        ]
    )()(x)


def merge(d, x):
    if d.random() < 0.25:
        return layers.Concatenate(d.choice([-1, 1]))([x, d.other()])
    if d.random() < 0.15:
        return layers.Dot(d.choice([-1, 1, (2, 2)]), normalize=d.flip())([x, d.other()])
    kind = d.layer("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")
    return kind()([d.other(), x, *[d.other()] * (kind is not layers.Subtract and d.flip())])


def _recurrent_layer(d, **options):
    name, units = d.choice(["LSTM", "GRU", "SimpleRNN"]), d.choice([d.width, 2])
    own = {"activation": d.choice(["tanh", "tanh", "relu", "softsign"]), "use_bias": d.random() < 0.8}
    own |= {"recurrent_activation": d.choice(["sigmoid", "hard_sigmoid"])} if name != "SimpleRNN" else {}
    own |= {"reset_after": d.flip()} if name == "GRU" else {}
    options |= {"go_backwards": d.random() < 0.3, "return_sequences": d.random() < 0.8, "return_state": d.flip()}
    options |= {"zero_output_for_mask": d.random() < 0.3}
    if d.random() < 0.8:
        return getattr(layers, name)(units, **own, **options), [units] * (1 + (name == "LSTM"))
    cells = [layers.GRUCell(3), getattr(layers, f"{name}Cell")(units, **own)][d.flip() :]
    return layers.RNN(cells if len(cells) > 1 else cells[0], **options), None


def recurrent(d, x):
    layer, state_sizes = _recurrent_layer(d)
    if d.random() < 0.35:
        layer = layers.Bidirectional(layer, d.choice(["concat", "sum", "mul", "ave", None]))
        state_sizes = state_sizes and state_sizes * 2
    if state_sizes and d.random() < 0.3:
        summary = layers.GlobalMaxPooling1D()(d.other())
        return layer(x, initial_state=[layers.Dense(size)(summary) for size in state_sizes])
    return layer(x)


def attention(d, x):
    options = {"use_causal_mask": d.random() < 0.3, "return_attention_scores": d.random() < 0.3}
    if d.random() < 0.4:
        layer = (
            layers.Attention(d.flip(), d.choice(["dot", "concat"])) if d.flip() else layers.AdditiveAttention(d.flip())
        )
        return layer([x, d.other(), *[d.other()] * d.flip()], **options)
    own = {"use_bias": d.flip(), "dropout": d.choice([0.0, 0.1])}
    own |= {"use_gate": d.flip(), "sliding_window": d.choice([None, 2])} if hasattr(layers, "TernaryDense") else {}
    if IS_KERAS_3 and d.random() < 0.3:
        layer = layers.GroupQueryAttention(2, 4, d.choice([1, 2]), **own)
    else:
        axes = d.choice([None, (1,), (2,)]) if len(x.shape) > 3 else None
        layer = layers.MultiHeadAttention(
            2, 3, d.choice([None, 2]), output_shape=d.choice([None, None, (2, 2)]), attention_axes=axes, **own
        )
    y = layer(x, d.other(), *[d.other()] * d.flip(), **options)
    return layers.Add()([x, y]) if not options["return_attention_scores"] and y.shape[1:] == x.shape[1:] else y


def over_time(d, x):
    return d.choice(
        [
            lambda: layers.TimeDistributed(layers.Dense(d.width, d.activation())),
            lambda: layers.TimeDistributed(keras.Sequential([layers.Dense(3), layers.BatchNormalization()])),
            lambda: layers.GlobalAveragePooling1D(keepdims=d.flip()),
            lambda: layers.RepeatVector(d.steps),
            lambda: layers.Conv1D(d.width, 2, padding="causal", dilation_rate=d.randint(1, 2)),
            lambda: layers.Masking(),
        ]
    )()(x)


def conv(d, x):
    count = len(x.shape) - 2
    options = {"padding": d.choice(["same", "valid"]), "data_format": d.data_format(), "use_bias": d.flip()}
    # TensorFlow's Conv3D shifts its windows where the stride passes the kernel by two.
    options |= {"strides": min(d.randint(1, 3), 2 if count == 3 else 3)} if d.random() < 0.8 else {"dilation_rate": 2}
    size, kind = d.sizes(count, 3), d.choice(["Conv", "Conv", "Depthwise", "Separable", "Transpose", "Other"])
    if kind == "Depthwise":
        return d.layer(f"DepthwiseConv{count}D")(size, depth_multiplier=d.randint(1, 2), **options)(x)
    if kind == "Separable":
        return d.layer(f"SeparableConv{count}D")(4, size, depth_multiplier=d.randint(1, 2), **options)(x)
    if kind == "Transpose":
        return d.layer(f"Conv{count}DTranspose")(2, size, output_padding=d.choice([None, 0, 1]), **options)(x)
    if kind == "Other" and d.flip():
        own = {"return_sequences": d.flip(), "go_backwards": d.flip(), "return_state": d.flip()}
        return d.layer(f"ConvLSTM{count - 1}D")(2, size[1:], **own, **options)(x)
    if kind == "Other":
        return d.layer(f"LocallyConnected{count}D")(2, size, **options)(x)
    return d.layer(f"Conv{count}D")(4, size, activation=d.activation(), groups=1 + (d.random() < 0.1), **options)(x)


def pool(d, x):
    count, kind = len(x.shape) - 2, d.choice(["Max", "Average"])
    if d.random() < 0.2:
        return d.layer(f"Global{kind}Pooling{count}D")(data_format=d.data_format(), keepdims=d.flip())(x)
    if d.random() < 0.2:
        return d.layer(f"Adaptive{kind}Pooling{count}D")(d.randint(1, 4), data_format=d.data_format())(x)
    strides = d.choice([None, d.sizes(count, 2)])
    layer = d.layer(f"{kind}Pooling{count}D")
    return layer(d.sizes(count, 3), strides, d.choice(["same", "valid"]), data_format=d.data_format())(x)


def movement(d, x):
    count = len(x.shape) - 2
    order = {"data_format": d.data_format()} if count > 1 else {}
    amounts = tuple((d.randint(0, 1), d.randint(0, 2)) for _ in range(count))
    amounts, factors = (amounts[0], 2) if count == 1 else (amounts, d.sizes(count, 3))
    return d.choice(
        [
            lambda: d.layer(f"ZeroPadding{count}D", f"Cropping{count}D")(amounts, **order),
            lambda: d.layer(f"UpSampling{count}D")(factors, **order),
            lambda: layers.Flatten(d.data_format()),
            lambda: layers.Reshape((-1, x.shape[-1])),
            lambda: layers.Permute(d.sample(range(1, count + 2), count + 1)),
        ]
    )()(x)


def image(d, x):
    method, sizes = (
        d.choice(["bilinear", "nearest", "bicubic", "lanczos3", "lanczos5"]),
        (d.randint(3, 9), d.randint(3, 9)),
    )
    options = d.choice([{}, {"crop_to_aspect_ratio": True}, {"pad_to_aspect_ratio": True}, {"antialias": True}])
    if len(x.shape) != 4:
        raise ValueError("it is no image")
    return d.choice(
        [
            lambda: layers.UpSampling2D(d.sizes(2, 3), d.data_format(), method),
            lambda: layers.Resizing(*sizes, method, **options),
            lambda: layers.Resizing(*sizes, d.choice(["area", "gaussian", "mitchellcubic"])),
            lambda: layers.CenterCrop(*sizes),
            lambda: layers.RandomFlip(),
            lambda: layers.RandomZoom(0.2),
            lambda: layers.SpatialDropout2D(0.2),
            lambda: layers.TimeDistributed(layers.Conv1D(2, 2)),
        ]
    )()(x)


def _either(x, y, f):
    """What both spell alike. `f` is `keras.ops` or `tf`."""
    return [
        lambda: x * 0.5 - y,
        lambda: 2 / (1 + f.abs(x)),
        lambda: x + np.arange(x.shape[-1], dtype="float32"),
        lambda: x[:, ::-1],
        lambda: x[:, 1:, None, -1],
        lambda: f.cast(x, "float32"),
        lambda: f.where(x > 0.3, x, -y),
        lambda: f.maximum(f.minimum(x, y), -0.5),
        lambda: f.stack([x, y], 2),
        lambda: f.squeeze(f.expand_dims(x, 1), 1),
        lambda: f.transpose(x, [0, 2, 1]),
        lambda: f.split(x, 2, -1),
        lambda: f.tile(x, [1, 2, 1]),
        lambda: f.repeat(x, 2, 1),
        lambda: f.roll(x, 1, 1),
        lambda: f.pad(x, [[0, 0], [1, 0], [0, 1]]),
        lambda: f.cumsum(x, 1),
        lambda: f.sqrt(f.exp(f.tanh(x))) + f.square(f.sin(y)),
        lambda: f.ones_like(x) - f.sigmoid(y),
        lambda: f.tensordot(x, np.ones((x.shape[-1], 2), "float32"), 1),
    ]


def function(d, x):
    y = d.other()
    if IS_KERAS_3:
        f = keras.ops
        own = [
            lambda: d.choice([f.mean, f.sum, f.max, f.min, f.std, f.logsumexp])(x, axis=1, keepdims=d.flip()),
            lambda: d.choice([f.relu, f.gelu, f.silu, f.softmax, f.log_softmax, f.leaky_relu, f.hard_silu])(x),
            lambda: f.concatenate([x, y], 1),
            lambda: f.matmul(x, f.swapaxes(y, -1, -2)),
            lambda: f.einsum("abc,adc->abd", x, y),
            lambda: f.clip(x, -0.5, 0.5),
            lambda: f.reshape(x, (-1, 1, x.shape[1] * x.shape[2])),
            lambda: f.take(x, np.array([1, -1]), 1),
            lambda: f.flip(f.moveaxis(x, 1, -1), 1),
            lambda: f.normalize(x),
        ]
    else:
        f = tf
        own = [
            lambda: d.choice([f.reduce_mean, f.reduce_sum, f.reduce_max, f.math.reduce_std])(x, 1, d.flip()),
            lambda: d.choice([f.nn.relu, f.nn.gelu, f.nn.silu, f.nn.softmax, f.nn.log_softmax, f.nn.leaky_relu])(x),
            lambda: f.concat([x, y], 1),
            lambda: f.matmul(x, y, transpose_b=True),
            lambda: f.clip_by_value(x, -0.5, 0.5),
            lambda: f.reshape(x, (f.shape(x)[0], 1, x.shape[1] * x.shape[2])),
            lambda: f.gather(x, [1, 0], axis=1),
            lambda: f.math.l2_normalize(f.identity(x), -1),
            lambda: x[..., :2],
        ]
    return d.choice([*_either(x, y, f), *own])()


_SHARED = [dense, simple, simple, norm, merge, merge, function, movement]
STEPS = {
    "sequence": [*_SHARED, recurrent, recurrent, recurrent, attention, attention, over_time, over_time],
    "image": [*_SHARED, conv, conv, conv, conv, pool, pool, movement, image, image, attention],
}
