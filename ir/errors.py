"""The errors that a model or an option can cause."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Self

from tf2ir.ir.frozen import frozen


@frozen
class Option:
    """A keyword argument of the Python interface, with the value to give it where one is known."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return f"{self.name}={'' if self.value is None else repr(self.value).replace('Ellipsis', '...')}"


class Remedy:
    """The way out of an error, as text and options in turn. The command shows the options as its flags."""

    def __init__(self, *parts: str | Option) -> None:
        self.parts = parts

    def worded(self, format_option: Callable[[Option], str] = str) -> str:
        """The text of the remedy. Adjacent options are joined as Python's arguments, or as a command's."""
        text, separator = "", ", " if format_option is str else " "
        for before, part in pairwise(("", *self.parts)):
            if isinstance(before, Option) and isinstance(part, Option):
                text += separator
            text += part if isinstance(part, str) else format_option(part)
        return text


class ConversionError(Exception):
    """A model, a file or an option was refused. The message names the location, the cause and the way out."""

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

    def at(self, location: str) -> Self:
        """Put a location before the message. Unlike `blaming`, this costs nothing until there is an error."""
        self.args = (f"{location}: {self.cause}",)
        return self

    def worded(self, format_option: Callable[[Option], str]) -> str:
        return self.cause if self.remedy is None else f"{self.cause}; {self.remedy.worded(format_option)}"


class UsageError(ConversionError, ValueError):
    """The call itself is wrong, whatever the model: the command line exits with status 2."""


class InvalidGraphError(ConversionError, ValueError):
    """An op's operands or attributes break its rules."""


class UnknownSizeError(ConversionError):
    """The work needs a size that is known only at run time."""

    remedy: Remedy | None = Remedy("pin the input sizes with ", Option("inputs"))


@contextmanager
def blaming(location: str) -> Iterator[None]:
    """Put a location before the message of any refusal, and turn the system's errors into refusals."""
    try:
        yield
    except ConversionError as error:
        error.at(location)
        raise
    except OSError as error:
        raise ConversionError(f"{location}: cannot read {error.filename or 'it'}: {error.strerror}") from None
    except MemoryError:
        raise ConversionError(f"{location}: there is not enough memory") from None


@contextmanager
def damage(part: str, *others: type[Exception]) -> Iterator[None]:
    """Blame a part of a file for errors of type and form: JSON can hold anything where a list or a number belongs."""
    usual = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError)
    symptoms: tuple[type[Exception], ...] = (*usual, *others)
    try:
        yield
    except ConversionError:
        raise
    except symptoms as error:
        raise ConversionError(f"{part} is damaged: {type(error).__name__}: {str(error)[:200]}") from error


def near_names(name: str, known: Iterable[str]) -> str:
    """A clause that suggests the known names nearest to a mistyped one, or nothing."""
    import difflib

    matches = difflib.get_close_matches(name, list(known), n=3, cutoff=0.5)
    return f"; did you mean {', '.join(map(repr, matches))}?" if matches else ""
