"""How a case is written, and the data that it gets.

A case is a function of a `CaseBuilder` and a dtype, which gives a node or a list of them. Its inputs may have the
dynamic dimensions `n`, `h` and `w`, and it must be valid at each of `SIZES`.
"""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tf2ir.ir import Builder
from tf2ir.ir.dims import name_of
from tf2ir.ir.tensor_type import DTYPES

SIZES = ({"n": 2, "h": 5, "w": 8}, {"n": 3, "h": 6, "w": 3}, {"n": 0, "h": 4, "w": 5})


def of_kinds(kinds):
    """The names of the dtypes of NumPy's `kinds`, the most usual first."""
    return " ".join(sorted((name for name in DTYPES if DTYPES[name].kind in kinds), key=lambda name: name != "f32"))


FLOATS, NUMBERS, ANY = of_kinds("f"), of_kinds("fiu"), of_kinds("fiub")


class Case(NamedTuple):
    family: str
    build: Callable
    dtypes: list[str]
    essential: list[str]
    """The dtypes that a slow back end gets even without `--thorough`."""


CASES = {}


def case(dtypes="f32", essential=None, name=None):
    """Enter a function in the table. By default only the first of its dtypes is essential."""

    def enter(build):
        key, names = name or build.__name__, dtypes.split()
        assert key not in CASES
        chosen = names[:1] if essential is None else [dtype for dtype in names if dtype in essential.split()]
        CASES[key] = Case(build.__module__.rpartition(".")[2], build, names, chosen)
        return build

    return enter


def telling_values(rng, dtype, shape):
    """Half of the values are small and round, which gives zeros and ties. The others are noise, or span the range."""
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.6)
    if dtype.kind == "f":
        round_values, others = rng.integers(-6, 7, shape) / 2, rng.normal(size=shape) * 2
        if dtype == np.float16:
            others = np.round(others * 4) / 4  # Short sums of these are exact, in whichever order they are added.
    else:
        limits = np.iinfo(dtype)
        round_values = rng.integers(max(limits.min, -3), 4, shape, dtype)
        others = rng.integers(limits.min + 1, limits.max, shape, dtype, endpoint=True)
        others >>= rng.choice([0, limits.bits // 2], shape).astype(dtype)
    return np.where(rng.random(shape) < 0.5, round_values, others).astype(dtype)


def _within(array, bits):
    """Integers with more bits than these beside their sign lose their lowest ones."""
    excess = 8 * array.dtype.itemsize - 1 - bits
    if array.dtype.kind != "i" or excess <= 0:
        return array
    return np.where(abs(array) >> bits, array >> excess, array)


def _seed(*parts):
    return zlib.crc32(repr(parts).encode())


class CaseBuilder(Builder):
    """Makes inputs together with their data. A case gets the same data alone and in a graph with others."""

    def __init__(self, guards=()):
        super().__init__(guards)
        self._fed, self._given = {}, {}

    def fed(self, dtype, shape, variant=0):
        """An input of telling values. Another `variant` has other values."""
        name = f"x{_seed(np.dtype(dtype).name, [str(size) for size in shape], variant):x}"
        if name not in self._fed:
            self._fed[name] = self.input(name, dtype, shape)
        return self._fed[name]

    def given(self, values, dtype):
        """An input with these values."""
        array = np.asarray(values, dtype)
        node = self.fed(dtype, array.shape, array.tobytes())
        self._given[node.op.name] = array
        return node

    def weights(self, dtype, *shape):
        return self.constant(telling_values(np.random.default_rng(shape), np.dtype(dtype), shape))

    def feeds(self, sizes, integer_bits=64):
        feeds = {}
        for name, node in self._fed.items():
            shape = [sizes.get(name_of(size), size) for size in node.shape]
            feeds[name] = telling_values(np.random.default_rng(_seed(name)), node.dtype, shape)
        return {name: _within(x, integer_bits) for name, x in (feeds | self._given).items()}
