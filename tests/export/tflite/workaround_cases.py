"""For each workaround, a graph on which LiteRT fails without it."""

import numpy as np

from tests.export.workaround_cases import IMAGE, applied, case, conv, floats
from tf2ir.ir import ops


def constant_from_a_branch(b, condition):
    sides = [inner.finish({"y": inner.constant([k, k], np.float32)}) for k, inner in enumerate((b.body(), b.body()))]
    return b.branch(condition, *sides, [])


def growing_from_nothing(b, x):
    inner = b.body()
    rows, row = inner.input("rows", x.dtype, [inner.fresh_size(), 2]), inner.input("row", x.dtype, [2])
    body = inner.finish({"rows": inner.concat([rows, inner.reshape(row, [1, 2])], 0)})
    return b.scan(body, x.shape[0], [b.constant(np.zeros((0, 2), x.dtype))], [x])


def conv_of_some_images(b, x, count):
    return conv(b, b.slice_axis(x, 0, 0, b.bind_size(count)))


def truncated_resize(b, x):
    return b.cast(b.apply(ops.Resize("linear", "half_pixel", (23, 29), "NHWC"), x), np.int32)


PIXELS = np.random.default_rng(0).integers(0, 255, (1, 5, 7, 8)).astype(np.float32)
LITERT_CASES = {
    "copy_branch_results": case(
        constant_from_a_branch, (bool, []), may_crash=True, not_shown="the crash takes several calls"
    ),
    "copy_results_that_may_be_empty": case(lambda b, x: b.non_zero(x), (bool, [2]), feeds={"x0": np.zeros(2, bool)}),
    "dynamic_growing_values": case(growing_from_nothing, [3, 2], may_crash=True),
    "pad_empty_batch": case(conv_of_some_images, IMAGE, ("int32", []), feeds={"x1": np.array(0, np.int32)}),
    "log1p_by_series": case(applied("log1p"), [3], feeds=floats(1e-6, 3e-5, -2e-4)),
    "precise_sqrt": case(applied("sqrt", "floor"), [4000], feeds=floats(*np.arange(4000) ** 2)),
    "precise_gelu": case(applied("gelu", "sign"), [2], feeds=floats(-8, -10)),
    "exact_resize_before_truncation": case(truncated_resize, list(PIXELS.shape), feeds={"x0": PIXELS}),
}
