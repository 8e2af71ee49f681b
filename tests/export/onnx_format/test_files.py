"""The bytes, the files and the options."""

import errno
import io
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.export.onnx_format.harness import OPSETS, build, load, weights
from tests.support.graphs import assert_close, assert_same_outputs, random_feeds
from tf2ir.api import write
from tf2ir.export.onnx_format import to_onnx, write_onnx, writer
from tf2ir.ir import ConversionError, Window
from tf2ir.runtime.reference import interpret


@pytest.fixture
def graph():
    def make(b, x):
        y = b.add(b.conv(x, weights(b, 3, 3, 5, 9)), weights(b, 9))
        return b.conv(b.elementwise("relu", y), weights(b, 3, 3, 9, 7))

    return build(make, ["batch", 8, 8, 5])


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setattr(writer, "MAX_MESSAGE_BYTES", 3000)


def assert_runs_as(path, graph):
    feeds = random_feeds(graph, batch=2)
    assert_same_outputs(load(path)(feeds), interpret(graph, feeds))


def test_the_file_is_what_onnx_itself_would_write(graph, tmp_path):
    path = tmp_path / "m.onnx"
    summary = write(graph, path, {"opset": 15, "inputs_as_nchw": ["x0"]})
    assert path.read_bytes() == to_onnx(graph, 15, inputs_as_nchw=["x0"]).SerializeToString()
    assert summary.files == (path,)
    assert summary.op_counts == {"Conv": 2, "Relu": 1, "Transpose": 1}
    assert str({**summary.inputs, **summary.outputs}) == "{'x0': f32[batch, 5, 8, 8], 'y0': f32[batch, 4, 4, 7]}"


def test_each_process_writes_the_same_bytes_without_importing_onnx(tmp_path):
    script = """if True:
        import sys
        from tf2ir import save
        from tf2ir.ir import Builder, ops
        b = Builder()
        x, y = b.input("x", "f4", ["n", "h", "w", 2]), b.input("y", "f4", ["n", "a", "b", 2])
        resized = b.apply(ops.Resize("cubic", "half_pixel", (9, 9), "NHWC"), b.add(x, y))
        save(b.finish({"z": resized}), sys.argv[1])
        assert "onnx" not in sys.modules
    """
    for seed in "12":
        subprocess.run(
            [sys.executable, "-c", script, tmp_path / f"{seed}.onnx"],
            env=os.environ | {"PYTHONHASHSEED": seed},
            check=True,
        )
    assert (tmp_path / "1.onnx").read_bytes() == (tmp_path / "2.onnx").read_bytes()


@pytest.mark.parametrize("opset", OPSETS)
def test_the_ir_version_is_the_lowest(graph, opset):
    model = to_onnx(graph, opset)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", opset)]
    assert model.ir_version == onnx.helper.find_min_ir_version_for(model.opset_import)


@pytest.mark.parametrize(("opset", "advice"), [(10, 11), (29, 28), ("new", 18)])
def test_other_opsets_are_refused_with_the_nearest(graph, tmp_path, opset, advice):
    with pytest.raises(ConversionError, match=f"only 11 to 28; use opset={advice}"):
        write_onnx(graph, tmp_path / "m.onnx", opset)
    assert not list(tmp_path.iterdir())


def test_large_weights_go_to_a_file_beside_the_model(graph, tmp_path, low_limit):
    summary = write_onnx(graph, tmp_path / "m.onnx")
    assert [path.name for path in summary.files] == ["m.onnx", "m.onnx.data"]
    assert summary.files[0].stat().st_size < 1000
    assert_runs_as(summary.files[0], graph)
    with pytest.raises(ConversionError, match=r"2 GB; tf2ir\.save"):
        to_onnx(graph)


@pytest.mark.parametrize("failing", [1, 2])
def test_a_full_disk_leaves_the_old_files(graph, tmp_path, low_limit, monkeypatch, failing):
    old = {"m.onnx": b"old model", "m.onnx.data": b"old weights"}
    for name, content in old.items():
        (tmp_path / name).write_bytes(content)
    calls = []

    def write_until_full(file, pieces):
        calls.append(file.write(b"new"))
        if len(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(writer, "write_pieces", write_until_full)
    with pytest.raises(ConversionError, match="No space left"):
        write_onnx(graph, tmp_path / "m.onnx")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == old


@pytest.mark.parametrize(("groups", "spacing"), [(1, 1), (2, 2)])
def test_a_kernel_is_reordered_a_part_at_a_time(tmp_path, groups, spacing):
    kernel = np.random.default_rng(0).random((3, 1024, 2048), np.float32)
    window = Window.of(1, None, [(2, 2)], None, [spacing])
    graph = build(lambda b, x: b.conv(x, b.constant(kernel), window, groups=groups), [1, 2, 1024 * groups])
    tracemalloc.start()
    write_onnx(graph, tmp_path / "m.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < kernel.nbytes / 3
    assert_runs_as(tmp_path / "m.onnx", graph)


@pytest.mark.parametrize("target", ["v1.onnx", "store/m.onnx", "store/v1.onnx"])
def test_the_weights_follow_an_output_that_is_a_link(graph, tmp_path, low_limit, target):
    (tmp_path / "store").mkdir()
    (link := tmp_path / "m.onnx").symlink_to(target)
    (tmp_path / "m.onnx.data").write_bytes(b"older weights")
    for _ in range(2):
        assert write_onnx(graph, link).files[1] == tmp_path / f"{target}.data"
    assert link.is_symlink()
    assert_runs_as(tmp_path / target, graph)
    feeds = random_feeds(graph, batch=2)
    assert_close(onnxruntime.InferenceSession(link).run(None, feeds)[0], interpret(graph, feeds)["y0"])


def test_the_weights_of_another_model_beside_a_link_are_kept(graph, tmp_path, low_limit):
    (tmp_path / "store").mkdir()
    (tmp_path / "m.onnx").symlink_to("store/v1.onnx")
    (tmp_path / "v1.onnx.data").write_bytes(b"other weights")
    with pytest.raises(ConversionError, match="would be taken for its weights"):
        write_onnx(graph, tmp_path / "m.onnx")
    assert (tmp_path / "v1.onnx.data").read_bytes() == b"other weights"


def test_the_ends_can_be_made_channels_last():
    graph = build(lambda b, x: b.conv(x, weights(b, 4, 3, 2, 2), None, "NCHW", "OIHW"), [1, 3, 5, 6])
    feeds = random_feeds(graph)
    got = load(to_onnx(graph, inputs_as_nhwc=["x0"], outputs_as_nhwc=["y0"]))({"x0": np.moveaxis(feeds["x0"], 1, 3)})
    assert_close(np.moveaxis(got["y0"], 3, 1), interpret(graph, feeds)["y0"])


@pytest.fixture(params=[0, 2**40], ids=["two threads", "one thread"])
def either_writer(request, monkeypatch):
    monkeypatch.setattr("tf2ir.ir.pieces._WORTH_A_THREAD", request.param)


@pytest.mark.parametrize("shape", [(3, 3, 256, 300), (1, 1, 2048, 512), (3, 3, 70_000, 1), (1, 1, 3, 64), (1, 1, 0, 2)])
def test_a_large_transposed_kernel_is_written_in_order(shape, either_writer):
    kernel = np.arange(np.prod(shape), dtype=np.float32).reshape(shape).transpose(3, 2, 0, 1)
    writer.write_pieces(file := io.BytesIO(), [b"a", kernel, b"b", kernel[::-1], b"c"])
    assert file.getvalue() == b"a" + kernel.tobytes() + b"b" + kernel[::-1].tobytes() + b"c"


@pytest.mark.parametrize("room", [0, 3 << 20, (8 << 20) + 1])
def test_a_failed_write_is_raised_wherever_it_falls(room, either_writer):
    class SmallDisk(io.BytesIO):
        def writelines(self, blocks):
            before = self.tell()
            super().writelines(blocks)
            if before <= room < self.tell():
                raise OSError("no space left")

    with pytest.raises(OSError, match="no space"):
        writer.write_pieces(SmallDisk(), [np.zeros(8 << 20, np.uint8), b"end"])
