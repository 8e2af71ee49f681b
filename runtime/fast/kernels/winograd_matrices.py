"""The matrices of Winograd's fast correlation along one axis: `result = finish @ ((spread @ data) * (weigh @ taps))`.

Data and taps are taken as polynomials, and multiplied at a few points. Real points need the fewest products, but
lose digits fast as they grow in number. Points on the unit circle need half as many again, and lose none.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tf2ir.ir.frozen import cached_property
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.fast.kernels.windows import AxisWindow

MAX_REAL_POINTS = 6
MAX_WHOLE_AXIS = 32


@dataclass(frozen=True)
class Transform:
    """Gives `elements` results from `span` data elements, the first of which lies `skipped` elements into the first
    window.

    Only padding is ever skipped. `period` is the number of coefficients that the points determine.
    """

    elements: int
    taps: int
    span: int
    period: int
    skipped: int = 0

    @cached_property
    def points(self) -> int:
        return self.period if self._is_real else (3 * self.period - 1) // 2

    @property
    def _is_real(self) -> bool:
        return self.period <= MAX_REAL_POINTS and self.period == self.elements + self.taps - 1

    def _evaluation(self, count: int) -> Array:
        """[point, power]: the value of each of `count` powers at each point."""
        powers, period = np.arange(count), self.period
        if self._is_real:
            angles = np.pi * np.arange(period)[:, None] / period  # the points are their tangents, infinity too
            return np.asarray(np.sin(angles) ** powers * np.cos(angles) ** powers[::-1])
        # A complex product takes three real ones, of the factors' parts along three directions.
        turns = [(k / period, third / 6) for k in range(period // 2 + 1) for third in range(3 if 2 * k % period else 1)]
        return np.array([np.cos(2 * np.pi * (frequency * powers + phase)) for frequency, phase in turns])


@lru_cache(64)
def matrices(transform: Transform) -> tuple[Array, Array, Array]:
    """`spread`, `weigh` and `finish`, in float32."""
    finish, weigh = transform._evaluation(transform.elements).T, transform._evaluation(transform.taps)
    element, tap = np.indices((transform.elements, transform.taps)).reshape(2, -1)
    reads = (element + tap - transform.skipped)[:, None] == np.arange(transform.span)
    spread = np.linalg.lstsq(finish[element] * weigh.T[tap], reads.astype(np.float64), rcond=None)[0]
    first, second, third = (
        np.broadcast_to(np.array(m, np.float32, order="C"), m.shape) for m in (spread, weigh, finish)
    )
    return first, second, third


def candidates(slide: AxisWindow, length: int, count: int) -> list[Transform]:
    """The transforms worth weighing for an axis of `length` data elements and `count` results."""
    taps = slide.taps
    if taps == 1:
        return []
    sizes = {n - taps + 1 for n in (4, 5, MAX_REAL_POINTS)} | ({6, 7, 8, 10, 14} if taps > 3 else set())
    tiled = [Transform(n, taps, n + taps - 1, n + taps - 1) for n in sorted(sizes) if 2 <= n <= count]
    # When one tile holds the whole axis, the products may wrap around into the padding.
    low, high = -slide.first, slide.first + count + taps - 1 - length
    if taps > 3 and length <= MAX_WHOLE_AXIS and 0 <= min(low, high) <= max(low, high) < taps:
        tiled.append(Transform(count, taps, length, max(length + max(low, high), taps, count), low))
    return tiled
