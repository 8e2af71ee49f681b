"""What every op has: a name, a type rule and an axis rule."""

from __future__ import annotations

import dataclasses
import operator
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from enum import Enum, auto
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

from tf2ir.ir.dims import Dim, Symbolic, names_in
from tf2ir.ir.errors import InvalidGraphError
from tf2ir.ir.frozen import frozen
from tf2ir.ir.guards import Guards
from tf2ir.ir.tensor_type import DType, Shape, TensorType, TupleType
from tf2ir.ir.window import Window

if TYPE_CHECKING:
    from tf2ir.ir.graph import Graph

T = TypeVar("T")
Order = tuple[int, ...]
"""An axis order, as `numpy.transpose` takes it."""

BoundAxis = tuple[int, int, str]
"""Which of several tensors, its axis, and the name that the size of that axis gets."""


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


class AxisMap(NamedTuple):
    """What becomes of each axis of one operand."""

    targets: tuple[int | None, ...]
    """For each axis, the result's axis that it becomes, if any."""
    mixed: frozenset[int] = frozenset()
    """The axes along which elements are combined, moved or picked."""

    def passes(self, axis: int, target: int) -> bool:
        """Whether an axis becomes the result's `target`, element for element."""
        return self.targets[axis] == target and axis not in self.mixed


@cache
def in_place(rank: int, *mixed: int) -> AxisMap:
    return AxisMap(tuple(range(rank)), frozenset(mixed))


@cache
def unmapped(rank: int) -> AxisMap:
    return AxisMap((None,) * rank, frozenset(range(rank)))


@frozen(eq=False)
class Op:  # It is no ABC, whose metaclass would slow every `match` on an op.
    """An operation's attributes. Its operands are on the `Node`."""

    mnemonic: ClassVar[str]
    axis_rule: ClassVar[AxisRule]
    arity: ClassVar[int | None] = 1
    moves_data: ClassVar[bool] = False
    """Whether each element of the result is a copy of an operand's, or padding."""
    is_view: ClassVar[bool] = False
    """Whether the op only rearranges or drops elements of its one operand, so that the result can share its memory."""
    takes_any_values: ClassVar[bool] = False
    """Whether the op is known to refuse no values, integer division and powers aside. See `Node.can_fail`."""

    @property
    def is_commutative(self) -> bool:
        return False

    @abstractmethod
    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        """The result type. Raises InvalidGraphError, and records what it cannot prove in `guards`."""

    def axis_maps(self, operands: Sequence[TensorType]) -> tuple[AxisMap, ...]:
        """One map for each operand. An op that does not say is taken to mix every axis."""
        if self.axis_rule is AxisRule.ALIGNED:
            return tuple(in_place(x.rank, *self.mixed_axes(x)) for x in operands)
        return tuple(unmapped(x.rank) for x in operands)

    def mixed_axes(self, x: TensorType) -> Iterable[int]:
        """For an ALIGNED op: the axes of an operand along which it combines, moves or picks elements."""
        return range(x.rank)

    def permuted(self, order: Order) -> Self:
        """For an ALIGNED op: the op that gives the transposed result from operands transposed by `order`."""
        return self

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return ()

    def with_bodies(self, bodies: Sequence[Graph]) -> Self:
        return self

    @property
    def local_sizes(self) -> tuple[BoundAxis, ...]:
        """The names that a body's inputs give a new value on each iteration."""
        return ()

    @property
    def bound_axes(self) -> tuple[tuple[int | None, int, str], ...]:
        """The axes of the results whose sizes the data decides. None stands for the only result."""
        return ()

    @property
    def binds(self) -> tuple[str, ...]:
        """The size names that get their values from this op."""
        return tuple([name for _, _, name in axes]) if (axes := self.bound_axes) else ()

    def named_sizes(self) -> set[str]:
        """The size names that the op needs from outside, for its attributes or its bodies."""
        names: set[str] = set()
        if bodies := self.bodies:
            names = names.union(*(body.dynamic_dims for body in bodies)) - {name for *_, name in self.local_sizes}
        names.update(*map(names_in, self.symbolic_dims()))
        return names

    def map_dims(self, change: Callable[[Symbolic], Dim]) -> Self:
        """The op with each symbolic size in its attributes changed. Its bodies stay as they are."""
        mapped: Self = _map_dims(self, change) if self.symbolic_dims() else self
        return mapped

    def symbolic_dims(self) -> list[Symbolic]:
        """The symbolic sizes in the op's attributes."""
        found: list[Symbolic] = []
        parts = list(vars(self).values())
        for part in parts:
            if type(part) is int:
                continue
            if isinstance(part, Symbolic):
                found.append(part)
            elif isinstance(part, tuple):
                parts += part
            elif isinstance(part, _HOLDERS):
                parts += vars(part).values()
        return found


_HOLDERS = (Op, Window, TensorType)


class Pointwise(Op):
    """An op whose result's element depends only on the element at the same index in each operand."""

    axis_rule = AxisRule.ALIGNED

    def mixed_axes(self, x: TensorType) -> Iterable[int]:
        return ()


@frozen(eq=False)
class AlongAxis(Op):
    """An op that works along its `axis`, and on every other axis element by element."""

    axis: int
    axis_rule = AxisRule.ALIGNED

    def mixed_axes(self, x: TensorType) -> Iterable[int]:
        return (self.axis,)

    def permuted(self, order: Order) -> Self:
        return dataclasses.replace(self, axis=order.index(self.axis))


def _map_dims(value: Any, change: Callable[[Symbolic], Dim]) -> Any:
    if isinstance(value, Symbolic):
        return change(value)
    if isinstance(value, tuple):
        items = tuple([item if type(item) is int else _map_dims(item, change) for item in value])
        return value if all(map(operator.is_, items, value)) else items
    if isinstance(value, TupleType):
        return TupleType(_map_dims(value.items, change))
    if isinstance(value, _HOLDERS):
        parts = {field.name: _map_dims(getattr(value, field.name), change) for field in dataclasses.fields(value)}
        return value if all(part is getattr(value, name) for name, part in parts.items()) else type(value)(**parts)
    return value


def permute(values: Sequence[T], order: Sequence[int]) -> tuple[T, ...]:
    return tuple(map(values.__getitem__, order))


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def with_item(values: Sequence[T], index: int, value: T) -> tuple[T, ...]:
    return (*values[:index], value, *values[index + 1 :])


def without_item(values: Sequence[T], index: int) -> tuple[T, ...]:
    return (*values[:index], *values[index + 1 :])


def require(condition: bool, rule: str) -> None:
    if not condition:
        raise InvalidGraphError(rule)


def require_dtype(condition: bool, rule: str, found: DType) -> None:
    """NumPy takes microseconds to name a dtype, so this does it only for an error."""
    if not condition:
        raise InvalidGraphError(f"{rule}, not {found}")


def require_axes(axes: Sequence[int], rank: int) -> None:
    if list(axes) != sorted(set(axes)) or any(not 0 <= axis < rank for axis in axes):
        raise InvalidGraphError(f"the axes {list(axes)} must be ascending, distinct and from 0 to {rank - 1}")


def require_choice(value: str, choices: Collection[str], what: str) -> None:
    if value not in choices:
        raise InvalidGraphError(f"the {what} {value!r} is not one of {', '.join(choices)}")


_KIND_NAMES = {"f": "float", "i": "signed integer", "u": "unsigned integer", "b": "bool"}


def common_dtype(operands: Sequence[TensorType], kinds: str = "fiub") -> DType:
    """The dtype that the operands share, which must be of one of NumPy's `kinds`."""
    dtype = operands[0].dtype
    for operand in operands:
        if operand.dtype != dtype:
            raise InvalidGraphError(f"the operands {list(operands)} must have one dtype")
    if dtype.kind not in kinds:
        raise InvalidGraphError(f"the dtype must be {' or '.join(_KIND_NAMES[kind] for kind in kinds)}, not {dtype}")
    return dtype


def broadcast_shapes(shapes: Sequence[Shape], guards: Guards) -> Shape:
    """The shape that shapes of one rank broadcast to. Only a size that is the integer 1 broadcasts."""
    result = shapes[0]
    for shape in shapes[1:]:
        if len(shape) != len(result):
            raise InvalidGraphError(f"the shapes {list(result)} and {list(shape)} must have one rank")
        if shape != result:
            result = tuple(
                a if b == 1 else b if a == 1 else a if a == b else guards.equal(a, b, f"axis {axis} of the operands")
                for axis, (a, b) in enumerate(zip(result, shape, strict=True))
            )
    return result
