import shutil

import pytest
import tensorflow as tf

from tests.frontend.tf_graph.models import (
    BIAS,
    IMAGE,
    KERNEL,
    assert_computes,
    image_input,
    layer,
    refusal,
    session,
    v1,
)
from tests.support.graphs import import_model


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """A folder with the checkpoints of two steps of training, and the logits after each."""
    folder, logits_by_step = tmp_path_factory.mktemp("run 1.5"), {}
    with session() as opened:
        x, labels = image_input(), v1.placeholder(tf.int64, [None], "labels")
        features = layer(x, v1.Variable(KERNEL, use_resource=False), v1.Variable(BIAS, use_resource=True))
        logits = tf.reduce_mean(features, [1, 2], name="logits")
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        v1.summary.scalar("loss", loss)
        step = v1.train.AdamOptimizer(0.1).minimize(loss)
        saver = v1.train.Saver(sharded=True)
        opened.run(v1.global_variables_initializer())
        for number in (10, 9):
            opened.run(step, {x: IMAGE, labels: [1, 2]})
            saver.save(opened, str(folder / "model.ckpt"), number)
            logits_by_step[number] = opened.run(logits, {x: IMAGE})
    return folder, logits_by_step


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("model.ckpt-10.meta", 10),
        ("model.ckpt-10", 10),
        ("model.ckpt-10.index", 10),
        ("model.ckpt-10.data-00000-of-00001", 10),
        ("", 9),
        ("checkpoint", 9),
    ],
)
def test_each_way_to_name_a_checkpoint(training, name, step):
    folder, logits = training
    assert_computes(import_model(folder / name), {"x:0": IMAGE}, {"logits:0": logits[step]})


def test_upper_case_suffixes(training, tmp_path):
    for part in training[0].glob("model.ckpt-9.*"):
        shutil.copy(part, tmp_path / part.name.upper())
    assert_computes(import_model(tmp_path), {"x:0": IMAGE}, {"logits:0": training[1][9]})


def test_a_part_is_missing(training, tmp_path):
    shutil.copy(training[0] / "model.ckpt-9.meta", tmp_path)
    shutil.copy(training[0] / "model.ckpt-10.index", tmp_path)
    assert "model.ckpt-9.index is missing" in refusal(tmp_path / "model.ckpt-9.meta")
    assert "no graph" in refusal(tmp_path / "model.ckpt-10")
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/elsewhere/model.ckpt-10"')
    assert "model.ckpt-10.meta is missing" in refusal(tmp_path)


def test_the_saver_says_which_key_fills_which_variable(tmp_path):
    with session() as opened:
        a, b = v1.Variable(BIAS, name="a"), v1.Variable(2 * BIAS, name="b")
        partitioner = v1.fixed_size_partitioner(2, axis=2)
        kernel = v1.get_variable("kernel", KERNEL.shape, partitioner=partitioner)
        y = tf.subtract(layer(image_input(), tf.convert_to_tensor(kernel), a), b, "y")
        opened.run(v1.global_variables_initializer())
        v1.train.Saver({"b": a, "a": b, "kernel": kernel}).save(opened, str(tmp_path / "model"))
        expected = opened.run(y, {"x:0": IMAGE})
    assert_computes(import_model(tmp_path / "model.meta"), {"x:0": IMAGE}, {"y:0": expected})


def test_a_graph_that_was_never_frozen():
    with session() as opened:
        layer(image_input(), v1.Variable(KERNEL, name="kernel"), name="y")
    graph_def = opened.graph.as_graph_def()
    assert "node 'kernel' (VarHandleOp): this variable has no stored value" in refusal(graph_def)
    assert_computes(import_model(graph_def, constants={"kernel": KERNEL}), {"x:0": IMAGE}, {"y:0": layer(IMAGE)})


@pytest.mark.parametrize("resource", [False, True])
def test_a_saver_that_reshapes(tmp_path, resource):
    with session() as opened:
        v1.Variable(KERNEL.ravel(), name="kernel")
        opened.run(v1.global_variables_initializer())
        v1.train.Saver().save(opened, str(tmp_path / "model"))
    with session():
        layer(image_input(), v1.Variable(0 * KERNEL, name="kernel", use_resource=resource), name="y")
        v1.train.Saver(reshape=True).export_meta_graph(str(tmp_path / "model.meta"))
    assert_computes(import_model(tmp_path / "model.meta"), {"x:0": IMAGE}, {"y:0": layer(IMAGE)})


@pytest.mark.parametrize("sharded", [False, True])
def test_a_v1_checkpoint(tmp_path, sharded):
    with session() as opened:
        kernel = v1.get_variable("kernel", KERNEL.shape, partitioner=v1.fixed_size_partitioner(2, axis=2))
        y = layer(image_input(), tf.convert_to_tensor(kernel), v1.Variable(0.5), name="y")
        opened.run(v1.global_variables_initializer())
        v1.train.Saver(write_version=1, sharded=sharded).save(opened, str(tmp_path / "model.ckpt"))
        expected = opened.run(y, {"x:0": IMAGE})
    data = tmp_path / ("model.ckpt" + "-00000-of-00001" * sharded)
    for path in (tmp_path, tmp_path / "model.ckpt.meta", data):
        assert_computes(import_model(path), {"x:0": IMAGE}, {"y:0": expected})
    data.write_bytes(data.read_bytes()[9:])
    assert f"the V1 checkpoint {data.name} is cut short" in refusal(tmp_path)
    (tmp_path / "model.ckpt.meta").unlink()
    assert "it is a V1 checkpoint, which holds weights but no graph" in refusal(data)
