import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.support import effort

# TensorFlow's default back end depends on the CPU, and its oneDNN kernels have faults of their own.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# The graphs are tiny, and each worker of a parallel run has a core at most.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("JAX_PLATFORMS", "cpu")


def pytest_addoption(parser):
    parser.addoption("--thorough", type=int, default=1, metavar="N", help="make the property tests N times as long")


def pytest_configure(config):
    effort.set_factor(config.getoption("thorough"))


@pytest.fixture(scope="session")
def _small_model_folder(tmp_path_factory):
    from google.protobuf import text_format
    from tensorflow.core.framework.graph_pb2 import GraphDef

    folder = tmp_path_factory.mktemp("small_model")
    subprocess.run([sys.executable, Path(__file__).parents[1] / "examples/small_model.py"], cwd=folder, check=True)
    graph_def = text_format.Parse((folder / "model.pbtxt").read_text(), GraphDef())
    (folder / "model.pb").write_bytes(graph_def.SerializeToString())
    return folder


@pytest.fixture
def small_model(_small_model_folder, tmp_path, monkeypatch):
    """A fresh working folder that holds the examples' model.pb, model.pbtxt and image.npy."""
    shutil.copytree(_small_model_folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def small_model_scores(_small_model_folder):
    """TensorFlow's result for that model and image."""
    import tensorflow as tf

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString((_small_model_folder / "model.pb").read_bytes()), name="")
        return session.run("scores:0", {"image:0": np.load(_small_model_folder / "image.npy")})


@pytest.fixture(autouse=True)
def _marked_translators_run(request):
    """A test that is marked `translates("Op", ...)` must run the translators of those TensorFlow ops."""
    wanted = {op for mark in request.node.iter_markers("translates") for op in mark.args}
    if not wanted:
        yield
        return
    from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode

    # Each translation ends by asking for the attributes that it did not read.
    with mock.patch.object(TensorFlowNode, "unread", autospec=True, side_effect=TensorFlowNode.unread) as unread:
        yield
    assert wanted <= {call.args[0].op for call in unread.call_args_list}
