"""Reachability in any kind of graph."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from tf2ir.ir.frozen import cached_property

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


class Reachability(Generic[T]):
    """The tensors of a source model, each with those that it is computed from. Results are ordered sets."""

    def __init__(self, sources: Mapping[T, Sequence[T]], is_shape: Callable[[T], bool]) -> None:
        self.sources, self._is_shape = sources, is_shape

    @cached_property
    def users(self) -> dict[T, list[T]]:
        users: dict[T, list[T]] = {tensor: [] for tensor in self.sources}
        for tensor, before in self.sources.items():
            for source in before:
                users[source].append(tensor)
        return users

    def upstream(self, seeds: Iterable[T]) -> dict[T, None]:
        """The seeds and all that they are computed from."""
        return closure(seeds, self.sources.__getitem__)

    def downstream(self, seeds: Iterable[T]) -> dict[T, None]:
        """The seeds and all that is computed from them."""
        return closure(seeds, self.users.__getitem__)

    def fed_by(self, seeds: Iterable[T]) -> dict[T, None]:
        """The seeds and all that is computed from their values, not just from their shapes."""
        return closure(seeds, lambda tensor: (user for user in self.users[tensor] if not self._is_shape(user)))
