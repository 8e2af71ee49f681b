import keras
import numpy as np
import pytest

import tf2ir


@pytest.mark.parametrize("is_trainable", [True, False])
def test_a_spectral_norm_in_a_nested_model_gets_its_own_weights(tmp_path, is_trainable):
    x = keras.Input((1,))
    # With one input, the kernel has the shape of the vector, so only their names tell them apart.
    inner = keras.Model(x, keras.layers.SpectralNormalization(keras.layers.Dense(3))(x))
    inner.trainable = is_trainable
    outer = keras.Input((1,), name="x")
    model = keras.Model(outer, inner(outer))
    model.save(tmp_path / "model.h5")
    feed = np.float32([[2], [-3]])
    (got,) = tf2ir.run(tf2ir.convert(tmp_path / "model.h5"), {"x": feed}).values()
    np.testing.assert_allclose(got, model(feed), rtol=1e-6)
