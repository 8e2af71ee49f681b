import numpy as np
import pytest

from tf2ir.ir import ops
from tf2ir.runtime.fast.kernels import selection
from tf2ir.runtime.reference import evaluate


@pytest.mark.parametrize("k", [0, 1, 40, 1500])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_top_k_breaks_ties_as_the_plain_kernel_does(k, dtype):
    x = np.random.default_rng(k).integers(0, 200, (2, 2, 1500)).astype(dtype)
    x[0, 0, 5:9] = np.nan if dtype == np.float32 else 0
    np.testing.assert_equal(selection.top_k(ops.TopK(k), x), evaluate(ops.TopK(k), [x]))


@pytest.mark.parametrize("count", [0, 5, 3000])
@pytest.mark.parametrize(("limit", "overlap"), [(0, 0.5), (1, 0.5), (20, 0), (100, 0.25), (700, 0.5), (2**62, 0.1)])
def test_suppression_takes_the_plain_kernels_boxes(count, limit, overlap):
    rng, op = np.random.default_rng(count), ops.NonMaxSuppression("n")
    boxes, scores = rng.integers(0, 12, (2, count, 4)), rng.integers(0, 50, (2, 2, count))
    operands = [*map(np.float32, (boxes, scores)), np.int64(limit), np.float32(overlap), np.float32(3)]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(selection.non_max_suppression(op, *operands), evaluate(op, operands), strict=True)
