"""Runs commands, and measures their time and their peak memory.

A child's peak starts from its parent's, so a script that measures memory loads no model itself.
"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import NamedTuple

TF2IR = (sys.executable, "-m", "tf2ir")


class Usage(NamedTuple):
    seconds: float
    megabytes: float


def wait(process):
    """Wait for a process, and give its peak resident memory in MB."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def medians(commands, rounds):
    """The median usage of each command, when they take turns after one to warm up."""
    _, *turns = ([measure(*command) for command in commands] for _ in range(1 + rounds))
    return [Usage(*map(median, zip(*runs, strict=True))) for runs in zip(*turns, strict=True)]


def succeeds(*command):
    return not subprocess.run(command, capture_output=True, check=False).returncode


def compile_package():
    """An installed package has its byte code, but a checkout may not."""
    package = Path(find_spec("tf2ir").origin).parent
    for folder in (package, *filter(Path.is_symlink, package.iterdir())):
        compileall.compile_dir(folder, quiet=2)


def measure(*command):
    """Run a command, whose output is shown only if it fails."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        megabytes = wait(process)
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{log.read()[-2000:]}")
    return Usage(seconds, megabytes)
