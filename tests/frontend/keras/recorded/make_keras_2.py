"""Writes keras_2.15.zip: models as Keras 2 saves them, with its results. Run it under TensorFlow 2.15."""

import zipfile
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory

import keras
import numpy as np
import tensorflow as tf
from keras import layers

IMAGE = (6, 6, 3)


def model_of(shape, *steps, dtype="float32"):
    x = keras.Input(shape, name="x", dtype=dtype)
    return keras.Model(x, reduce(lambda value, step: step(value), steps, x))


def convs():
    return model_of(
        IMAGE,
        layers.Conv2D(4, 3, padding="same", activation="hard_sigmoid", name="stem/conv"),
        layers.BatchNormalization(),
        layers.DepthwiseConv2D(3, depth_multiplier=2, padding="same"),
        layers.SeparableConv2D(4, 3, activation="swish"),
        layers.Conv2DTranspose(4, 3, 2, output_padding=1, padding="same"),
        layers.LeakyReLU(0.1),
        layers.LayerNormalization(axis=[1, 2]),
        layers.SpatialDropout2D(0.3),
        layers.Normalization(),
        layers.RandomFlip(),
        layers.ThresholdedReLU(0.1),
        layers.Conv2D(4, 1, groups=2, kernel_regularizer="l2"),
    )


def functions():
    def body(x):
        a, b = tf.split(layers.Conv2D(4, 1)(x * 0.5 - 1), 2, axis=-1)
        y = tf.concat([b, a, x[..., ::-1]], -1)[:, 1:, :-1, None, :4]
        y = 2 / (1 + tf.abs(tf.reshape(y, (tf.shape(y)[0], 5, 5, 4))))
        y = tf.where(y > 1, y, -y) + np.float32([1, 2, 3, 4])
        return {"z": tf.reduce_mean(y, axis=(1, 2)), "a": tf.nn.depth_to_space(y, 2)}

    return model_of(IMAGE, body)


def nested():
    def conv(**options):
        return layers.Conv2D(3, 1, **options)

    inner = model_of(IMAGE, conv(trainable=False), keras.Sequential([conv(), layers.BatchNormalization()]), conv())
    frozen = model_of(IMAGE, conv(), layers.BatchNormalization(), conv())
    frozen.trainable = False
    shared, b, a = conv(), keras.Input(IMAGE, name="b"), keras.Input(IMAGE, name="a")
    p, q = inner(b), inner(shared(shared(a)))
    return keras.Model([b, a], [layers.Subtract(name="z")([p, frozen(q, training=False)]), conv(name="y")(q)])


def masked():
    def body(x):
        a, b = layers.Embedding(3, 2, mask_zero=True)(x), layers.Embedding(3, 2, mask_zero=True)(x[:, ::-1])
        gru = layers.GRU(2, return_sequences=True, recurrent_activation="hard_sigmoid")
        y = layers.TimeDistributed(layers.Dense(2))(layers.Bidirectional(gru)(layers.Add()([a, b])))
        return layers.Concatenate()([layers.LSTM(2)(y), layers.GlobalAveragePooling1D()(a)])

    return model_of((6,), body, dtype="int32")


def sequential():
    steps = [layers.Conv2D(2, 3, input_shape=IMAGE, name="first"), layers.Flatten(), layers.Dense(2, name="last")]
    return keras.Sequential(steps)


FILES = {
    "convs.h5": convs,
    "functions.h5": functions,
    "nested.h5": nested,
    "nested.keras": nested,
    "masked.keras": masked,
    "sequential.h5": sequential,
}

if __name__ == "__main__":
    random = np.random.default_rng(0)
    with TemporaryDirectory() as folder, zipfile.ZipFile(Path(__file__).with_name("keras_2.15.zip"), "w") as archive:
        for name, make in FILES.items():
            model = make()
            model.set_weights([random.uniform(0.3 if "var" in w.name else -1, 1, w.shape) for w in model.weights])
            model.save(f"{folder}/{name}")
            model = keras.models.load_model(f"{folder}/{name}")
            feeds = [random.uniform(0, 3, (4, *x.shape[1:])).astype(x.dtype.name) for x in model.inputs]
            results = model(feeds, training=False)
            if not isinstance(results, dict):
                results = dict(zip(model.output_names, tf.nest.flatten(results), strict=True))
            np.savez(f"{folder}/{name}.feeds.npz", **dict(zip(model.input_names, feeds, strict=True)))
            np.savez(f"{folder}/{name}.results.npz", **results)
        for file in sorted(Path(folder).iterdir()):
            archive.write(file, file.name, zipfile.ZIP_LZMA)
