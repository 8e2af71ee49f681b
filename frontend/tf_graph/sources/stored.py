"""A file that weights are read from on demand."""

from pathlib import Path

import numpy as np

from tf2ir.frontend.tf_graph.sources.tensors import Array
from tf2ir.ir.errors import ConversionError

_LFS_POINTER = b"version https://git-lfs"


def any_case(path: Path) -> Path:
    """The path, or the same with its suffix in upper case if that is the one that exists."""
    upper = path.with_suffix(path.suffix.upper())
    return upper if upper.is_file() and not path.is_file() else path


def read_head(path: Path, size: int = len(_LFS_POINTER)) -> bytes:
    """A file's first bytes. Refuses what a failed download leaves behind."""
    with path.open("rb") as file:
        head = file.read(size)
    if not head:
        raise ConversionError(f"{path.name} is empty")
    if head.startswith(_LFS_POINTER):
        raise ConversionError(f"{path.name} is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")
    return head


class StoredFile:
    """Reads each span straight into an array of its own.

    Views of a mapped file would be misaligned, and would change or crash when the file is overwritten.
    """

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._state = self._current_state()
        self._size = self._unread = self._state[0]

    def read(self, start: int, length: int) -> Array:
        """The bytes of a span, which is read once."""
        name = self._path.name
        if min(start, length) < 0 or start + length > self._size:
            raise ConversionError(
                f"{name} is cut short or damaged: it has {self._size:,} bytes, and a tensor ends at {start + length:,}"
            )
        self._unread -= length
        if self._unread < 0:
            raise ConversionError(f"{name} is damaged: its tensors overlap")
        data = np.fromfile(self._path, np.uint8, length, offset=start)
        if self._current_state() != self._state:
            raise ConversionError(f"{name} changed while it was being read; try again")
        return data

    def _current_state(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns
