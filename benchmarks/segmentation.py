"""Writes a case for `benchmarks.models`: a small segmentation net that ends in softmax and argmax over many classes."""

import argparse
import json
from pathlib import Path

import numpy as np

import tf2ir
from tf2ir.ir import Builder, Window, ops

SIDE, CLASSES, WIDTHS = 512, 124, (16, 32, 64)


def network():
    b, rng = Builder(), np.random.default_rng(0)

    def layer(x, outputs, taps, stride):
        kernel = rng.normal(0, (2 / (taps * taps * x.shape[3])) ** 0.5, (taps, taps, x.shape[3], outputs))
        y = b.conv(x, b.constant(kernel, np.float32), Window.of(2, [stride] * 2, [(0, taps - stride)] * 2))
        return b.add(y, b.constant(rng.normal(0, 0.1, outputs), np.float32))

    x = b.input("image", np.float32, [1, SIDE, SIDE, 3])
    for width in WIDTHS:
        x = b.elementwise("relu", layer(x, width, 3, 2))
    logits = b.apply(ops.Resize("linear", "half_pixel", (SIDE, SIDE), "NHWC"), layer(x, CLASSES, 1, 1))
    return b.finish({"classes": b.reduce("argmax", b.softmax(logits), [3], keep_dims=False)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    tf2ir.save(network(), folder / "model.pb")
    inputs = {"image:0": {"dtype": "float32", "range": [-1, 1], "shapes": [[1, SIDE, SIDE, 3]]}}
    (folder / "case.json").write_text(json.dumps({"model": "model.pb", "inputs": inputs, "outputs": ["classes:0"]}))


if __name__ == "__main__":
    main()
