"""The shape of each input: the caller's compared with the model's, with a name for every unknown size."""

import re
from collections.abc import Callable

from tf2ir.frontend.options import GivenShape
from tf2ir.ir.errors import ConversionError

_SPATIAL_NAMES = {3: ["length"], 4: ["height", "width"], 5: ["depth", "height", "width"]}


def show_shape(shape: GivenShape) -> str:
    """A shape with -1 for each dynamic dimension."""
    return f"[{','.join('-1' if size is None else str(size) for size in shape)}]"


def check_shape(given: GivenShape, declared: GivenShape | None) -> None:
    """Refuse a number that differs from the model's. A name or None makes a fixed dimension dynamic."""
    if declared is not None and (
        len(given) != len(declared)
        or any(isinstance(a, int) and b not in (None, a) for a, b in zip(given, declared, strict=True))
    ):
        way_out = "; -1 makes a fixed dimension dynamic" if len(given) == len(declared) else ""
        raise ConversionError(f"the shape {show_shape(given)} contradicts the model's {show_shape(declared)}{way_out}")


def name_sizes(
    input_name: str, shape: GivenShape, taken: set[str], is_recurrent: Callable[[], bool] = lambda: False
) -> list[int | str]:
    """Name the unknown sizes, adding to `taken`. Inputs share no name, since nothing says that their sizes agree."""
    stem = re.sub(r"\W", "_", input_name.removesuffix(":0").rpartition("/")[2], flags=re.ASCII)
    is_mask = stem.lower().endswith("mask")  # Results take their sizes from the data, which gets the short names.
    sizes: list[int | str] = []
    for size, role in zip(shape, _roles(shape, is_recurrent), strict=True):
        if size is None:
            size = role if role not in taken and not is_mask else f"{stem}_{role}"
            while size in taken:
                size += f"_{len(taken)}" if size.endswith("_") else "_"
            taken.add(size)
        sizes.append(size)
    return sizes


def _roles(shape: GivenShape, is_recurrent: Callable[[], bool]) -> list[str]:
    if len(shape) == 2:
        return ["batch", "length"]
    if len(shape) not in _SPATIAL_NAMES:
        return ["batch", *(f"size_{axis}" for axis in range(1, len(shape)))][: len(shape)]
    if isinstance(shape[1], int) and shape[-1] is None:
        return ["batch", "channels", *_SPATIAL_NAMES[len(shape)]]
    if len(shape) == 3 and shape[:2] == (None, None) and shape[2] in (1, 3, 4) and not is_recurrent():  # one image
        return ["height", "width", "channels"]
    return ["batch", *_SPATIAL_NAMES[len(shape)], "channels"]
