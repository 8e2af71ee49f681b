"""The composites' spellings by kind."""

from collections.abc import Callable

from tf2ir.ir import Node
from tf2ir.passes.decompose.table import DECOMPOSITIONS

COMPOSITES: dict[str, Callable[..., Node]] = {kind: d.spelling for kind, d in DECOMPOSITIONS.items() if d.composite}  # type: ignore[misc]
