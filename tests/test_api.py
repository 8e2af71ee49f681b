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


def test_where_a_mapped_file_cannot_be_replaced_a_loaded_graph_does_not_hold_it(small_model, monkeypatch):
    monkeypatch.setattr("tf2ir.ir.archive._MAY_MAP", False)
    tf2ir.save(tf2ir.convert("model.pb"), "model.tfir")
    graph = tf2ir.load("model.tfir")
    text = str(graph)
    with open("model.tfir", "r+b") as file:
        file.write(bytes((small_model / "model.tfir").stat().st_size))
    assert str(graph) == text
