"""Rounds float32 to fewer significant bits by arithmetic, which no engine can skip as it may a cast."""

import numpy as np

from tf2ir.ir.terms import Term

_LARGEST = float(np.finfo(np.float32).max)


def high_part(x: Term, bits: int) -> Term:
    """Veltkamp's split. The clip lets infinity through, and keeps a compiler from fusing the product into a sum."""
    spread = (x * (2.0 ** (24 - bits) + 1)).apply("clip", -_LARGEST, _LARGEST)
    return spread - (spread - x)
