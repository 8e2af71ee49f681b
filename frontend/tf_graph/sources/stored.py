"""A file that weights are read from on demand."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from io import BufferedReader
from itertools import accumulate
from pathlib import Path
from threading import Lock, Thread
from typing import TypeAlias

import numpy as np

from tf2ir.frontend.tf_graph.sources.tensors import Array
from tf2ir.ir.buffer_donation import DonatedBytes
from tf2ir.ir.errors import ConversionError

Span: TypeAlias = tuple[int, int]
"""A start and a length, in bytes."""

MAX_BYTES_AHEAD = 256 << 20
"""No more than this is read in vain, where the outputs need only a part of the model."""

_WORTH_A_TASK, _WORTH_A_THREAD = 1 << 17, 1 << 22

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
        self._ahead: dict[Span, _Early] = {}

    def read_ahead(self, spans: Iterable[Span], most_bytes: int = MAX_BYTES_AHEAD) -> None:
        """Start to read the largest spans on another thread, while this one translates the graph."""
        largest = sorted((span for span in spans if span[1] >= _WORTH_A_TASK), key=lambda span: -span[1])
        totals = accumulate(length for _, length in largest)
        chosen = [span for span, total in zip(largest, totals, strict=True) if total <= most_bytes]
        if sum(length for _, length in chosen) >= _WORTH_A_THREAD:
            self._ahead = {span: _Early(span) for span in chosen}
            Thread(target=_read_all, args=(self._path, deque(self._ahead.values())), name="tf2ir").start()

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
        if early is None or (data := early.take()) is None:
            with open(self._path, "rb") as file:
                data = _load(file, start, length)
        if len(data) != length or self._current_state() != self._state:
            raise ConversionError(f"{name} changed while it was being read; try again")
        return data

    def _current_state(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns


class _Early:
    """A span that the other thread reads, unless it is taken before."""

    def __init__(self, span: Span) -> None:
        self._span, self._lock, self._is_taken = span, Lock(), False
        self._data: Array | None = None

    def read(self, file: BufferedReader) -> None:
        with self._lock:
            if not self._is_taken:
                self._data = _load(file, *self._span)

    def take(self) -> Array | None:
        """Waits if the span is being read."""
        with self._lock:
            self._is_taken = True
            return self._data


def _read_all(path: Path, pending: deque[_Early]) -> None:
    """After each system call the thread must wait its turn for the interpreter, so it opens the file once."""
    # Whoever needs a span that is left will meet the error again, and report it.
    with suppress(OSError, OverflowError, MemoryError, ValueError), open(path, "rb") as file:
        while pending:
            pending.popleft().read(file)


def _load(file: BufferedReader, start: int, length: int) -> Array:
    data = DonatedBytes(length, np.uint8)
    file.seek(start)
    return np.asarray(data)[: file.readinto(data.data)]
