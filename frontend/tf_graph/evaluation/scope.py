"""Where a tensor is translated: in the main graph, in a branch, or on an iteration of a loop."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from dataclasses import field
from typing import Any, TypeAlias, TypeVar

from tf2ir.frontend.building.control.regions import Failure, Region, Value
from tf2ir.frontend.tf_graph.evaluation.conditions import Choice, Side
from tf2ir.frontend.tf_graph.evaluation.flat_graph import describe
from tf2ir.frontend.tf_graph.evaluation.frames import Loop
from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.ir.errors import ConversionError, blaming
from tf2ir.ir.frozen import frozen

T = TypeVar("T")


@frozen(eq=False)
class Scope:
    """A branch has a `side`, and an iteration has a `loop`. `label` names the outermost loop or branch around it."""

    region: Region
    parent: Scope | None = None
    label: str = ""
    side: Side | None = None
    taken: Mapping[Choice, int] = field(default_factory=dict)
    """The sides of all the branches around it, within its loop."""
    loop: Loop | None = None
    invariants: Mapping[Tensor, Tensor] = field(default_factory=dict)
    """For each variable that the loop passes on unchanged, the tensor outside."""
    answers: dict[Tensor, Value] = field(default_factory=dict)
    results: dict[str, Sequence[Value]] = field(default_factory=dict)


Step: TypeAlias = Generator[tuple[Scope, Tensor], Any, T]
"""Yields each tensor that it needs, with the scope to find it in, and is sent its value."""


def values_of(scope: Scope, tensors: Sequence[Tensor]) -> Step[list[Value]]:
    values = []
    for tensor in tensors:
        values.append((yield scope, tensor))
    return values


def failure_at(node: NodeDef, error: Exception) -> Failure:
    """An error, with the node's name and op put before its message."""
    try:
        with blaming(describe(node)):
            raise error
    except ConversionError as named:
        return Failure(node.name, named.with_traceback(None))


def item(items: Sequence[T], index: int, what: str) -> T:
    if index >= len(items):
        raise ConversionError(f"it has no {what} {index}")
    return items[index]
