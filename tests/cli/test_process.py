"""The command as a process: its signals, its streams and the permissions of its files."""

import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tf2ir.export.files import replacing

pytestmark = [pytest.mark.usefixtures("small_model"), pytest.mark.skipif(os.name != "posix", reason="needs POSIX")]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_in_the_middle_of_a_write_leaves_only_the_old_file(name):
    Path("old.tfir").write_text("old")
    before = sorted(os.listdir())
    script = (
        "import signal, tf2ir, tf2ir.ir.archive as archive;"
        f"signal.signal(signal.{name}, signal.SIG_DFL);"
        f"archive.write_archive = lambda graph, file: signal.raise_signal(signal.{name});"
        "tf2ir.save(tf2ir.ir.Builder().finish({}), 'old.tfir')"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.Signals[name]
    assert (sorted(os.listdir()), Path("old.tfir").read_text()) == (before, "old")


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_new_content_is_never_more_readable_than_the_old(mode):
    Path("old").touch()
    Path("old").chmod(mode)
    if os.geteuid() == 0:
        os.chown("old", 1234, 5678)
    before = os.stat("old")
    with replacing("old") as file, replacing("old.data", like="old") as beside:
        assert [stat.S_IMODE(os.fstat(opened.fileno()).st_mode) for opened in (file, beside)] == [0o600] * 2
    for after in map(os.stat, ("old", "old.data")):
        assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)


@pytest.mark.parametrize(
    ("streams", "status", "message"),
    [
        (">&-", 0, ""),
        ("<&- >&- 2>&-", 0, ""),
        ("1<model.pb", 1, "tf2ir: error: cannot use standard output: Bad file descriptor\n"),
    ],
)
def test_streams_that_cannot_be_written(streams, status, message):
    line = f'"$0" -m tf2ir convert model.pb -o m.onnx {streams}'
    done = subprocess.run(["sh", "-c", line, sys.executable], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (status, message)
    assert Path("m.onnx").stat().st_size


def test_a_fork_while_another_thread_converts_has_its_collector():
    script = """if True:
        import gc, os, threading, tf2ir
        inside, forked = threading.Event(), threading.Event()
        tf2ir.register_op("Softmax")(lambda b, node, x: (inside.set(), forked.wait(), x)[-1])
        threading.Thread(target=tf2ir.convert, args=["model.pb"]).start()
        assert inside.wait(60)
        if os.fork() == 0:
            os._exit(not gc.isenabled())
        forked.set()
        print(os.wait()[1])"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "0\n"
