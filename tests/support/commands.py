"""Runs the command line in this process."""

import contextlib
import io
from typing import NamedTuple

from tf2ir.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def tf2ir_command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.getvalue(), err.getvalue())
