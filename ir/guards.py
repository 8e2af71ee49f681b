"""Conditions on sizes that could not be proved, and are checked when the sizes are known."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from tf2ir.ir.dims import Dim, Symbolic, at_least, listed, names_in, simplicity, substitute
from tf2ir.ir.errors import InvalidGraphError


@dataclass(frozen=True)
class Guard:
    """`left == right` or `left >= right` must hold at run time."""

    left: Dim
    relation: Literal["==", ">="]
    right: Dim
    reason: str = field(default="", compare=False)

    @property
    def names(self) -> set[str]:
        return names_in(self.left) | names_in(self.right)

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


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

    def at_least(self, a: Dim, b: Dim, what: str) -> None:
        """Require `a >= b`."""
        self.add(Guard(a, ">=", b, f"{self.where}{what}"), what)

    def add_at(self, guard: Guard, sizes: Mapping[str, Dim]) -> None:
        """Require what is left of a guard at these sizes."""
        try:
            self.add(Guard(substitute(guard.left, sizes), guard.relation, substitute(guard.right, sizes), guard.reason))
        except InvalidGraphError as error:
            given = listed({name: size for name, size in sizes.items() if name in guard.names})
            raise InvalidGraphError(f"the sizes {given} break the model's condition {guard} ({error})") from None

    def add(self, guard: Guard, what: str = "") -> None:
        excess = guard.left - guard.right
        is_equality = guard.relation == "=="
        if at_least(excess, 0) and (not is_equality or at_least(0, excess)):
            return
        if at_least(-1, excess) or (is_equality and at_least(excess, 1)):
            relation = "equal" if is_equality else "be at least"
            raise InvalidGraphError(f"{what or guard.reason}: {guard.left} must {relation} {guard.right}")
        if is_equality and isinstance(excess, Symbolic) and excess.terms[0][1] < 0:
            excess = -excess
        self._guards.setdefault((excess, guard.relation), guard)
