"""What every op has: a name, a type rule and an axis rule."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar, Self, TypeVar

from tf2ir.ir.dims import Dim, Symbolic
from tf2ir.ir.errors import InvalidGraphError
from tf2ir.ir.guards import Guards
from tf2ir.ir.tensor_type import DType, Shape, TensorType
from tf2ir.ir.window import Window

T = TypeVar("T")
Order = tuple[int, ...]
"""An axis order, as `numpy.transpose` takes it."""


class AxisRule(Enum):
    """How an op's result axes relate to its operands', which decides what a change of layout may do to it."""

    ALIGNED = auto()
    """Axis i of each operand is axis i of the result. The op runs in any order, as `Op.permuted`."""
    SPATIAL = auto()
    """A layout attribute names the batch, channel and spatial axes."""
    REGROUPED = auto()
    """Axes are moved, split or merged."""
    FIXED = auto()
    """The op keeps its order."""


@dataclass(frozen=True, eq=False)
class Op:  # no ABC, whose metaclass would slow every `match` on an op
    """An operation's attributes. Its operands are on the `Node`."""

    mnemonic: ClassVar[str]
    axis_rule: ClassVar[AxisRule]
    arity: ClassVar[int | None] = 1

    @abstractmethod
    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        """The result type. Raises InvalidGraphError, and records what it cannot prove in `guards`."""

    def permuted(self, order: Order) -> Self:
        """For an ALIGNED op: the op that gives the transposed result from operands transposed by `order`."""
        return self

    def map_dims(self, change: Callable[[Symbolic], Dim]) -> Self:
        """The op with each symbolic size in its attributes changed."""
        mapped: Self = _map_dims(self, change)
        return mapped

    def symbolic_dims(self) -> list[Symbolic]:
        """The symbolic sizes in the op's attributes."""
        found: list[Symbolic] = []

        def record(dim: Symbolic) -> Dim:
            found.append(dim)
            return dim

        self.map_dims(record)
        return found


def _map_dims(value: Any, change: Callable[[Symbolic], Dim]) -> Any:
    if isinstance(value, Symbolic):
        return change(value)
    if isinstance(value, tuple):
        items = tuple(_map_dims(item, change) for item in value)
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if isinstance(value, Op | Window | TensorType):
        parts = {field.name: _map_dims(getattr(value, field.name), change) for field in dataclasses.fields(value)}
        return value if all(part is getattr(value, name) for name, part in parts.items()) else type(value)(**parts)
    return value


def permute(values: Sequence[T], order: Sequence[int]) -> tuple[T, ...]:
    return tuple(map(values.__getitem__, order))


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def with_item(values: Sequence[T], index: int, value: T) -> tuple[T, ...]:
    return (*values[:index], value, *values[index + 1 :])


def require(condition: bool, rule: str) -> None:
    if not condition:
        raise InvalidGraphError(rule)


def require_axes(axes: Sequence[int], rank: int) -> None:
    if list(axes) != sorted(set(axes)) or any(not 0 <= axis < rank for axis in axes):
        raise InvalidGraphError(f"the axes {list(axes)} must be ascending, distinct and from 0 to {rank - 1}")


def require_choice(value: str, choices: Sequence[str], what: str) -> None:
    if value not in choices:
        raise InvalidGraphError(f"the {what} {value!r} is not one of {', '.join(choices)}")


_KIND_NAMES = {"f": "float", "i": "signed integer", "u": "unsigned integer", "b": "bool"}


def common_dtype(operands: Sequence[TensorType], kinds: str = "fiub") -> DType:
    """The dtype that the operands share, which must be of one of NumPy's `kinds`."""
    dtype = operands[0].dtype
    if any(operand.dtype != dtype for operand in operands):
        raise InvalidGraphError(f"the operands {list(operands)} must have one dtype")
    if dtype.kind not in kinds:
        raise InvalidGraphError(f"the dtype must be {' or '.join(_KIND_NAMES[kind] for kind in kinds)}, not {dtype}")
    return dtype


def broadcast_shapes(shapes: Sequence[Shape], guards: Guards) -> Shape:
    """The shape that shapes of one rank stretch to. Only a size that is the integer 1 stretches."""
    result = shapes[0]
    for shape in shapes[1:]:
        if len(shape) != len(result):
            raise InvalidGraphError(f"the shapes {list(result)} and {list(shape)} must have one rank")
        if shape != result:
            result = tuple(
                b if a == 1 else a if b == 1 or a == b else guards.equal(a, b, f"axis {axis} of the operands")
                for axis, (a, b) in enumerate(zip(result, shape, strict=True))
            )
    return result
