"""Recurrent layers in floats and with int8 weights, and their state from call to call."""

import numpy as np
import pytest

import tf2ir
from tests.frontend.tflite.files import assert_close, check
from tests.frontend.tflite.random_layers import LAYERS, random_layer
from tests.frontend.tflite.recurrent_files import CELLS, layer


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", CELLS)
def test_a_call_from_fresh_state(name, seed, tmp_path):
    file = layer(name, seed)
    is_mixed_up = name.endswith("RNN") or (file.settings.get("mergeOutputs") and not file.settings["timeMajor"])
    if name.startswith("BI") and file.is_hybrid and is_mixed_up:
        with pytest.raises(tf2ir.ConversionError, match="dequantize=True"):
            check(file, tmp_path, fresh_state=True)
    else:
        check(file, tmp_path, fresh_state=True)


INTEGER_CELLS = [kind for kind, (name, _, _) in enumerate(LAYERS) if name.endswith(("SVDF", "LSTM"))]


@pytest.mark.parametrize("cell", [*CELLS, *INTEGER_CELLS])
def test_exposed_state_follows_litert_from_call_to_call(cell, tmp_path):
    file = random_layer(cell) if isinstance(cell, int) else layer(cell, 0)
    calls = [{name: np.roll(x, call) for name, x in file.feeds.items()} for call in range(3)]
    graph = tf2ir.convert(file.save(tmp_path), expose_state=True)
    variables = [tensor for tensor in file.graph.tensors if tensor.isVariable]
    state = {
        x.name: np.full(x.shape, x.quantization.zeroPoint[0] if x.quantization else 0, graph.inputs[x.name].dtype)
        for x in variables
    }
    for feeds, expected in zip(calls, file.on_litert(calls), strict=True):
        results = tf2ir.run(graph, feeds | state)
        state = {name: results.pop(f"{name}_next") for name in state}
        assert_close(results, expected)
