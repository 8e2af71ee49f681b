"""How large a constant may be before algebra on it stops describing what floats compute."""

from tf2ir.passes.rounding import LARGEST_GAIN

LARGEST_CANCELLED = 256
"""Adding and removing a term that is this many times what remains is a way to round, which algebra would undo."""


def is_moderate(factor: float) -> bool:
    """Whether a few such factors in a row leave ordinary values far from overflow and underflow."""
    return bool(1 / LARGEST_GAIN <= abs(factor) <= LARGEST_GAIN)
