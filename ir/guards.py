"""Conditions on sizes that could not be proved, and are checked when the sizes are known."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field
from typing import Literal

from tf2ir.ir.dims import Dim, Symbolic, at_least, exact_quotient, listed, names_in, simplicity, substitute, symbol
from tf2ir.ir.errors import InvalidGraphError
from tf2ir.ir.frozen import cached_property, frozen


@frozen
class Guard:
    """`left == right` or `left >= right` must hold at run time."""

    left: Dim
    relation: Literal["==", ">="]
    right: Dim
    reason: str = field(default="", compare=False)

    @property
    def names(self) -> frozenset[str]:
        return names_in(self.left) | names_in(self.right)

    @cached_property
    def condition(self) -> tuple[Dim, str] | None:
        """A size and its relation to 0, or None if it always holds. It is kept, since each pass asks for it."""
        excess, is_equality = self.left - self.right, self.relation == "=="
        if at_least(excess, 0) and (not is_equality or at_least(0, excess)):
            return None
        is_turned = is_equality and isinstance(excess, Symbolic) and excess.terms[0][1] < 0
        return -excess if is_turned else excess, self.relation

    @cached_property
    def never_holds(self) -> bool:
        excess = self.left - self.right
        return at_least(-1, excess) or (self.relation == "==" and at_least(excess, 1))

    @property
    def broadcast(self) -> tuple[Dim, Dim] | None:
        """The two sizes, if this says that a named size is 1 or equals another."""
        if self.relation != "==":
            return None
        for size in map(symbol, sorted(self.names)):
            difference = exact_quotient(self.left - self.right, size - 1)
            if difference is not None and self == _broadcasts(size, size - difference):
                return size, size - difference
        return None

    @property
    def text(self) -> str:
        """The condition as messages state it."""
        return f"{pair[0]} in (1, {pair[1]})" if (pair := self.broadcast) else str(self)

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


def _broadcasts(size: Dim, result: Dim, reason: str = "") -> Guard:
    """`(size - 1) * (size - result) == 0`."""
    return Guard(size * size + result, "==", size * result + size, reason)


class Guards:
    """Collects the guards that type rules ask for; refuses a condition that can never hold."""

    def __init__(self, guards: Iterable[Guard] = ()) -> None:
        self.where = ""
        self._guards: dict[tuple[Dim, str], Guard] = {}
        for guard in guards:
            self.add(guard)

    def all(self) -> tuple[Guard, ...]:
        return tuple(self._guards.values())

    def equal(self, a: Dim, b: Dim, what: str) -> Dim:
        """Require `a == b`, and return the simpler of the two."""
        if a == b:
            return a
        self.add(Guard(a, "==", b, f"{self.where}{what}"), what)
        return min(a, b, key=simplicity)

    def holds_equal(self, a: Dim, b: Dim) -> bool:
        """Whether `a == b` has been required already."""
        return (a - b, "==") in self._guards or (b - a, "==") in self._guards

    def equal_to(self, size: Dim) -> Iterator[Dim]:
        """The sizes that some guard sets equal to this one."""
        for guard in self._guards.values():
            if guard.relation == "==" and size in (guard.left, guard.right):
                yield guard.right if size == guard.left else guard.left

    def broadcasts(self, size: Dim, result: Dim) -> None:
        """Require `size` to be 1 or `result`."""
        if isinstance(size, int) and isinstance(result, int):
            self.equal(result if size == 1 else size, result, "sizes that broadcast")
        else:
            self.add(_broadcasts(size, result, f"{self.where}sizes that broadcast"))

    def at_least(self, a: Dim, b: Dim, what: str) -> None:
        """Require `a >= b`."""
        self.add(Guard(a, ">=", b, f"{self.where}{what}"), what)

    def add_at(self, guard: Guard, sizes: Mapping[str, Dim]) -> None:
        """Require what is left of a guard at these sizes."""
        try:
            self.add(Guard(substitute(guard.left, sizes), guard.relation, substitute(guard.right, sizes), guard.reason))
        except InvalidGraphError as error:
            given = listed({name: size for name, size in sizes.items() if name in guard.names})
            condition = f"{guard.text} ({guard.reason if guard.broadcast else error})"
            raise InvalidGraphError(f"the sizes {given} break the model's condition {condition}") from None

    def add(self, guard: Guard, what: str = "") -> None:
        if (condition := guard.condition) is None or condition in self._guards:
            return
        if guard.never_holds:
            relation = "equal" if guard.relation == "==" else "be at least"
            raise InvalidGraphError(f"{what or guard.reason}: {guard.left} must {relation} {guard.right}")
        self._guards[condition] = guard
