import ast
import itertools
import random

import pytest

from tests.support.loops import same_pads_loop
from tf2ir.ir import ConversionError, Window, literals, same_pads, symbol
from tf2ir.ir.dims import at_least, ceil_div, exact_quotient, lower_bound, maximum, minimum, substitute

h, w = symbol("h"), symbol("w")


def random_size(rng, depth):
    """A symbolic size, and the same arithmetic as a function of plain integers."""
    if not depth:
        constant = rng.randint(-4, 6)
        return rng.choice([(h, lambda a, b: a), (w, lambda a, b: b), (constant, lambda a, b: constant)])
    (x, f), (y, g), k = (
        random_size(rng, depth - 1),
        random_size(rng, rng.randrange(depth)),
        rng.choice([2, 3, 4, 6, -2]),
    )
    return rng.choice(
        [
            lambda: (x + y, lambda a, b: f(a, b) + g(a, b)),
            lambda: (x - y, lambda a, b: f(a, b) - g(a, b)),
            lambda: (x * y, lambda a, b: f(a, b) * g(a, b)),
            lambda: (x * k, lambda a, b: f(a, b) * k),
            lambda: (x // k, lambda a, b: f(a, b) // k),
            lambda: (x % k, lambda a, b: f(a, b) % k),
            lambda: (maximum(x, y), lambda a, b: max(f(a, b), g(a, b))),
            lambda: (minimum(x, y), lambda a, b: min(f(a, b), g(a, b))),
        ]
    )()


def test_normal_forms_bounds_and_text_agree_with_integer_arithmetic():
    rng = random.Random(0)
    for _ in range(400):
        size, plain = random_size(rng, 4)
        assert literals.dim(ast.parse(str(size), mode="eval").body) == size
        for a, b in itertools.product([0, 1, 2, 5, 12], [0, 3, 7]):
            assert substitute(size, {"h": a, "w": b}) == plain(a, b) >= lower_bound(size), (size, a, b)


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
