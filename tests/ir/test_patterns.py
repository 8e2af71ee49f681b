import numpy as np

from tf2ir.ir import Builder, Origin
from tf2ir.ir.patterns import anything, near, op, scalar


def inputs():
    b = Builder()
    return b, b.input("x", np.float32, [2]), b.input("y", np.float32, [2])


def test_only_commutative_operands_swap_and_a_repeated_part_is_one_node():
    (b, x, y), part = inputs(), anything()
    gate = b.elementwise("sigmoid", x)
    assert (part * op("sigmoid", part)).match(b.mul(gate, x))[part] is x
    assert not (part * op("sigmoid", part)).match(b.mul(gate, y))
    assert not (part / op("sigmoid", part)).match(b.div(gate, x))


def test_numbers_are_exact_unless_near():
    (b, x, _), part, number = inputs(), anything(), scalar(lambda value: value > 0)
    sixth = b.mul(1 / 6, x)
    assert (part * near(1 / 6)).match(sixth)
    assert not (part * (1 / 6)).match(sixth)
    assert not (part * near(0.1667)).match(sixth)
    assert ((part - number) | (part + number)).match(b.add(3, x)).number(number) == 3
    assert not (part + number).match(b.add(-3, x))


def test_single_use_and_origins():
    (b, x, y), pattern = inputs(), op("exp", op("neg", anything()).single_use())
    b.origin = Origin(("inner",))
    negative = b.elementwise("neg", x)
    b.origin = Origin(("outer",))
    power = b.elementwise("exp", negative)
    assert pattern.match(power, b.finish({"power": power})).origin.nodes == ("outer", "inner")
    assert not pattern.match(power, b.finish({"power": power, "sum": b.add(negative, y)}))
