"""Random models with masks, saved by the installed Keras, 2 or 3, and compared with what it computes.

`python -m tests.frontend.keras.random_models 0 2000` tries that many seeds.
"""

import logging
import random
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import keras
import numpy as np
import tensorflow as tf

import tf2ir
from tests.frontend.keras.random_layers import IS_KERAS_3, STEPS, Draw

BATCH = 3

if not IS_KERAS_3:  # It would spend half of the time on the gradients of recurrent kernels for a GPU.
    sys.modules["keras.src.layers.rnn.gru_lstm_utils"].function_register = lambda *arguments, **keywords: None


def _start(draw, name):
    """An input, a feed for it, and the first tensor. Sequences have masks: with holes, and with a row masked whole."""
    numbers = np.random.default_rng(draw.randrange(2**32))
    if draw.kind == "image":
        shape = [draw.randint(5, 7) for _ in range(draw.choice([1, 2, 2, 2, 3]))] + [draw.choice([2, 4])]
        x = keras.Input(shape, name=name)
        return x, np.round(numbers.normal(size=(BATCH, *shape)), draw.choice([0, 3])).astype("float32"), x
    is_live = numbers.random((BATCH, draw.steps)) < 0.7
    is_live[1] &= draw.random() < 0.7
    length = draw.choice([draw.steps, draw.steps, None])
    if draw.flip():
        x = keras.Input([length], name=name, dtype=draw.choice(["int32", "float32"]))
        ids = numbers.integers(1, 6, is_live.shape) * is_live
        return x, ids.astype(tf.as_dtype(x.dtype).name), keras.layers.Embedding(6, draw.width, mask_zero=True)(x)
    x, value = keras.Input([length, draw.width], name=name), draw.choice([0.0, -1.0])
    feed = np.where(is_live[..., None], numbers.normal(size=(*is_live.shape, draw.width)), value)
    return x, feed.astype("float32"), keras.layers.Masking(value)(x)


def _grow(draw, tensors, count, depth=0):
    """Adds layers to recent tensors. One that Keras refuses for its input is left out."""
    for _ in range(5 * count):
        x = tensors[-1] if draw.random() < 0.7 else draw.choice(tensors)
        draw.others = [y for y in tensors if tuple(y.shape) == tuple(x.shape)]
        try:
            y = _nested(draw, x, depth) if depth < 2 and draw.random() < 0.1 else draw.choice(STEPS[draw.kind])(draw, x)
        except (ValueError, TypeError, IndexError, AssertionError, AttributeError, NotImplementedError):
            continue
        results = [z for z in tf.nest.flatten(y) if 2 <= len(z.shape) <= 5 and all(n != 0 for n in z.shape)]
        tensors += reversed(results)
        if results and not (count := count - 1):
            break


def _nested(draw, x, depth):
    if draw.flip():
        layers = [keras.layers.Dense(x.shape[-1], trainable=draw.flip()), keras.layers.BatchNormalization()]
        model = keras.Sequential([*layers, keras.layers.Dense(x.shape[-1], "tanh")])
    else:
        inner = [keras.Input(x.shape[1:])]
        _grow(draw, inner, 2, depth + 1)
        model = keras.Model(inner[0], inner[-1])
    y = model(x)
    if draw.random() < 0.3:
        model.trainable = False
    return model(y) if tuple(y.shape) == tuple(x.shape) and draw.random() < 0.3 else y


def make_model(seed, attempt):
    draw = Draw(f"{seed} {attempt}")
    inputs, feeds, tensors = map(list, zip(*(_start(draw, f"x{k}") for k in range(draw.randint(1, 2))), strict=True))
    starts = list(tensors)
    _grow(draw, tensors, draw.randint(2, 6))
    # A last pool shows the mask of a sequence.
    outputs = [tensors[-1], *(y for y in [draw.choice(tensors), *starts[1:], starts[0]] if y is not tensors[-1])]
    outputs = list({id(y): y for y in outputs}.values())
    if draw.kind == "sequence" and len(tensors[-1].shape) == 3 and tensors[-1].shape[-1]:
        outputs.append(keras.layers.SimpleRNN(2)(tensors[-1]))
    model, numbers = keras.Model(inputs, outputs), np.random.default_rng(seed)
    for weight in model.weights:
        if "float" in str(weight.dtype):
            values = numbers.uniform(0.3 if "var" in weight.name else -0.8, 0.8, weight.shape)
            is_wide = values.ndim == 2 and len(values) > 100  # A few such layers would magnify rounding too much.
            weight.assign((values / np.sqrt(len(values)) if is_wide else values).astype("float32"))
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    return model, feeds


def usable_model(seed, folder):
    """The first model for this seed that Keras itself can run and save."""
    for attempt in range(100):
        keras.backend.clear_session(**{"free_memory": False} if IS_KERAS_3 else {})
        try:
            model, feeds = make_model(seed, attempt)
            expected = [np.asarray(y) for y in tf.nest.flatten(model(list(map(tf.constant, feeds)), training=False))]
            path = Path(folder, f"model_{seed}{random.Random(seed).choice(['.h5', '.keras'])}")
            model.save(str(path))
        except Exception:
            continue
        return path, {f"x{k}": feed for k, feed in enumerate(feeds)}, expected
    raise AssertionError(f"Keras runs no model of seed {seed}")


def check(seed, folder):
    with warnings.catch_warnings(action="ignore"):
        path, feeds, expected = usable_model(seed, folder)
    results = tf2ir.run(tf2ir.convert(path), feeds)
    for (name, got), want in zip(results.items(), expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), name
        scale = max(np.abs(want[np.isfinite(want)]).max(initial=0), 1)
        np.testing.assert_allclose(got, want, rtol=0, atol=2e-4 * scale, err_msg=name)
    path.unlink()


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    failed = []
    with TemporaryDirectory() as temporary:
        seeds = range(int(sys.argv[1]), int(sys.argv[2]))
        for each in seeds:
            try:
                check(each, sys.argv[3] if len(sys.argv) > 3 else temporary)
            except (AssertionError, tf2ir.ConversionError) as error:
                failed.append(each)
                print(each, " ".join(str(error).split())[:300], flush=True)
    print(f"Keras {keras.__version__}: {len(seeds) - len(failed)} of {len(seeds)} agree")
    sys.exit(bool(failed))
