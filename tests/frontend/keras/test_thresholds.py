import keras
import numpy as np
import pytest

import tf2ir

pytestmark = pytest.mark.skipif(not hasattr(keras.layers, "ThresholdedReLU"), reason="this tests Keras 2's meaning")


@pytest.mark.parametrize("make", [lambda: keras.layers.ThresholdedReLU(0.5), lambda: keras.layers.ReLU(threshold=0.5)])
def test_a_threshold_keeps_a_nan(tmp_path, make):
    x = keras.Input((5,), name="x")
    model = keras.Model(x, make()(x))
    model.save(tmp_path / "model.h5")
    feed = np.float32([[np.nan, -1, 0, 0.5, 2]])
    (got,) = tf2ir.run(tf2ir.convert(tmp_path / "model.h5"), {"x": feed}).values()
    np.testing.assert_array_equal(got, model(feed))
