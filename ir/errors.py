"""The errors that a model or an option can cause."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Self


@dataclass(frozen=True)
class Option:
    """A keyword argument of the Python interface, with the value to give it where one is known."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return f"{self.name}={'' if self.value is None else repr(self.value).replace('Ellipsis', '...')}"


class Remedy:
    """The way out of an error, as text and options in turn. The command spells the options as its flags."""

    def __init__(self, *parts: str | Option) -> None:
        self.parts = parts

    def worded(self, spell: Callable[[Option], str] = str) -> str:
        """Options that stand side by side are joined as Python's arguments, or as a command's."""
        text, between = "", ", " if spell is str else " "
        for before, part in pairwise(("", *self.parts)):
            text += part if isinstance(part, str) else between * isinstance(before, Option) + spell(part)
        return text


class ConversionError(Exception):
    """A model, a file or an option was refused. The message names the place, the cause and the way out."""

    remedy: Remedy | None = None

    def __init__(self, *args: object, remedy: Remedy | None = None) -> None:
        super().__init__(*args)
        if remedy is not None:
            self.remedy = remedy

    def __str__(self) -> str:
        return self.worded(str)

    @property
    def cause(self) -> str:
        """The message without its remedy."""
        return super().__str__()

    def at(self, place: str) -> Self:
        """Put a place before the message. It costs a loop nothing until it fails, unlike `blaming`."""
        self.args = (f"{place}: {self.cause}",)
        return self

    def worded(self, spell: Callable[[Option], str]) -> str:
        return self.cause if self.remedy is None else f"{self.cause}; {self.remedy.worded(spell)}"


class UsageError(ConversionError, ValueError):
    """The call itself is wrong, whatever the model: the command line exits with status 2."""


class InvalidGraphError(ConversionError, ValueError):
    """An op's operands or attributes break its rules."""


class UnknownSizeError(ConversionError):
    """The work needs a size that is known only at run time."""

    remedy: Remedy | None = Remedy("pin the input sizes with ", Option("inputs"))


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Put a place before the message of any refusal, and turn the system's refusals into ours."""
    try:
        yield
    except ConversionError as error:
        error.at(place)
        raise
    except OSError as error:
        raise ConversionError(f"{place}: cannot read {error.filename or 'it'}: {error.strerror}") from None
    except MemoryError:
        raise ConversionError(f"{place}: there is not enough memory") from None


def near_names(name: str, known: Iterable[str]) -> str:
    """A clause that suggests the known names nearest to a mistyped one, or nothing."""
    import difflib

    matches = difflib.get_close_matches(name, list(known), n=3, cutoff=0.5)
    return f"; did you mean {', '.join(map(repr, matches))}?" if matches else ""
