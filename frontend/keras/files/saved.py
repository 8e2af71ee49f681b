"""What every kind of file gives, and the limits that they share."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf2ir.frontend.keras.config import Layer
from tf2ir.frontend.keras.files.detection import Form
from tf2ir.frontend.keras.writer import Writer
from tf2ir.ir import ConversionError

MAX_CONFIG_BYTES = 64 << 20
_FREE_BYTES, _MAX_GROWTH = 256 << 20, 20
WEIGHTS_ONLY = "it holds weights but no model; build the model in Python, load them, and pass it to tf2ir.convert"


@dataclass
class Saved:
    """A file's model, with its weights given to its layers."""

    path: Path
    form: Form
    writer: Writer
    model: Layer


class Allowance:
    """How many bytes a file of this size may still unpack to."""

    def __init__(self, size: int) -> None:
        self._left = _FREE_BYTES + _MAX_GROWTH * size

    def take(self, count: int) -> None:
        self._left -= count
        if self._left < 0:
            raise ConversionError(
                f"it unpacks past the limit of {_FREE_BYTES >> 20} MiB and {_MAX_GROWTH} times its own size; if you "
                "trust it, save it again without compression"
            )


def parse_json(text: str | bytes) -> Any:
    if len(text) > MAX_CONFIG_BYTES:
        raise ConversionError(f"the limit for a config is {MAX_CONFIG_BYTES >> 20} MiB")
    try:
        return json.loads(text)
    except RecursionError:
        raise ConversionError("its config is nested too deeply to be a Keras model's") from None
    except ValueError as error:
        raise ConversionError(f"its config is not JSON, or is cut short or damaged: {error}") from None
