import ast
import itertools
import operator
import random

import pytest

from tests.support.effort import rounds
from tests.support.loops import same_pads_loop
from tf2ir.ir import ConversionError, Window, literals, same_pads, symbol
from tf2ir.ir.dims import at_least, ceil_div, exact_quotient, lower_bound, maximum, minimum, substitute, upper_bound
from tf2ir.ir.guards import Guard, Guards

FORMULAS = rounds(400)
h, w = symbol("h"), symbol("w")


NAMES = ("h", "w", "n")
POINTS = [dict(zip(NAMES, point, strict=True)) for point in itertools.product([0, 1, 2, 5, 12], [0, 1, 7], [0, 1, 3])]


def random_size(rng, depth):
    """A symbolic size, and what the same arithmetic on plain integers gives at each of the points."""
    if not depth:
        leaf = rng.choice([*NAMES, rng.randint(-4, 6), 1])
        return symbol(leaf) if leaf in NAMES else leaf, [point.get(leaf, leaf) for point in POINTS]
    (x, xs), (y, ys) = random_size(rng, depth - 1), random_size(rng, rng.randrange(depth))
    k = rng.choice([2, 3, 4, 6, -2])
    alike = [operator.add, operator.sub, operator.mul, lambda a, _: a * k, lambda a, _: a // k, lambda a, _: a % k]
    symbolic, plain = rng.choice([*zip(alike, alike, strict=True), (maximum, max), (minimum, min)])
    return symbolic(x, y), list(map(plain, xs, ys))


def test_normal_forms_bounds_and_text_agree_with_integer_arithmetic():
    rng = random.Random(0)
    for _ in range(FORMULAS):
        size, values = random_size(rng, 4)
        assert literals.dim(ast.parse(str(size), mode="eval").body) == size
        assert [substitute(size, point) for point in POINTS] == values, size
        assert lower_bound(size) <= min(values) <= max(values) <= upper_bound(size), size


def test_proofs_quotients_and_guards_agree_with_integer_arithmetic():
    rng = random.Random(1)
    for _ in range(FORMULAS):
        (x, xs), (y, ys) = random_size(rng, 3), random_size(rng, 2)
        assert not at_least(x, y) or all(map(operator.ge, xs, ys)), (x, y)
        assert y == 0 or exact_quotient(x * y, y) == x
        if (quotient := exact_quotient(x, y)) is not None:
            assert [substitute(quotient, point) * b for point, b in zip(POINTS, ys, strict=True)] == xs, (x, y)
        for relation, holds in ("==", operator.eq), (">=", operator.ge):
            try:
                is_proved = not Guards([Guard(x, relation, y)]).all()
            except ConversionError:
                assert not any(map(holds, xs, ys)), (x, relation, y)
            else:
                assert not is_proved or all(map(holds, xs, ys)), (x, relation, y)


def test_a_formula_in_place_of_a_name_agrees_with_integer_arithmetic():
    rng = random.Random(2)
    for _ in range(FORMULAS // 4):
        (size, _), (inner, values) = random_size(rng, 3), random_size(rng, 2)
        composed = substitute(size, {"h": maximum(inner, 0)})
        for point, value in zip(POINTS, values, strict=True):
            assert substitute(composed, point) == substitute(size, point | {"h": max(value, 0)}), (size, inner)


def test_a_maximum_of_a_sum_of_maxima_reads_back_from_its_text():
    size = maximum(maximum(h, 2) + maximum(w, 3), h * w)
    assert literals.dim(ast.parse(str(size), mode="eval").body) == size


def test_identities_of_strided_convs_are_proved():
    assert h // 2 // 2 == h // 4
    assert ceil_div(ceil_div(h, 2), 2) == ceil_div(h, 4)
    assert (2 * h + 1) // 2 == h
    assert ceil_div(2 * h, 2) == h
    assert (4 * h + 2) // 8 == h // 2
    assert maximum(maximum(h - 2, 0) - 2, 0) == maximum(h - 4, 0)
    assert at_least(1, h % 2)
    assert 2 * (h // 2) != h


def test_exact_quotient():
    assert exact_quotient(6 * (h + 1) * (w // 2), 3 * h + 3) == 2 * (w // 2)
    assert exact_quotient(h * w + 1, h) is None


def test_sizes_outside_the_algebra_name_the_option_that_pins_them():
    with pytest.raises(ConversionError, match="inputs="):
        h // w
    with pytest.raises(ConversionError, match=r"limit of 4000 characters.*inputs="):
        size = h + w + 1
        for _ in range(10):
            size = size * size


@pytest.mark.parametrize(("kernel", "stride", "dilation"), list(itertools.product([1, 2, 3, 4], [1, 2, 4], [1, 2])))
def test_same_pads_are_tensorflows_at_every_length(kernel, stride, dilation):
    low, high = same_pads(h, kernel, stride, dilation)
    window = Window.of(1, [stride], [(low, high)], [dilation])
    assert window.result_lengths([h], [kernel]) == (ceil_div(h, stride),)
    wanted = [same_pads_loop(length, kernel, stride, dilation) for length in range(1, 14)]
    assert [same_pads(length, kernel, stride, dilation) for length in range(1, 14)] == wanted
    assert [substitute(low, {"h": length}) for length in range(1, 14)] == [pads[0] for pads in wanted]
    assert isinstance(low, int) == (len({pads[0] for pads in wanted}) == 1)
