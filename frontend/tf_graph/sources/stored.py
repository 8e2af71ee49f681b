"""A file that weights are read from on demand."""

from collections.abc import Iterable
from io import BufferedReader
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from tf2ir.frontend.tf_graph.sources.tensors import Array
from tf2ir.ir.buffer_donation import DonatedBytes
from tf2ir.ir.errors import ConversionError

if TYPE_CHECKING:
    from concurrent.futures import Future

Span: TypeAlias = tuple[int, int]
"""A start and a length, in bytes."""

MAX_BYTES_AHEAD = 256 << 20
"""No more than this is read in vain, where the outputs need only a part of the model."""

_WORTH_A_TASK, _WORTH_A_THREAD = 1 << 17, 1 << 24

OLD_TFJS_GRAPH = "tensorflowjs_model.pb"
"""Up to version 0.15, TensorFlow.js had a binary graph, whose constants would read as zeros."""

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
        self._ahead: dict[Span, Future[Array]] = {}

    def read_ahead(self, spans: Iterable[Span], most_bytes: int = MAX_BYTES_AHEAD) -> None:
        """Start to read the largest spans on another thread, while this one translates the graph."""
        largest = sorted((span for span in spans if span[1] >= _WORTH_A_TASK), key=lambda span: -span[1])
        totals = accumulate(length for _, length in largest)
        chosen = [span for span, total in zip(largest, totals, strict=True) if total <= most_bytes]
        if sum(length for _, length in chosen) >= _WORTH_A_THREAD:
            from concurrent.futures import ThreadPoolExecutor

            # After each system call the thread must wait its turn for the interpreter, so it opens the file once.
            reader, file = ThreadPoolExecutor(1, "tf2ir"), self._path.open("rb")
            self._ahead = {span: reader.submit(_load, file, *span) for span in chosen}
            reader.submit(file.close)
            reader.shutdown(wait=False)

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
        early = self._ahead.pop((start, length), None)
        if early is None or early.cancel():
            with self._path.open("rb") as file:
                data = _load(file, start, length)
        else:
            data = early.result()
        if len(data) != length or self._current_state() != self._state:
            raise ConversionError(f"{name} changed while it was being read; try again")
        return data

    def _current_state(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns


def _load(file: BufferedReader, start: int, length: int) -> Array:
    data = DonatedBytes(length, np.uint8)
    file.seek(start)
    return np.asarray(data)[: file.readinto(data.data)]
