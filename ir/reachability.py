"""Reachability in any kind of graph."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def closure(seeds: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> dict[T, None]:
    """The seeds and all that they reach, as an ordered set."""
    reached = dict.fromkeys(seeds)
    pending = list(reached)
    while pending:
        for item in neighbours(pending.pop()):
            if item not in reached:
                reached[item] = None
                pending.append(item)
    return reached
