"""Runs commands, and measures their time and their peak memory.

A child's peak starts from its parent's, so a script that measures memory loads no model itself.
"""

import os
import subprocess
import sys
import tempfile
import time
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
