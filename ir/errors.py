"""The errors that a model or an option can cause."""

import difflib
from collections.abc import Iterable


class ConversionError(Exception):
    """A model, a file or an option was refused. The message names the place, the cause and the way out."""


class UsageError(ConversionError, ValueError):
    """The call itself is wrong, whatever the model: the command line exits with status 2."""


class InvalidGraphError(ConversionError, ValueError):
    """An op's operands or attributes break its rules."""


class UnknownSizeError(ConversionError):
    """The work needs a size that is known only at run time."""

    def __str__(self) -> str:
        return f"{self.args[0]}; pin the input sizes with --inputs 'NAME[1,224,224,3]'"


def near_names(name: str, known: Iterable[str]) -> str:
    """A clause that suggests the known names nearest to a mistyped one, or nothing."""
    matches = difflib.get_close_matches(name, list(known), n=3, cutoff=0.5)
    return f"; did you mean {', '.join(map(repr, matches))}?" if matches else ""
