"""Bad and unusual files, given to the real commands in a process that has 4 GiB of address space."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx.helper
import pytest
import tensorflow as tf
from google.protobuf import text_format

import tf2ir
from tests.frontend.tf_graph.models import (
    IMAGE,
    KERNEL,
    call,
    frozen_layer,
    function_text,
    layer,
    node_text,
    text_graph,
)

resource = pytest.importorskip("resource")

BINARY = frozen_layer().SerializeToString()
TEXT = text_format.MessageToString(frozen_layer())
SHARD = "variables/variables.data-00000-of-00001"
WRITES = {"convert": ["-o", "old.tfir"], "inspect": ["--json", "--html", "old.html"]}
both_commands = pytest.mark.parametrize("command", WRITES)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("old.tfir", "old.html"):
        (tmp_path / name).write_text("old")
    return tmp_path


def run_capped(*arguments, file_size=resource.RLIM_INFINITY):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))

    line = [sys.executable, "-B", "-m", "tf2ir", *arguments]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread reserves address space
    return subprocess.run(line, capture_output=True, text=True, preexec_fn=cap, env=environment)


def assert_refused(folder, cause, *arguments, **limits):
    before = sorted(folder.iterdir())
    done = run_capped(*arguments, **limits)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("tf2ir: error: ")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
    assert sorted(folder.iterdir()) == before
    assert [(folder / name).read_text() for name in ("old.tfir", "old.html")] == ["old", "old"]


def calling(callees, last=""):
    """A graph that calls f0, where function k calls the functions `callees[k]` in turn."""
    functions = []
    for k, listed in enumerate(callees):
        calls = [call(f"c{n}", f"f{to}", f"c{n - 1}:output:0" if n else "a") for n, to in enumerate(listed)]
        functions.append(function_text(f"f{k}", *calls, result=f"c{len(calls) - 1}:output:0"))
    return text_graph(call("y", "f0", "x"), library=" ".join([*functions, last])).SerializeToString()


def repeated_constant(rows, copies=0):
    shape = f"tensor_shape {{ dim {{ size: {rows} }} dim {{ size: 2 }} }}"
    first = node_text("n0", "Const", value=f"tensor {{ dtype: DT_FLOAT {shape} float_val: [1, 2] }}")
    chain = [node_text(f"n{k + 1}", "Neg", f"n{k}") for k in range(copies)]
    return text_graph(first, *chain, node_text("y", "Add", "x", f"n{copies}")).SerializeToString()


BAD_FILES = {
    "not a TensorFlow model": np.random.default_rng(0).bytes(100_000),
    "cut short": BINARY[:-150],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "its schema has the version 0": b"\x1c\0\0\0TFL3" + bytes(100),
    "an ONNX model": onnx.helper.make_model(onnx.helper.make_graph([], "empty", [], [])).SerializeToString(),
    "'f0' calls itself": calling([[0]]),
    "limit of 1,000,000 nodes": calling([[k + 1] * 2 for k in range(40)], function_text("f40", result="a")),
    "together is 1 GiB": repeated_constant(10**12),
    "computes pass the limit of 1 GiB": repeated_constant(10**7, copies=400),
}


@both_commands
@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused(folder, command, cause):
    (folder / "model.pb").write_bytes(BAD_FILES[cause])
    assert_refused(folder, cause, command, "model.pb", *WRITES[command])


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    module = tf.Module()
    module.kernel = tf.Variable(KERNEL)
    module.serve = tf.function(lambda x: layer(x, module.kernel), [tf.TensorSpec(IMAGE.shape)])
    tf.saved_model.save(module, path := tmp_path_factory.mktemp("saved"))
    return path


@both_commands
@pytest.mark.parametrize("cause", ["is missing", "fails its checksum"])
def test_a_bad_shard_is_refused(folder, saved_model, command, cause):
    shard = shutil.copytree(saved_model, folder / "saved") / SHARD
    if cause == "is missing":
        shard.unlink()
    else:
        shard.write_bytes(b"damage" + shard.read_bytes()[6:])
    assert_refused(folder, cause, command, "saved", *WRITES[command])


@both_commands
def test_an_output_folder_that_is_missing_or_full(folder, command):
    (folder / "model.pb").write_bytes(BINARY)
    *flags, name = WRITES[command]
    assert_refused(folder, "the folder lost does not exist", command, "model.pb", *flags, f"lost/{name}")
    assert_refused(folder, f"cannot write {name}", command, "model.pb", *flags, name, file_size=200)


def assert_converts(path, x, expected):
    converted, inspected = (run_capped(command, path, *flags) for command, flags in WRITES.items())
    assert (converted.returncode, converted.stderr, inspected.returncode, inspected.stderr) == (0, "", 0, "")
    assert json.loads(inspected.stdout)["problem"] is None
    (result,) = tf2ir.run(tf2ir.load("old.tfir"), {"x:0": x}).values()
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)


UNUSUAL_FILES = {
    "text from Windows.pb": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "Modèle d'été.PB": BINARY,
    "MODEL.PBTXT": TEXT.encode(),
}


@pytest.mark.parametrize("name", UNUSUAL_FILES)
def test_an_unusual_file_converts(folder, name):
    (folder / name).write_bytes(UNUSUAL_FILES[name])
    assert_converts(name, IMAGE, layer(IMAGE, KERNEL, 0.5))


def test_a_chain_of_30000_nodes_converts(folder):
    graph_def = text_graph()
    for k in reversed(range(30_001)):
        graph_def.node.add(name=f"n{k}", op="Identity" if k % 10 else "Neg", input=[f"n{k - 1}" if k else "x"])
    (folder / "model.pb").write_bytes(graph_def.SerializeToString())
    assert_converts("model.pb", np.float32([1, -2]), [-1, 2])
