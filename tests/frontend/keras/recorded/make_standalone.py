"""Writes models as Keras 1.2.2 or 2.2.4 saves them, with its results. Run it on TensorFlow 1.15, or on Theano 0.9."""

import os
import zipfile
from functools import reduce
from tempfile import TemporaryDirectory

import keras
import numpy as np
from keras import layers
from keras.models import Model, Sequential

BACKEND = keras.backend.backend()


def chain(shape, *steps):
    x = layers.Input(shape, name="x")
    return Model(x, reduce(lambda value, step: step(value), steps, x))


def convs_1():
    order = "th" if BACKEND == "theano" else "tf"
    keras.backend.set_image_dim_ordering(order)
    return chain(
        (7, 7, 7),
        layers.ZeroPadding2D((1, 2)),
        layers.Convolution2D(3, 2, 3, border_mode="same", subsample=(2, 2), activation="hard_sigmoid"),
        layers.BatchNormalization(axis=1 if order == "th" else -1),
        layers.UpSampling2D((2, 1)),
        layers.Cropping2D(((1, 0), (0, 1))),
        layers.AtrousConvolution2D(2, 2, 2, atrous_rate=(2, 2)),
        layers.PReLU(),
        layers.MaxPooling2D(),
        layers.Dropout(0.5),
        layers.Flatten(),
        layers.Highway(activation="tanh"),
        layers.MaxoutDense(3),
    )


def sequences_1():
    words = Sequential([layers.Embedding(3, 2, input_length=5, mask_zero=True, name="words")])
    words.add(layers.Bidirectional(layers.GRU(2, return_sequences=True)))
    words.add(layers.LSTM(3, go_backwards=True))
    signal = Sequential([layers.Convolution1D(3, 2, border_mode="same", input_shape=(6, 2), name="signal")])
    for layer in layers.MaxPooling1D(2), layers.LSTM(2, return_sequences=True, consume_less="gpu"), layers.SimpleRNN(3):
        signal.add(layer)
    return Sequential([layers.Merge([words, signal], mode="concat"), layers.Dense(2, activation="softmax")])


def convs_2():
    inner = Sequential([layers.Conv2D(2, 2, input_shape=(10, 10, 3), trainable=False), layers.BatchNormalization()])
    inner.add(layers.Conv2DTranspose(2, 3, strides=2, padding="same"))
    return chain(
        (5, 5, 3),
        layers.UpSampling2D(interpolation="bilinear"),
        inner,
        layers.ReLU(1.5, 0.1),
        layers.SeparableConv2D(2, 3, strides=3),
        layers.LocallyConnected2D(2, 2),
        layers.Flatten(),
    )


def sequences_2():
    x, start = layers.Input((5,), name="x"), layers.Input((3,), name="start")
    y = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(layers.Embedding(3, 2, mask_zero=True)(x))
    steps, last = layers.GRU(3, return_sequences=True, return_state=True)(y, initial_state=start)
    return Model([x, start], [layers.TimeDistributed(layers.Dense(2))(steps), layers.Dense(2)(last)])


if __name__ == "__main__":
    random = np.random.RandomState(0)
    target = os.path.join(os.path.dirname(os.path.abspath(__file__)), f"keras_{keras.__version__}_{BACKEND}.zip")
    with TemporaryDirectory() as folder, zipfile.ZipFile(target, "w", zipfile.ZIP_LZMA) as archive:
        for make in (convs_1, sequences_1) if keras.__version__ < "2" else (convs_2, sequences_2):
            model, path = make(), os.path.join(folder, make.__name__[:-2] + ".h5")
            model.set_weights([random.uniform(-1 + 1.3 * (w.min() == 1), 1, w.shape) for w in model.get_weights()])
            model.save(path)
            feeds = [
                np.floor(random.uniform(0, 3, (4, *x._keras_shape[1:]))).astype(keras.backend.dtype(x))
                for x in model.inputs
            ]
            results = model.predict(feeds)
            np.savez(path + ".feeds.npz", *feeds)
            np.savez(path + ".results.npz", *results if isinstance(results, list) else [results])
        for name in sorted(os.listdir(folder)):
            archive.write(os.path.join(folder, name), name)
