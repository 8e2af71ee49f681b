"""The type of a value: a dtype and a shape of known rank."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NoReturn, TypeAlias, cast

import numpy as np
import numpy.typing as npt

from tf2ir.ir.dims import Dim, Symbolic, product
from tf2ir.ir.errors import InvalidGraphError, UnknownSizeError
from tf2ir.ir.frozen import frozen

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[Dim, ...]

MAX_RANK = 32

DTYPES: dict[str, DType] = {
    "bool": np.dtype(bool),
    **{f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iu" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


_element_count = lru_cache(4096)(product)


@lru_cache(4096)  # A network has few distinct shapes.
def _checked(given: Shape) -> Shape:
    shape = tuple(dim if isinstance(dim, Symbolic) else dim.__index__() for dim in given)
    if len(shape) > MAX_RANK:
        raise InvalidGraphError(f"rank {len(shape)} passes the limit of {MAX_RANK}")
    if any(isinstance(dim, int) and not 0 <= dim < 2**63 for dim in shape):
        raise InvalidGraphError(f"the shape {list(shape)} has a size that is negative or past 2**63")
    return shape


@lru_cache(4096)  # Type rules format their messages before they know whether there is an error.
def _type_text(dtype: DType, shape: Shape) -> str:
    return f"{DTYPE_NAMES[dtype]}[{', '.join(map(str, shape))}]"


@frozen
class TensorType:
    dtype: DType
    shape: Shape

    def __post_init__(self) -> None:
        if self.dtype not in DTYPE_NAMES:
            raise InvalidGraphError(f"the dtype {self.dtype} is not one of {', '.join(map(str, DTYPE_NAMES))}")
        object.__setattr__(self, "shape", _checked(tuple(self.shape)))

    def __repr__(self) -> str:
        return _type_text(self.dtype, self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return _element_count(self.shape)

    @property
    def is_static(self) -> bool:
        return Symbolic not in map(type, self.shape)

    @property
    def is_empty(self) -> bool:
        """Whether this is a tensor that is known to have no elements."""
        return 0 in self.shape

    @property
    def tensors(self) -> tuple["TensorType", ...]:
        """The type of each result: this one, or a tuple's items."""
        return (self,)


class TupleType(TensorType):
    """The type of an op with several results. It has no dtype or shape, and asking for one is an error."""

    is_empty = False
    items: tuple[TensorType, ...]

    def __init__(self, items: Iterable[TensorType]) -> None:
        object.__setattr__(self, "items", tuple(items))

    def _refuse(self) -> NoReturn:
        raise TypeError(f"the tuple {self} has no dtype or shape; read its `items`")

    dtype = shape = property(_refuse)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TupleType) and self.items == other.items

    def __hash__(self) -> int:
        return hash(self.items)

    def __repr__(self) -> str:
        return f"({', '.join(map(repr, self.items))})"

    @property
    def is_static(self) -> bool:
        return all(item.is_static for item in self.items)

    @property
    def tensors(self) -> tuple[TensorType, ...]:
        return self.items


def static(dim: Dim, what: str = "a size") -> int:
    """Return the size as an int, and refuse one that is known only at run time."""
    if isinstance(dim, Symbolic):
        raise UnknownSizeError(f"{what} must be known, but is {dim}")
    return dim


def static_shape(shape: Shape, what: str = "a size") -> tuple[int, ...]:
    if Symbolic in map(type, shape):
        return tuple(static(dim, what) for dim in shape)
    return cast("tuple[int, ...]", tuple(shape))
