"""Writes a file whole or not at all, and says what it holds."""

import contextlib
import os
import signal
import stat
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tf2ir.ir import ConversionError, Graph, TensorType
from tf2ir.ir.rewriting import all_nodes

_ENDING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGINT")]


class Written(NamedTuple):
    """The inputs and outputs by their names in the file, the count of each op from the commonest, and the files."""

    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    op_counts: Mapping[str, int]
    files: Sequence[Path]

    @classmethod
    def of(cls, graph: Graph, files: Sequence[Path], op_names: Iterable[str] | None = None) -> "Written":
        inputs, outputs = ({name: node.type for name, node in side.items()} for side in (graph.inputs, graph.outputs))
        counts = Counter((node.kind for node in all_nodes(graph) if node.operands) if op_names is None else op_names)
        return cls(inputs, outputs, dict(counts.most_common()), files)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], like: str | os.PathLike[str] | None = None) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends without an error.

    It gets the permissions of the file that it replaces, or else those of `like`, and is private until then.
    """
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".tf2ir-{os.urandom(6).hex()}.partial")
    with unwinding_on_signals():
        try:
            check_output(path)
            if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe must not be replaced
                with open(path, "wb") as file:
                    yield file
                return
            old = next((os.stat(model) for model in (target, like) if model and os.path.isfile(model)), None)
            if target.is_file():
                _drop_from_cache(target)
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if old else 0o666)) as file:
                yield file
            if old:
                _hand_on(old, partial)
            os.replace(partial, target)
        except OSError as error:
            advice = "close what has it open" if isinstance(error, PermissionError) and os.name == "nt" else "make room"
            cause = error.strerror or error
            raise ConversionError(f"cannot write {path}: {cause}; {advice} or choose another place") from None
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()


def _drop_from_cache(path: Path) -> None:
    """Let a new file have the memory that caches the one which it replaces. Fresh memory can cost ten times as much."""
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _hand_on(old: os.stat_result, path: Path) -> None:
    """Give a file another's owner, group and mode. Rights of a group that cannot be kept do not pass to ours."""
    new = path.stat()
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        with contextlib.suppress(OSError):
            os.chown(path, -1, old.st_gid)
            os.chown(path, old.st_uid, -1)
    path.chmod(stat.S_IMODE(old.st_mode) & ~(0 if path.stat().st_gid == old.st_gid else stat.S_IRWXG))


@contextlib.contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """A signal that would end the process at once first runs the block's clean-up. The caller's handlers stay."""
    received: list[int] = []

    def unwind(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in _ENDING_SIGNALS if is_main and signal.getsignal(number) is signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, unwind)
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


def check_output(path: str | os.PathLike[str]) -> None:
    """Refuse a path that no file can be written to. Call it before long work."""
    folder = Path(path).parent
    if not os.path.isdir(folder):
        raise ConversionError(f"cannot write {path}: the folder {folder} does not exist; create it first")
    if os.path.isdir(path):
        raise ConversionError(f"cannot write {path}: it is a folder; name a file")
