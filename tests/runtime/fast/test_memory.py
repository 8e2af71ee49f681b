import numpy as np

from tf2ir.runtime.fast.execution.memory import reshaped, span_of


def test_a_view_is_found_just_where_numpy_makes_one():
    rng, whole = np.random.default_rng(0), np.arange(4 * 6 * 4 * 6).reshape(4, 6, 4, 6)
    cuts = [slice(None)] * 3 + [slice(None, None, 2), slice(None, None, -1), slice(1, 2), slice(0, 2)]
    for _ in range(2000):
        x = whole[tuple(rng.choice(cuts, 4))].transpose(rng.permutation(4) if rng.random() < 0.3 else range(4))
        first = rng.choice([n for n in range(1, 25) if x.size % n == 0])
        shape = [(first, -1), (-1, first), (first, 1, -1, 2 - x.size // first % 2)][rng.integers(3)]
        assert (reshaped(x, shape) is not None) == np.shares_memory(x.reshape(shape), x)
        assert span_of(x) == tuple(whole.ctypes.data + whole.itemsize * element for element in (x.min(), x.max() + 1))
