"""Writes a file whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tf2ir.ir import ConversionError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends without an error."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".tf2ir-{os.urandom(6).hex()}.partial")
    try:
        check_output(path)
        if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
            with open(target, "wb") as file:
                yield file
            return
        with open(partial, "xb") as file:
            yield file
        if target.exists():
            shutil.copymode(target, partial)
        os.replace(partial, target)
    except OSError as error:
        cause = error.strerror or error
        raise ConversionError(f"cannot write {path}: {cause}; make room or choose another place") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def check_output(path: str | os.PathLike[str]) -> None:
    """Refuse a path that no file can be written to. Call it before long work."""
    folder = Path(path).parent
    if not os.path.isdir(folder):
        raise ConversionError(f"cannot write {path}: the folder {folder} does not exist; create it first")
    if os.path.isdir(path):
        raise ConversionError(f"cannot write {path}: it is a folder; name a file")
