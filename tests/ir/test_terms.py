import numpy as np
import pytest

from tf2ir.ir import Builder, verify
from tf2ir.ir.scan import scan
from tf2ir.ir.terms import Term, take, traced
from tf2ir.runtime.reference import interpret

FLOATS = np.array([[0.25, -1.5, 0], [2, 2, -3]], np.float32)
INTEGERS = np.array([[7, -7, 0], [12, 1, -3]], np.int64)


@pytest.mark.parametrize(
    ("formula", "values"),
    [
        (lambda x: 2 * np.exp(-abs(x)) + 1 / (3 - x) ** 2, FLOATS),
        (lambda x: np.where((x == 2) | ~(x >= 0) & (x != -3), x % 2, np.float32(5)), FLOATS),
        (lambda x: x @ np.ones((3, 2), np.float32) - np.max(x, 1, keepdims=True), FLOATS),
        (lambda x: np.array([1, 2, 3]) + x // 2 + (x >> 1) + (1 << np.clip(x, 0, 3)), INTEGERS),
        (lambda x: (x & 6) + (x | 1) * (x ^ 5) + np.where((x > 0) ^ (x > 5), 1, 0), INTEGERS),
        (lambda x: take(np.arange(20) ** 2, abs(x)), INTEGERS),
    ],
)
def test_a_formula_gives_on_a_term_what_it_gives_on_an_array(formula, values):
    b = Builder()
    graph = b.finish({"y": traced(b, formula, b.input("x", values.dtype, values.shape))})
    np.testing.assert_allclose(interpret(graph, {"x": values})["y"], formula(values), rtol=1e-6)


def test_a_term_has_no_truth_value():
    b = Builder()
    with pytest.raises(TypeError, match="no value"):
        bool(Term(b, b.constant(1)) == 1)


def test_nested_scans_capture_what_their_steps_read():
    b = Builder()
    rows, gain, one = b.input("rows", np.float32, ["n", 3]), b.input("gain", np.float32, []), b.constant(1, np.float32)

    def add_item(inner, total, item):
        return [inner.add(total, inner.add(inner.mul(item, gain), one))]

    def add_row(inner, total, row):
        return [*scan(inner, add_item, [total], [row]), total, gain]

    results = scan(b, add_row, [b.constant(0, np.float32)], [rows])
    graph = b.finish(dict(zip(["total", "before", "gains"], results, strict=True)))
    verify(graph)
    assert results[0].operands[0].operands[2:] == (gain,)
    found = interpret(graph, {"rows": FLOATS, "gain": np.float32(2)})
    assert [x.tolist() for x in found.values()] == [5.5, [0, 0.5], [2, 2]]
