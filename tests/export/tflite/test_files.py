"""The file itself: its signature, shapes, buffers and versions, and how the command writes and verifies it."""

import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

import tf2ir
from tests.export.onnx_format.harness import build, weights
from tests.export.tflite.models import block
from tests.export.tflite.running import OP_NAMES, Lite
from tests.frontend.tflite.random_layers import LAYERS, random_layer
from tests.support.commands import tf2ir_command
from tests.support.graphs import assert_same_outputs, random_feeds
from tf2ir.export.tflite import encoding
from tf2ir.ir import Builder, Window, ops


def network(shape=("n", 5, 6, 3)):
    return build(lambda b, x: block(b, x, "NHWC"), list(shape))


def test_the_signature_and_the_tensors_have_the_names_of_the_graph():
    b = Builder()
    x, _ = b.input("in:0", np.float32, [2]), b.input("unused ü", np.int32, [])
    y = b.add(x, x)
    file = Lite(b.finish({"sum": y, "again": y, "in:0": x, "fixed": b.constant([1, 2], np.int32)})).check()
    (signature,) = file.model.signatureDefs
    assert [port.name.decode() for port in signature.inputs] == ["in:0", "unused ü"]
    assert [port.name for port in signature.outputs] == [b"sum", b"again", b"in:0", b"fixed"]
    assert [file.main.tensors[index].name for index in file.main.outputs] == [b"sum", b"again", b"in:0_1", b"fixed"]


def test_dynamic_dimensions_are_in_the_shape_signature():
    file = Lite(network(("n", "h", 6, 3)))
    x, y = (file.main.tensors[index] for index in (*file.main.inputs, *file.main.outputs))
    assert [list(sizes) for sizes in (x.shape, x.shapeSignature)] == [[1, 1, 6, 3], [-1, -1, 6, 3]]
    assert [list(sizes) for sizes in (y.shape, y.shapeSignature)] == [[1, 2, 12, 2], [-1, -1, 12, 2]]
    file.check(*(random_feeds(file.graph, n=n, h=h) for n, h in ((2, 5), (1, 3), (3, 8))))


def test_a_file_that_needs_larger_sizes_than_1_is_prepared_at_some():
    file = Lite(build(lambda b, x: b.conv(x, weights(b, 7, 7, 1, 2)), ["n", "h", "w", 1])).check(n=2, h=9, w=7)
    assert list(file.main.tensors[0].shape) == [1, 8, 8, 1]
    litert.Interpreter(model_content=file.content).allocate_tensors()


@pytest.mark.parametrize("kernels", ["BUILTIN_REF", "BUILTIN"])
def test_the_file_fails_on_sizes_that_the_graph_refuses(kernels):
    """LiteRT would broadcast each of these."""
    for second in ("n", "m"):
        run = Lite(build(lambda b, x, y: b.add(x, y), ["n", 2], [second, 2])).runner(kernels)
        assert run(x0=np.ones((3, 2), np.float32), x1=np.ones((3, 2), np.float32))["y0"].sum() == 12
        with pytest.raises(RuntimeError, match="out of bounds"):
            run(x0=np.ones((3, 2), np.float32), x1=np.ones((1, 2), np.float32))


def test_buffers_are_aligned_and_the_bytes_are_repeatable():
    file = Lite(network())
    assert Lite(file.graph).content == file.content
    model, start = schema.Model.GetRootAs(file.content), np.frombuffer(file.content, np.uint8).ctypes.data
    buffers = [model.Buffers(index).DataAsNumpy() for index in range(1, model.BuffersLength())]
    assert len(buffers) > 6
    assert {(data.ctypes.data - start) % 16 for data in buffers} == {0}


def test_weights_that_do_not_fit_follow_the_flatbuffer(monkeypatch, tmp_path):
    monkeypatch.setattr(encoding, "MAX_FLATBUFFER_BYTES", 3000)
    file = Lite(network()).check(n=2)
    assert all(buffer.data is None and buffer.offset % 16 == 0 < buffer.size for buffer in file.model.buffers[1:])
    (path := tmp_path / "model.tflite").write_bytes(file.content)
    feeds = random_feeds(file.graph, n=2)
    assert_same_outputs(tf2ir.run(tf2ir.convert(path), feeds), tf2ir.run(file.graph, feeds), by_largest=True)


def versions(file):
    return {OP_NAMES[code.builtinCode]: code.version for code in file.model.operatorCodes}


def test_each_op_has_the_lowest_version_that_holds_it():
    def make(b, x, wide):
        return [
            b.conv(x, weights(b, 1, 1, 2, 4), groups=2),
            b.conv(x, weights(b, 2, 2, 1, 4), Window.of(2, dilations=(2, 1)), groups=4),
            b.dot(x, weights(b, 4, 2)),
            b.apply(ops.Resize("linear", "half_pixel", (3, 4), "NHWC"), x),
            b.apply(ops.Resize("nearest", "asymmetric", (3, 4), "NHWC"), x),
            b.mul(wide, wide),
            b.cast(wide, np.int8),
        ]

    assert versions(Lite(build(make, [1, 5, 5, 4], (np.int64, [2]))).check()) == {
        "CONV_2D": 6,
        "DEPTHWISE_CONV_2D": 2,
        "FULLY_CONNECTED": 5,
        "MUL": 5,
        "CAST": 3,
        "RESIZE_BILINEAR": 3,
        "RESIZE_NEAREST_NEIGHBOR": 1,
    }


def test_an_int8_layer_has_the_version_of_its_kernel(tmp_path):
    seed = next(seed for seed, (name, dtype, _) in enumerate(LAYERS) if (name, dtype) == ("DEPTHWISE_CONV_2D", np.int8))
    assert versions(Lite(tf2ir.convert(random_layer(seed).save(tmp_path)))) == {"DEPTHWISE_CONV_2D": 3}


def test_writing_imports_neither_tensorflow_nor_litert(tmp_path):
    tf2ir.save(network(), source := tmp_path / "model.tfir")
    program = "import sys, tf2ir; tf2ir.save(tf2ir.load(sys.argv[1]), sys.argv[2]); print(*sys.modules)"
    command = [sys.executable, "-c", program, source, tmp_path / "model.tflite"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not {"tensorflow", "ai_edge_litert", "onnx"} & set(imported)
    assert (tmp_path / "model.tflite").read_bytes() == Lite(tf2ir.load(source)).content


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_the_command_verifies_the_file_on_litert(dtype, tmp_path):
    source = tmp_path / "model.tflite"
    if dtype == np.int8:
        random_layer(0).save(tmp_path)
    else:
        tf2ir.save(network(), source)
    outcome = tf2ir_command("convert", source, "-o", tmp_path / "again.tflite", "--verify")
    assert outcome.status == 0
    assert "CONV_2D" in outcome.out
    assert "on LiteRT" in outcome.out
