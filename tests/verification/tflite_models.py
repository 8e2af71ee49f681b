"""A TFLite file for the tests of verify."""

import numpy as np

from tests.frontend.tflite.files import File, Spec, options


def two_layers(custom=False):
    file, rng = File(), np.random.default_rng(0)
    x = file.input(np.zeros((512, 24), np.int8), Spec(np.int8, 0.5, -3), name="x")
    for name, scale in (("first", 4), ("second", 32)):
        weights = file.constant(rng.integers(-127, 127, (24, 24), np.int8), Spec(np.int8, 0.02))
        result = file.tensor(Spec(np.int8, scale, 5), (512, 24), name=name)
        x = file.op("FULLY_CONNECTED", [x, weights, None], result, options("FullyConnected"))
    if custom:
        file.op("Secret", [x], custom=True)
    return file
