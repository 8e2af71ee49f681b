"""Writes a model whose masks and biases each version of Keras 3 treats otherwise, with its results. Run it in each."""

import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import keras
import numpy as np
from keras import layers

if __name__ == "__main__":
    x, other = (keras.Input((4,), 5, dtype="int32", name=name) for name in ("x", "other"))
    a, b = (layers.Embedding(3, 2, mask_zero=True)(ids) for ids in (x, other))
    steps = [layers.Multiply()([a, b]), layers.Concatenate()([a, b]), layers.LSTM(2, return_sequences=True)(a)]
    steps += [layers.Add()([b, layers.MultiHeadAttention(1, 2, dropout=0.1)(b, steps[0])])]
    outputs = [layers.GRU(2)(y) for y in steps] + [layers.Conv1D(2, 1, data_format="channels_first")(a)]
    model, random = keras.Model([x, other], outputs), np.random.default_rng(0)
    model.set_weights([random.uniform(-1, 1, weight.shape) for weight in model.weights])
    feeds = list(random.integers(0, 3, (2, 5, 4), dtype="int32"))
    target = Path(__file__).with_name(f"keras_{keras.__version__}.zip")
    with TemporaryDirectory() as folder, zipfile.ZipFile(target, "w", zipfile.ZIP_LZMA) as archive:
        model.save(f"{folder}/masked.keras")
        np.savez(f"{folder}/masked.keras.feeds.npz", *feeds)
        np.savez(f"{folder}/masked.keras.results.npz", *model(feeds))
        for file in sorted(Path(folder).iterdir()):
            archive.write(file, file.name)
