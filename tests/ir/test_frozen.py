"""`frozen` beside the `dataclass` that it stands for."""

import copy
import inspect
from dataclasses import FrozenInstanceError, asdict, dataclass, field, fields, replace
from typing import ClassVar

import pytest

from tf2ir.ir.frozen import frozen


def classes(decorate):
    @decorate
    class Base:
        size: int
        shared: ClassVar[int] = 7
        note: str = field(default="", compare=False)

        def __post_init__(self):
            object.__setattr__(self, "size", abs(self.size))

    @decorate
    class Heir(Base):
        items: tuple = field(default_factory=tuple)
        scale: float = 1.0

    @decorate
    class Twin(Base):
        pass

    return Base, Heir, Twin


def behaviour(decorate):
    base, heir, twin = classes(decorate)
    values = [heir(-2), heir(2, "other"), heir(2, items=(1,)), heir(size=3), base(2), twin(2), heir(2, scale=1)]
    return {
        "texts": list(map(repr, values)),
        "equal": [[a == b for a in [*values, 2]] for b in values],
        "distinct": len(set(values)),
        "fields": [(x.name, x.default, x.compare) for x in fields(heir)],
        "class attributes": (heir.shared, heir.note, heir.scale, hasattr(heir, "items"), heir.__match_args__),
        "parameters": list(inspect.signature(twin).parameters),
        "copies": (asdict(replace(values[2], size=-5)), copy.deepcopy(values) == values),
    }


def test_it_behaves_as_a_frozen_dataclass():
    assert behaviour(frozen) == behaviour(dataclass(frozen=True))


def test_a_field_cannot_be_changed_or_left_out():
    _, heir, _ = classes(frozen)
    with pytest.raises(TypeError, match=r"Heir\.__init__\(\) missing .* 'size'"):
        heir()
    with pytest.raises(FrozenInstanceError):
        heir(1).size = 2
    with pytest.raises(FrozenInstanceError):
        del heir(1).scale


def test_a_dataclass_can_be_its_heir():
    @dataclass(frozen=True)
    class Own(classes(frozen)[0]):
        extra: int = 0

    assert asdict(Own(-1, extra=2)) == {"size": 1, "note": "", "extra": 2}


def test_a_keyword_field_may_follow_one_with_a_default():
    @frozen(kw_only=True)
    class Own(classes(frozen)[0]):
        extra: int

    assert asdict(Own(1, "a", extra=2)) == {"size": 1, "note": "a", "extra": 2}
    with pytest.raises(TypeError):
        Own(1, "a", 2)


def test_without_eq_each_instance_is_distinct():
    base, _, _ = classes(frozen(eq=False))
    assert len({base(1), base(1)}) == 2
