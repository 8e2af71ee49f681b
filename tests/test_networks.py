"""The first stages of the six benchmark networks, with calibrated weights, against TensorFlow."""

import keras
import numpy as np
import pytest

import tf2ir
from benchmarks import accuracy, networks, report

pytestmark = pytest.mark.slow

LAST_LAYERS = {
    "MobileNetV2": "block_2_add",
    "ResNet50": "conv3_block1_out",
    "EfficientNetB0": "block3b_add",
    "InceptionV3": "mixed0",
    "DenseNet121": "pool2_pool",
    "ConvNeXtTiny": "convnext_tiny_stage_1_block_0_layer_scale",
}


@pytest.mark.parametrize("name", networks.NAMES)
def test_a_cut_down_network_matches_and_needs_no_transpose(name, tmp_path):
    keras.utils.set_random_seed(0)
    rng, side = np.random.default_rng(0), 75 if name == "InceptionV3" else 32
    whole = getattr(keras.applications, name)(weights=None, include_top=False, input_shape=(side, side, 3))
    features = keras.layers.GlobalAveragePooling2D()(whole.get_layer(LAST_LAYERS[name]).output)
    model, network = keras.Model(whole.input, keras.layers.Dense(10)(features)), networks.Network(tmp_path)
    networks.calibrate(model, rng)
    networks.record(model, network, networks.random_images(rng, 3, side))
    for source in (network.frozen, network.saved_model):
        assert max(accuracy.errors(network, source)) <= report.TOLERANCE
        graph = tf2ir.convert(source)
        default, plain = (tf2ir.to_onnx(graph, inputs_as_nchw=list(graph.inputs), target=x) for x in (None, "standard"))
        assert not {"Transpose", "Shape", "Pad"} & {node.op_type for node in plain.graph.node}
        # The default file pads a wide kernel's narrow image on purpose, behind a fence.
        fenced = {node.input[0] for node in default.graph.node if node.op_type == "Max"}
        unfenced = {
            node.op_type for node in default.graph.node if node.op_type != "Pad" or node.output[0] not in fenced
        }
        assert not {"Transpose", "Shape", "Pad"} & unfenced
