"""Measures how far the source's runtime differs from itself: on its other kernels, and on inputs moved by one bit."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import cycle, islice

import numpy as np

from tf2ir.export.engines import silenced
from tf2ir.frontend.reader import Reference
from tf2ir.ir import ConversionError, ops
from tf2ir.ir.tensor_type import Array
from tf2ir.verification.comparison import holds_bfloat16

MARGIN = 2
"""A right conversion is one more draw from the same distribution, so it can pass the largest of a few others."""
_DRAWS = 18

Values = Mapping[str, Array]


def other_results(
    reference: Reference, given: Values, wanted: Collection[str], groups: Sequence[Values], other_kernels: bool = True
) -> Iterator[Values]:
    """Results that are as right as the source's usual ones. The `groups` of tensors take turns at being moved."""
    if other_kernels:
        with silenced():
            results = list(reference.run_on_other_kernels(given, wanted))
        yield from results
    rng = np.random.default_rng(0)
    for group in islice(cycle(filter(None, groups)), _DRAWS):
        moved = {
            name: _moved(x, name in reference.bfloat16_tensors and holds_bfloat16(x), rng) for name, x in group.items()
        }
        with contextlib.suppress(ConversionError):
            with silenced():
                result = reference.run({**given, **moved}, wanted)
            yield {**result, **moved}


def measure(
    errors: Mapping[str, float], results: Iterator[Values], distances: Callable[[Values], Mapping[str, float]]
) -> dict[str, float]:
    """The spread for each of the `errors`. Each result costs a run of the source, so it stops when all are covered."""
    spreads = dict.fromkeys(errors, 0.0)
    for found in map(distances, results):
        for name, error in errors.items():
            if math.isfinite(found[name]) or not math.isfinite(error):  # One NaN must not excuse every error.
                spreads[name] = max(spreads[name], found[name])
        if all(is_within(errors[name], spread) for name, spread in spreads.items()):
            break
    return spreads


def is_within(error: float, spread: float) -> bool:
    return error <= MARGIN * spread


def accumulates(op: ops.Op) -> bool:
    """Whether the order in which a kernel takes its terms changes the op's result."""
    if isinstance(op, ops.Reduce | ops.Pool):
        return op.kind not in ("max", "min")
    return isinstance(
        op, ops.Conv | ops.Dot | ops.Norm | ops.Attention | ops.Softmax | ops.Cumulate | ops.Recurrent | ops.Fft
    )


def _moved(array: Array, is_bfloat16: bool, rng: np.random.Generator) -> Array:
    """Each element goes to a neighbouring value, or stays. Zeros and infinities are exact, so they stay."""
    steps = rng.integers(-1, 1, array.shape, endpoint=True)
    if array.dtype.kind != "f":
        limits = np.iinfo(array.dtype)
        return np.asarray(np.clip(array + steps, limits.min, limits.max), array.dtype)
    bits = array.view(f"i{array.itemsize}")
    moved = np.asarray(bits + steps * (1 << 16 if is_bfloat16 else 1), bits.dtype).view(array.dtype)
    return np.where(np.isfinite(array) & np.isfinite(moved) & (array != 0), moved, array)
