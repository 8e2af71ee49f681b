"""A module as one graph of operations, and patterns to match against it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tf2ir.frontend.stablehlo.bytecode import Declared

BROADCASTS = ("broadcast_in_dim", "dynamic_broadcast_in_dim")


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """An op, and also its result. Of several results, an operation named "result" picks one.

    A comparison has its direction for a name, and a custom call its target. What the `bodies` read from outside stands
    at the end of `operands`, and is counted by `captured`.
    """

    name: str
    operands: tuple[Operation, ...]
    types: tuple[Declared, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    bodies: tuple[Body, ...] = ()
    captured: int = 0
    level: int = 0
    """The count of regions around the operation."""
    number: float | None = field(init=False)
    """The value of a constant whose elements are all the same."""

    @property
    def type(self) -> Declared:
        return self.types[0]

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name]

    def axes(self, name: str) -> list[int]:
        return list(self.attributes.get(name, ()))

    def __post_init__(self) -> None:
        value = self.attributes.get("value") if self.name == "constant" else None
        numbers = {value.item()} if value is not None and value.size == 1 else set()
        if self.name in (*BROADCASTS, "reshape", "dynamic_reshape", "concatenate"):
            numbers = {x.number for x in (self.operands if self.name == "concatenate" else self.operands[:1])}
        object.__setattr__(self, "number", numbers.pop() if len(numbers) == 1 else None)


@dataclass(frozen=True, eq=False)
class Body:
    """`checks` are the assertions on sizes, which have no result."""

    parameters: tuple[Operation, ...]
    results: tuple[Operation, ...]
    checks: tuple[Operation, ...] = ()


def in_order(roots: Sequence[Operation], given: Iterable[Operation] = (), level: int = 0) -> list[Operation]:
    """List what `roots` need, operands first. The search stops before `given` ops, and after those below `level`."""
    seen, order = set(given), []
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        operation, is_ready = stack.pop()
        if is_ready:
            order.append(operation)
        elif operation not in seen:
            seen.add(operation)
            stack.append((operation, True))
            stack += [(x, False) for x in reversed(operation.operands) if operation.level >= level]
    return order


def matched(pattern: str, operation: Operation, **known: Operation) -> dict[str, Operation] | None:
    """Bind the names in a pattern such as `add(x, (y := negate(1)))` to operations. `and_` is the op "and"."""
    return known if _fits(_parsed(pattern), operation, known) else None


@cache
def _parsed(pattern: str) -> ast.expr:
    return ast.parse(pattern, mode="eval").body


def _fits(pattern: ast.expr, operation: Operation, found: dict[str, Operation]) -> bool:
    match pattern:
        case ast.Name(name):
            return name == "_" or found.setdefault(name, operation) is operation
        case ast.NamedExpr(name, value):
            return _fits(value, operation, found) and _fits(name, operation, found)
        case ast.Call(ast.Name(name), arguments):
            if operation.name != name.rstrip("_") or len(operation.operands) < len(arguments):
                return False
            return all(_fits(*pair, found) for pair in zip(arguments, operation.operands, strict=False))
    return bool(operation.number == ast.literal_eval(pattern))
