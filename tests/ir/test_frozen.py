import dataclasses

import pytest

from tf2ir.ir.frozen import frozen


@pytest.mark.parametrize("make", [frozen, dataclasses.dataclass(frozen=True)])
def test_it_acts_as_a_frozen_dataclass(make):
    @make
    class Point:
        x: int
        note: str = dataclasses.field(default="", compare=False)
        hidden: int = dataclasses.field(default=0, repr=False)

    @make
    class Other(Point):
        pass

    assert len({Point(1), Point(1, "a"), Point(2), Point(1, hidden=1), Other(1)}) == 4
    assert Point(1) not in (Other(1), 1, (1, 0))
    assert repr(Point(1, "a")).endswith("Point(x=1, note='a')")
    assert dataclasses.replace(Point(1), x=2) == Point(2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        Point(1).x = 2
