import keras
import numpy as np
import pytest

import tf2ir

KEYS = np.array([[5, 0, -4, 2**40], [3, 3, 8, -1]])


@pytest.mark.parametrize("is_adapted", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"mask_token": 0, "num_oov_indices": 3},
        {"output_mode": "one_hot"},
        {"output_mode": "multi_hot", "mask_token": 0, "max_tokens": 9, "pad_to_max_tokens": True},
        {"output_mode": "count", "num_oov_indices": 2},
    ],
    ids=str,
)
def test_a_lookup_gives_the_result_of_keras_without_tracing(tmp_path, monkeypatch, settings, is_adapted):
    layer = keras.layers.IntegerLookup(vocabulary=None if is_adapted else [5, 3, 2**40], **settings)
    if is_adapted:
        layer.adapt(np.array([5, 3, 3, 2**40, 3, 5]))
    feed = KEYS.reshape(-1, 1) if settings.get("output_mode") == "one_hot" else KEYS
    x = keras.Input(feed.shape[1:], dtype="int64", name="keys")
    keras.Model(x, layer(x)).save(tmp_path / "model.keras")
    monkeypatch.setattr(keras.layers.IntegerLookup, "from_config", None)
    (got,) = tf2ir.run(tf2ir.convert(tmp_path / "model.keras"), {"keys": feed}).values()
    np.testing.assert_array_equal(got, np.asarray(layer(feed)), strict=True)
