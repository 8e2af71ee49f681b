"""What the commands show besides their results."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping

from tf2ir.ir import TensorType

_REDRAW_SECONDS = 0.25


def printable(text: str) -> str:
    """Text with its control characters escaped, so that a name in a model cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def print_lines(heading: str, lines: Iterable[str]) -> None:
    for index, line in enumerate(lines):
        print(printable(f"{'' if index else heading:8} {line}"))


def print_types(heading: str, types: Mapping[str, TensorType]) -> None:
    print_lines(heading, (f"{name}  {type.dtype} {list(type.shape)}" for name, type in types.items()))


def file_size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000 or unit == "GB":
            break
        count /= 1000
    return f"{count:.0f} {unit}" if unit == "bytes" else f"{count:.1f} {unit}"


class Progress:
    """The line that a terminal shows during long work. Set `detail` to say how far it is."""

    def __init__(self, task: str) -> None:
        self.task, self.detail = task, ""
        self.start = time.perf_counter()

    def announce(self, step: str) -> None:
        self.detail = step

    def redraw_until(self, done: threading.Event) -> None:
        while not done.wait(_REDRAW_SECONDS):
            line = f"{time.perf_counter() - self.start:.0f} s  {self.task[:40]}{self.detail and ': '}{self.detail}"
            print(f"\r\x1b[K{printable(line)[:79]}", end="", file=sys.stderr, flush=True)
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(task: str, verbose: object = False) -> Iterator[Progress]:
    """Show a task while it runs, on a terminal only. With `verbose`, log its time when it ends."""
    shown, done = Progress(task), threading.Event()
    drawer = threading.Thread(target=shown.redraw_until, args=[done], daemon=True)
    if sys.stderr.isatty():
        drawer.start()
    try:
        yield shown
    finally:
        done.set()
        if drawer.ident:
            drawer.join()
    if verbose:
        print(f"tf2ir: {printable(task)}: {time.perf_counter() - shown.start:.2f} s", file=sys.stderr)
