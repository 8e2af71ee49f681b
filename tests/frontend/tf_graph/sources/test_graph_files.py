import os
import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

from tests.frontend.tf_graph.models import (
    IMAGE,
    KERNEL,
    assert_computes,
    frozen_layer,
    layer,
    node_text,
    numbers,
    refusal,
    text_graph,
    v1,
)
from tests.support.graphs import import_model
from tf2ir import ConversionError
from tf2ir.frontend.options import Options
from tf2ir.frontend.tf_graph.importer import Translation
from tf2ir.frontend.tf_graph.sources import load_model

LARGE_KERNEL = numbers(3, 3, 3, 100)  # large enough to be read past the parser
BINARY = frozen_layer(LARGE_KERNEL).SerializeToString()
TEXT = text_format.MessageToString(frozen_layer(LARGE_KERNEL))


def assert_is_the_layer(graph):
    assert_computes(graph, {"x:0": IMAGE}, {"y:0": layer(IMAGE, LARGE_KERNEL, 0.5)})


READABLE = {
    "model.pb": BINARY,
    "MODEL.PB": BINARY,
    "modèle de test (1).pb": BINARY,
    "no_suffix": BINARY,
    "binary.pbtxt": BINARY,
    "saved_model.pb": BINARY,
    "model.pbtxt": TEXT.encode(),
    "text.pb": TEXT.encode(),
    "bom.PBTXT": TEXT.encode("utf-8-sig"),
    "crlf.pbtxt": TEXT.replace("\n", "\r\n").encode(),
    "commented.pbtxt": f"\n# exporté hier\n{TEXT}future {{ field: 1 }}".encode(),
}


@pytest.mark.parametrize("name", READABLE)
def test_a_graph_reads_however_it_was_saved(tmp_path, name):
    (tmp_path / name).write_bytes(READABLE[name])
    assert_is_the_layer(import_model(str(tmp_path / name)))


UNREADABLE = [
    (b"", "empty"),
    (np.random.default_rng(0).bytes(5000), "not a TensorFlow model"),
    (bytes(5000), "not a TensorFlow model"),
    (BINARY[:5000], "cut short"),
    (TEXT[:5000].encode(), "cut short"),
    (b"Not Found", "not a TensorFlow graph"),
    (b"a { " * 5000, "nested past the limit"),
    (b"# nothing\n", "no nodes"),
    (TEXT.encode("utf-16"), "UTF-16"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n", "git lfs pull"),
    (b"\x1c\0\0\0TFL3" + bytes(100), "schema has the version 0"),
    (b"\x08\x08\x12\x02tf\x3a\x03\x12\x01g\x42\x02\x10\x12", "ONNX"),
    (b"\n<!DOCTYPE html><html>", "web page"),
    (b"\x1f\x8b\x08" + bytes(50), "archive"),
]


@pytest.mark.parametrize(("content", "cause"), UNREADABLE, ids=[cause for _, cause in UNREADABLE])
def test_another_kind_of_file_is_named(tmp_path, content, cause):
    path = tmp_path / "model.pb"
    path.write_bytes(content)
    where, _, message = refusal(path).partition(": ")
    assert where == str(path)
    assert cause in message


def test_a_wrong_path_gets_the_likely_one(tmp_path):
    (tmp_path / "model.pb").write_bytes(BINARY)
    assert "did you mean 'model.pb'" in refusal(tmp_path / "modle.pb")
    assert "name one of model.pb" in refusal(tmp_path)
    assert "no such file" in refusal(tmp_path / "a" / "b.pb")
    assert "path is empty" in refusal("")
    assert "no such file" in refusal("a\0b")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "model.pb")
    assert "not a regular file" in refusal(tmp_path / "model.pb")


def test_weights_are_held_once_aligned_and_outlive_the_file(tmp_path):
    weights = numbers(1000, 1000)
    with tf.Graph().as_default() as graph:
        tf.matmul(v1.placeholder(tf.float32, [1, 1000], "odd"), weights)
    path = tmp_path / "model.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    import_model(path)
    tracemalloc.start()
    imported = import_model(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    path.write_bytes(b"gone")
    (held,) = [node.constant for node in imported.nodes if node.constant is not None]
    assert peak < 1.2 * weights.nbytes
    assert held.flags.aligned
    np.testing.assert_array_equal(held, weights)


def test_a_file_that_changes_while_it_is_read_is_refused(tmp_path):
    path = tmp_path / "model.pb"
    path.write_bytes(BINARY)
    model = load_model(path)
    path.write_bytes(bytes(len(BINARY) + 1))
    with pytest.raises(ConversionError, match="changed while"):
        Translation(model, Options.of()).finish()


@pytest.mark.parametrize("is_changed", [False, True])
def test_weights_that_are_read_ahead_are_the_files(tmp_path, monkeypatch, is_changed):
    monkeypatch.setattr("tf2ir.frontend.tf_graph.sources.stored._WORTH_A_THREAD", 1)
    weights = {f"w{k}:0": numbers(400, 400 + k) + k for k in range(8)}
    with tf.Graph().as_default() as graph:
        for name, value in weights.items():
            tf.constant(value, name=name[:-2])
    path = tmp_path / "model.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    translate = partial(Translation, load_model(path), Options.of(outputs=weights))
    if is_changed:
        path.write_bytes(b"gone")
        with pytest.raises(ConversionError, match="changed while"):
            translate().finish()
    else:
        assert_computes(translate().finish(), {}, weights)


def test_a_graph_def_is_left_as_it_was():
    graph_def = frozen_layer()
    del next(node for node in graph_def.node if node.op == "Conv2D").attr["dilations"]
    before = graph_def.SerializeToString(deterministic=True)
    assert_computes(import_model(graph_def), {"x:0": IMAGE}, {"y:0": layer(IMAGE, KERNEL, 0.5)})
    assert graph_def.SerializeToString(deterministic=True) == before


def test_converting_a_file_imports_no_heavy_package(tmp_path):
    (tmp_path / "model.pb").write_bytes(BINARY)
    script = """
import sys
from tf2ir import convert
convert("model.pb")
print(sorted({"tensorflow", "keras", "onnx"} & sys.modules.keys()))
"""
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert printed.stdout == "[]\n"


def test_a_constant_ignores_an_input_that_is_not_in_the_graph():
    graph_def = text_graph(filled("one", 2), node_text("y", "Add", "x", "one"))
    graph_def.node[1].input.append("lost")
    assert_computes(import_model(graph_def, outputs="y"), {"x:0": numbers(2)}, {"y": numbers(2) + 1})


def filled(name, size):
    tensor = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ dim {{ size: {size} }} }} float_val: 1 }}"
    return node_text(name, "Const", value=tensor)


def test_huge_declared_constants_are_refused_naming_the_limit(monkeypatch):
    message = refusal(text_graph(filled("huge", 10**12)), outputs="huge")
    assert "node 'huge' (Const)" in message
    assert "limit" in message
    monkeypatch.setattr("tf2ir.frontend.tf_graph.sources.model.MAX_REPEATED_BYTES", 1000)
    many = text_graph(filled("a", 200), filled("b", 200))
    assert import_model(many, outputs="a").outputs["a"].shape == (200,)
    assert "together" in refusal(many, outputs=["a", "b"])


def test_computed_constants_are_limited_by_the_size_of_the_stored_ones(monkeypatch):
    def negated(first, times, op="Neg"):
        nodes = [node_text(f"n{k + 1}", op, f"n{k}") for k in range(times)]
        return text_graph(first, *nodes, node_text("y", "Identity", f"n{times}"))

    monkeypatch.setattr("tf2ir.frontend.tf_graph.evaluation.growth.MAX_COMPUTED_BYTES", 1000)
    stored = filled("n0", 100).replace("float_val: 1", f"float_val: {list(range(100))}")
    assert import_model(negated(stored, 18), outputs="y").outputs["y"].constant[7] == 7
    assert "node 'n19' (Neg): the constants that the graph computes" in refusal(negated(stored, 19), outputs="y")
    assert "node 'n3' (Neg)" in refusal(negated(filled("n0", 100), 18), outputs="y")
    assert import_model(negated(filled("n0", 100), 18, "Squeeze"), outputs="y").outputs["y"].shape == (100,)


def test_deeply_nested_messages_are_refused_naming_the_limit(tmp_path):
    graph_def = text_graph()
    attribute = graph_def.node[0].attr["nested"]
    for _ in range(60):
        attribute = attribute.func.attr["nested"]
    attribute.i = 1
    (tmp_path / "model.pb").write_bytes(graph_def.SerializeToString())
    assert "limit of 100 levels" in refusal(tmp_path / "model.pb")


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([("a", "Add", "x", "b"), ("b", "Neg", "a"), ("y", "Neg", "b")], "cycle through node 'b'"),
        ([("a", "Add", "x", "b"), ("b", "Neg", "a")], "cycle through node"),
        ([("a", "Neg", "b"), ("b", "Neg", "a")], "cycle through node"),
        ([("y", "Add", "x", "lost")], "node 'y' (Add): its input 'lost' is not in the graph"),
        ([("y", "Neg", "x:3")], "node 'x' (Placeholder): it has no result 3"),
        ([("y", "Identity"), ("z", "Add", "x", "y")], "node 'y' (Identity): it has no input"),
        ([("y", "Neg", "x"), ("y", "Abs", "x")], "two nodes are named 'y'"),
        ([("y", "Conv2D", "x", "x")], "node 'y' (Conv2D): "),
    ],
)
def test_a_broken_graph_is_refused_by_node(nodes, cause):
    assert cause in refusal(text_graph(*(node_text(*node) for node in nodes)))
