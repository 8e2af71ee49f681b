import gc

import pytest

import tf2ir


@pytest.mark.parametrize("collecting", [True, False])
def test_the_garbage_collector_is_left_as_it_was_found(small_model, collecting):
    try:
        if not collecting:
            gc.disable()
        tf2ir.save(tf2ir.convert("model.pb"), "model.onnx")
        assert gc.isenabled() == collecting
        with pytest.raises(tf2ir.ConversionError):
            tf2ir.convert("missing.pb")
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
