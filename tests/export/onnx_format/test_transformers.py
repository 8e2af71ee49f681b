"""Transformers as Hugging Face writes them, in ONNX and through ONNX Runtime's own tools."""

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from onnxruntime.quantization import quant_pre_process, quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model

import tf2ir
from tests.export.onnx_format.harness import load, op_types
from tests.support.graphs import assert_close, count
from tf2ir import passes
from tf2ir.export.engines import run_onnx_apart

WIDTH, HEADS = 32, 4
rng = np.random.default_rng(0)


def trained(*shape):
    return tf.constant(rng.normal(size=shape) / np.sqrt(shape[0]), tf.float32)


def dense(x, width=WIDTH):
    return tf.nn.bias_add(x @ trained(x.shape[-1], width), trained(width))


def layer_norm(x):
    return tf.nn.batch_normalization(
        x, *tf.nn.moments(x, [-1], keepdims=True), trained(WIDTH), trained(WIDTH) + 1, 1e-12
    )


def rms_norm(x):
    return (trained(WIDTH) + 1) * (x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 1e-6))


def attention(x, bias):
    batch, length = tf.shape(x)[0], tf.shape(x)[1]
    q, k, v = (tf.transpose(tf.reshape(dense(x), [batch, length, HEADS, 8]), [0, 2, 1, 3]) for _ in range(3))
    weights = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / np.sqrt(8) + bias + 1e-9)
    return dense(tf.reshape(tf.transpose(weights @ v, [0, 2, 1, 3]), [batch, length, WIDTH]))


def feed_forward(x, approximate=False):
    return dense(tf.nn.gelu(dense(x, 64), approximate))


def text(norm):
    def model(ids, mask):
        bias = (1 - tf.cast(tf.reshape(mask, [tf.shape(mask)[0], 1, 1, tf.shape(mask)[1]]), tf.float32)) * -1e4
        x = norm(tf.gather(trained(50, WIDTH), ids))
        for _ in range(2):
            x = norm(attention(x, bias) + x)
            x = norm(feed_forward(x, approximate=norm is rms_norm) + x)
        return x

    feeds = {"ids": rng.integers(0, 50, (3, 7), np.int32), "mask": np.tri(3, 7, 4, np.int32)}
    return converted(model, feeds, [None, None])


def vision():
    def model(image):
        patches = tf.reshape(tf.nn.conv2d(image, trained(4, 4, 3, WIDTH), 4, "VALID") + trained(WIDTH), [-1, 6, WIDTH])
        x = patches + trained(1, 6, WIDTH)
        for _ in range(2):
            x = attention(layer_norm(x), 0) + x
            x = feed_forward(layer_norm(x)) + x
        return layer_norm(x)

    return converted(model, {"image": rng.standard_normal((2, 8, 12, 3), np.float32)}, [None, 8, 12, 3])


def converted(model, feeds, shape):
    specs = [tf.TensorSpec(shape, x.dtype, name) for name, x in feeds.items()]
    function = tf.function(model, autograph=False).get_concrete_function(*specs)
    graph = tf2ir.convert(function)
    return graph, dict(zip(graph.inputs, feeds.values(), strict=True)), function(*feeds.values()).numpy()


@pytest.fixture(scope="module")
def models():
    return {"bert": text(layer_norm), "t5": text(rms_norm), "vit": vision()}


def assert_right(run, feeds, want, tolerance=2e-5):
    (got,) = run(feeds).values()
    assert_close(got, want, tolerance, by_largest=True)


@pytest.mark.parametrize(("name", "norm"), [("bert", "Layer"), ("t5", "RMS"), ("vit", "Layer")])
def test_attention_and_norms_are_one_node_each(models, name, norm):
    graph, feeds, want = models[name]
    model = tf2ir.to_onnx(graph, opset=23)
    found = [op_types(model).count(kind) for kind in ("Attention", f"{norm}Normalization", "MatMul", "Transpose")]
    assert found == [2, 5, 12, 2 if name == "vit" else 0]
    for run in (load(model), load(tf2ir.to_onnx(graph)), load(tf2ir.to_onnx(graph, opset=13)), tf2ir.compile(graph)):
        assert_right(run, feeds, want)


def test_tokens_stay_channels_last_unless_only_transposes_count(models):
    graph, feeds, want = models["vit"]
    fewest = passes.normalize_layout(graph)
    assert count(graph, "conv") == 1 < count(fewest, "conv")
    assert count(fewest, "transpose") < count(graph, "transpose")
    assert_right(load(tf2ir.to_onnx(fewest)), feeds, want)


@pytest.mark.parametrize(("name", "opset"), [("bert", 18), ("bert", 13), ("vit", 18)])
def test_the_optimizer_for_transformers_fuses_every_layer(models, name, opset, tmp_path):
    graph, feeds, want = models[name]
    tf2ir.save(graph, path := tmp_path / "model.onnx", opset=opset)
    # By default the optimizer begins with these basic optimizations, for which it would import PyTorch.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "basic.onnx")
    onnxruntime.InferenceSession(path, options, disabled_optimizers=["ConstantSharing"])
    for source in (str(path), options.optimized_model_filepath):
        optimize_model(source, "bert", HEADS, WIDTH, opt_level=0).save_model_to_file(
            fused := str(tmp_path / "fused.onnx")
        )
        assert [op_types(onnx.load(fused)).count(kind) for kind in ("Attention", "BiasGelu", "Softmax")] == [2, 2, 0]
        assert_close(onnxruntime.InferenceSession(fused).run(None, feeds)[0], want, 2e-5, by_largest=True)


@pytest.mark.parametrize("name", ["bert", "t5", "vit"])
def test_the_quantizer_takes_the_file(models, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where a failed shape inference leaves a file
    graph, feeds, want = models[name]
    paths = [str(tmp_path / f"{stage}.onnx") for stage in ("float", "prepared", "int8")]
    tf2ir.save(graph, paths[0])
    quant_pre_process(paths[0], paths[1])
    quantize_dynamic(paths[1], paths[2], op_types_to_quantize=["MatMul"], reduce_range=True)
    assert op_types(onnx.load(paths[2])).count("MatMulInteger") == 12
    assert_right(load(paths[2]), feeds, want, tolerance=0.1)


@pytest.mark.parametrize(("name", "norm"), [("bert", "LayerNormalization"), ("t5", "SimplifiedLayerNormalization")])
def test_a_session_fuses_the_norms_and_both_forms_of_gelu(models, name, norm, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(tf2ir.to_onnx(models[name][0]).SerializeToString(), options)
    found = op_types(onnx.load(options.optimized_model_filepath))
    assert [found.count(kind) for kind in (norm, "BiasGelu" if name == "bert" else "FastGelu")] == [5, 2]


def test_opencv_has_the_mask_when_it_runs_its_fused_attention(tmp_path):
    def model(x, mask):
        return attention(x, (1 - mask[:, None, None]) * -1e4)

    feeds = {"x": rng.standard_normal((2, 5, WIDTH), np.float32), "mask": np.tri(2, 5, 2, np.float32)}
    function = tf.function(model, autograph=False).get_concrete_function(*map(tf.constant, feeds.values()))
    tf2ir.save(graph := tf2ir.convert(function), path := tmp_path / "model.onnx")
    named = dict(zip(graph.inputs, feeds.values(), strict=True))
    (got,) = run_onnx_apart("opencv", "cv2", "opencv-python-headless", path, named, list(graph.outputs))
    assert_close(got, function(*map(tf.constant, feeds.values())).numpy(), 2e-5, by_largest=True)
