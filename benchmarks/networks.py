"""Builds the Keras networks that the benchmarks use, and keeps them in a folder.

Each network gets a subfolder with `frozen.pb`, `saved_model/`, a batch of images in `input.npy`, and TensorFlow's
logits for them in `expected.npy`.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

NAMES = ("MobileNetV2", "ResNet50", "EfficientNetB0", "InceptionV3", "DenseNet121", "ConvNeXtTiny")
RECURRENT_NAMES = ("BiLSTM", "GRU", "CRNN")
TINY = "Tiny"
DEFAULT_FOLDER = Path(__file__).parent.parent / "build" / "networks"
FROZEN_INPUT, FROZEN_OUTPUT = "image:0", "Identity:0"
SIDE, RECORDED_BATCH, CLASSES = 224, 16, 1000


@dataclass(frozen=True)
class Network:
    """Where one network's files are."""

    folder: Path

    name = property(lambda self: self.folder.name)
    frozen = property(lambda self: self.folder / "frozen.pb")
    keras = property(lambda self: self.folder / "model.keras")
    saved_model = property(lambda self: self.folder / "saved_model")
    input = property(lambda self: self.folder / "input.npy")
    expected = property(lambda self: self.folder / "expected.npy")
    tf2onnx = property(lambda self: self.folder / "tf2onnx.onnx")


def random_images(rng, count, side):
    """Images with values from 0 to 255 that differ in colour and in coarse shapes, as white noise would not."""
    coarse = rng.uniform(0, 160, (count, 4, 4, 3)).repeat(-(-side // 4), 1).repeat(-(-side // 4), 2)
    return (coarse[:, :side, :side] + rng.uniform(0, 95, (count, side, side, 3))).astype(np.float32)


def calibrate(model, rng):
    """Give a new model weights with which every layer shows in the output.

    With initial weights the signal fades to nothing, and a wrong layer would pass any comparison.
    """
    for weight in model.weights:
        if weight.name in ("bias", "beta"):
            weight.assign(rng.normal(0, 0.1, weight.shape))
        elif weight.name == "gamma" or "layer_scale" in weight.path:
            weight.assign(rng.uniform(0.5, 1, weight.shape))
    for layer in model._flatten_layers():
        for attribute in ("momentum", "rate"):
            if hasattr(layer, attribute):
                setattr(layer, attribute, 0.0)
    model(random_images(rng, 8, model.input_shape[1]), training=True)


def record(model, network, images):
    """Write a model's files."""
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    network.folder.mkdir(parents=True, exist_ok=True)
    spec = tf.TensorSpec((None, *images.shape[1:]), tf.float32, "image")
    function = tf.function(lambda image: model(image, training=False), autograph=False).get_concrete_function(spec)
    expected = function(images).numpy()
    if np.abs(expected[0] - expected[1]).max() < 0.02 * np.abs(expected).max():
        raise SystemExit(f"{network.name}'s output hardly depends on its input")
    network.frozen.write_bytes(convert_variables_to_constants_v2(function).graph.as_graph_def().SerializeToString())
    model.export(network.saved_model, input_signature=[spec], verbose=False)
    model.save(network.keras)
    np.save(network.input, images)
    np.save(network.expected, expected)  # last, since it marks the folder as complete


def recurrent_model(name):
    """Two layers of 128 over 200 steps, or an OCR net that reads a line of 32 x 256 pixels in 64 steps."""
    import keras
    from keras import layers

    x = source = keras.Input((32, 256, 1) if name == "CRNN" else (200, 64))
    if name == "CRNN":
        for channels, pool in ((32, 2), (64, 2), (128, (2, 1)), (128, (2, 1))):
            x = layers.BatchNormalization()(layers.Conv2D(channels, 3, padding="same")(x))
            x = layers.MaxPooling2D(pool)(layers.ReLU()(x))
        x = layers.Reshape((64, -1))(layers.Permute((2, 1, 3))(x))
    for _ in range(2):
        layer = (layers.GRU if name == "GRU" else layers.LSTM)(128, return_sequences=True)
        x = (layer if name == "GRU" else layers.Bidirectional(layer))(x)
    return keras.Model(source, layers.Dense(40)(x))


def build(network):
    import keras

    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    if network.name in RECURRENT_NAMES:
        model = recurrent_model(network.name)
        record(model, network, rng.normal(size=(2, *model.input_shape[1:])).astype(np.float32))
        return
    if network.name == TINY:
        layers = keras.layers.Conv2D(8, 3, activation="relu"), keras.layers.Flatten(), keras.layers.Dense(10)
        record(keras.Sequential([keras.Input((16, 16, 3)), *layers]), network, random_images(rng, 2, 16))
        return
    make = getattr(keras.applications, network.name)
    model = make(weights=None, input_shape=(SIDE, SIDE, 3), classes=CLASSES, classifier_activation=None)
    calibrate(model, rng)
    record(model, network, random_images(rng, RECORDED_BATCH, SIDE))


def argument_parser(description, names=NAMES):
    """The options that the benchmarks share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="where the networks are kept")
    parser.add_argument(
        "--networks", nargs="+", choices=names, default=names, metavar="NAME", help="default: %(default)s"
    )
    return parser


def prepare(options):
    """The networks that the options name. Those that the folder lacks are built."""
    networks = [Network(options.folder / name) for name in options.networks]
    for network in networks:
        if not (network.expected.exists() and network.keras.exists()):
            print(f"building {network.name}", flush=True)
            # In a process of its own, so that TensorFlow's threads and memory do not stay with the benchmark.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(build, network).result()
    return networks


if __name__ == "__main__":
    prepare(argument_parser(__doc__, (*NAMES, *RECURRENT_NAMES, TINY)).parse_args())
