"""Labels items true or false at the least cost, as a minimum cut."""

from collections.abc import Collection, Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)

_TRUE, _FALSE = 0, 1  # the source and the sink
_UNCUTTABLE = 1 << 250


class Labelling(Generic[Item]):
    """Gathers costs, then solves by Dinic's maximum flow. Edge `e` has the reverse `e ^ 1`."""

    def __init__(self) -> None:
        self._vertices: dict[Item, int] = {}
        self._edges: list[list[int]] = [[], []]
        self._heads: list[int] = []
        self._capacities: list[int] = []

    def charge_if_any(self, items: Collection[Item], label: bool, cost: int) -> None:
        """Charge once if any of the items has the label."""
        vertices = self._vertices_of(items)
        hub = vertices.pop() if len(vertices) == 1 else self._new_vertex()
        for tail, head, capacity in [
            (hub, _FALSE if label else _TRUE, cost),
            *((x, hub, _UNCUTTABLE) for x in vertices),
        ]:
            self._connect(*((tail, head) if label else (head, tail)), capacity)

    def charge_if_split(self, items: Collection[Item], cost: int) -> None:
        """Charge once unless the items all have the same label."""
        if len(items) == 2:
            first, second = self._vertices_of(items)
            self._connect(first, second, cost, cost)
        elif len(items) > 2:
            inlet, outlet = self._new_vertex(), self._new_vertex()
            self._connect(inlet, outlet, cost)
            for vertex in self._vertices_of(items):
                self._connect(vertex, inlet, _UNCUTTABLE)
                self._connect(outlet, vertex, _UNCUTTABLE)

    def solve(self, preferred: bool) -> dict[Item, bool]:
        """Return the cheapest labelling that gives the most items the preferred label."""
        while _FALSE in (levels := self._reach(_TRUE)):
            self._saturate(levels)
        forced = self._reach(_FALSE) if preferred else levels
        return {item: preferred != (vertex in forced) for item, vertex in self._vertices.items()}

    def _vertices_of(self, items: Collection[Item]) -> list[int]:
        for item in items:
            if item not in self._vertices:
                self._vertices[item] = self._new_vertex()
        return [self._vertices[item] for item in items]

    def _new_vertex(self) -> int:
        self._edges.append([])
        return len(self._edges) - 1

    def _connect(self, tail: int, head: int, capacity: int, reverse_capacity: int = 0) -> None:
        self._edges[tail].append(len(self._heads))
        self._edges[head].append(len(self._heads) + 1)
        self._heads += [head, tail]
        self._capacities += [capacity, reverse_capacity]

    def _reach(self, terminal: int) -> dict[int, int]:
        """The distance of each vertex that the source can still reach, or that can still reach the sink."""
        levels, queue = {terminal: 0}, [terminal]
        for vertex in queue:
            for edge in self._edges[vertex]:
                along_flow = edge if terminal == _TRUE else edge ^ 1
                if self._capacities[along_flow] and (head := self._heads[edge]) not in levels:
                    levels[head] = levels[vertex] + 1
                    queue.append(head)
        return levels

    def _saturate(self, levels: dict[int, int]) -> None:
        """Push flow along paths that climb `levels` until none is left."""
        untried = {vertex: list(self._edges[vertex]) for vertex in levels}
        path: list[int] = []
        while True:
            vertex = self._heads[path[-1]] if path else _TRUE
            if vertex == _FALSE:
                flow = min(self._capacities[edge] for edge in path)
                for edge in path:
                    self._capacities[edge] -= flow
                    self._capacities[edge ^ 1] += flow
                del path[[self._capacities[edge] for edge in path].index(0) :]
            elif untried[vertex]:
                edge = untried[vertex][-1]
                if self._capacities[edge] and levels.get(self._heads[edge]) == levels[vertex] + 1:
                    path.append(edge)
                else:
                    untried[vertex].pop()
            elif path:
                untried[self._heads[path.pop() ^ 1]].pop()
            else:
                return
