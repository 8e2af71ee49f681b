import io
import re
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.commands import tf2ir_command
from tests.support.graphs import assert_close
from tf2ir.cli.terminal import progress
from tf2ir.passes.pipeline import PASSES

pytestmark = pytest.mark.usefixtures("small_model")


def echo_model(*types):
    """Write echo.tfir, whose outputs are its inputs a, b and so on."""
    lines = [
        f"{name}: {type} = input('{name}'); output('{name}', {name})" for name, type in zip("ab", types, strict=False)
    ]
    Path("echo.ir").write_text("\n".join(lines))
    assert tf2ir_command("opt", "echo.ir", "-o", "echo.tfir").status == 0


@pytest.mark.parametrize("feed", ["image:0=image.npy", "image=image.npy", "image.npy", "feeds.npz"])
def test_run_gives_tensorflows_numbers(feed, small_model_scores):
    np.savez("feeds.npz", other=np.zeros(1), image=np.load("image.npy"))
    status, out, err = tf2ir_command("run", "model.pb", "--feed", feed, "-o", "out.npz")
    assert (status, err) == (0, "")
    assert out.startswith("scores:0  float32 [1, 10]")
    assert_close(np.load("out.npz")["scores:0"], small_model_scores)


def test_one_npz_feeds_several_inputs():
    echo_model("i32[2]", "bool")
    np.savez("feeds.npz", b=True, a=np.int32([4, 5]))
    assert tf2ir_command("run", "echo.tfir", "--feed", "feeds.npz", "-o", "out.npz").status == 0
    assert {name: array.tolist() for name, array in np.load("out.npz").items()} == {"a": [4, 5], "b": True}


def test_profile_names_the_tensorflow_layers():
    lines = tf2ir_command("run", "model.pb", "--feed", "image.npy", "--profile").out.splitlines()
    assert {"stem", "depthwise", "logits", "scores"} <= {line.split()[-1] for line in lines if "%" in line}


PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 4, 3) * 11


@pytest.mark.parametrize(
    ("type", "flags", "wanted"),
    [
        ("u8[1, h, w, 3]", "", PIXELS[None]),
        ("f32[n, 2, 4, 3]", "--pixel-range -1 1", PIXELS[None] / 127.5 - 1),
        ("f32[1, 3, 2, w]", "--pixel-range 0 1", PIXELS.transpose(2, 0, 1)[None] / 255),
        ("f32[2, 4, 3]", "--pixel-range 0 255 --bgr --mean 1 2 3 --std 2", (PIXELS[..., ::-1] - [1.0, 2, 3]) / 2),
        (
            "u8[1, 2, 2, 3]",
            "--resize",
            np.array(Image.fromarray(PIXELS).resize((2, 2), Image.Resampling.BILINEAR))[None],
        ),
    ],
)
def test_images_are_scaled_as_the_caller_says(type, flags, wanted):
    echo_model(type)
    Image.fromarray(PIXELS).save("cat.PNG")
    assert tf2ir_command("run", "echo.tfir", "--feed", "cat.PNG", "-o", "out.npy", *flags.split()).status == 0
    assert_close(np.load("out.npy"), wanted)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 1, "'image:0' is not fed; the model takes 'image:0': float32 [batch, 32, 32, 3]"),
        ("--feed imag=image.npy", 1, "did you mean 'image:0'"),
        ("--feed missing.npy", 1, "cannot read missing.npy"),
        ("--feed pickled.npy", 1, "holds Python objects"),
        ("--feed cut.npy", 1, "cut.npy is damaged"),
        ("--feed double.npy", 1, "is float64, but the model expects float32"),
        ("--feed model.pbtxt", 1, "feed a .npy, .npz or image file"),
        ("--feed cat.png --pixel-range 0 1", 1, "is 4x2 pixels, but 'image:0' takes 32x32; add --resize"),
        ("--feed cat.png --resize", 2, "--pixel-range 0 1"),
        ("--feed deep.png", 1, "more than 8 bits"),
        ("--feed image.npy --feed image=image.npy", 2, "twice"),
        ("--feed image.npy -o out.txt", 2, ".npz or .npy"),
    ],
)
def test_wrong_feeds_are_refused(line, status, message):
    np.save("pickled.npy", np.array([{}]))
    np.save("double.npy", np.zeros((1, 32, 32, 3)))
    Path("cut.npy").write_bytes(Path("image.npy").read_bytes()[:500])
    Image.fromarray(PIXELS).save("cat.png")
    Image.fromarray(np.full((32, 32), 999, np.uint16)).save("deep.png")
    outcome = tf2ir_command("run", "model.pb", "-o", "out.npz", *line.split())
    assert outcome.status == status
    assert message in outcome.err
    assert not Path("out.npz").exists()


def test_opt_is_text_in_and_text_out(small_model_scores, monkeypatch):
    text = tf2ir_command("opt", "model.pb").out
    Path("windows.ir").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert tf2ir_command("opt", "windows.ir").out == text
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    status, out, err = tf2ir_command("opt", "-", "--passes", "fold_affine,normalize_layout", "--print-after-all")
    assert status == 0
    assert [line for line in err.splitlines() if line.startswith("#")] == [
        "# after fold_affine",
        "# after normalize_layout",
    ]
    assert "layout='NCHW'" in out
    Path("out.ir").write_text(out)
    tf2ir_command("opt", "out.ir", "-o", "out.tfir")
    tf2ir_command("run", "out.tfir", "--feed", "image.npy", "-o", "out.npy")
    assert_close(np.load("out.npy"), small_model_scores)


def test_opt_lists_its_passes_and_refuses_others():
    assert [line.split()[0] for line in tf2ir_command("opt", "--list").out.splitlines()] == list(PASSES)
    assert tf2ir_command("opt", "model.pb", "--passes", "fold").status == 2
    assert "image.npy is not UTF-8 text" in tf2ir_command("opt", "image.npy").err


def test_progress_shows_on_a_terminal_and_is_wiped(monkeypatch):
    drawn = threading.Event()

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def flush(self):
            drawn.set()

    monkeypatch.setattr(sys, "stderr", Terminal())
    with progress("working on " + "a/long/path/" * 9) as shown:
        shown.announce("second step")
        drawn.clear()
        assert drawn.wait(30)
    assert re.search(r"\d s  working on a/long/path.*: second step", sys.stderr.getvalue())
    assert sys.stderr.getvalue().endswith("\r\x1b[K")


def test_a_reference_run_has_no_pass(small_model_scores, monkeypatch):
    monkeypatch.setattr("tf2ir.passes.optimize", None)
    assert tf2ir_command("run", "model.pb", "--feed", "image.npy", "--reference", "-o", "out.npy").status == 0
    assert_close(np.load("out.npy"), small_model_scores)
