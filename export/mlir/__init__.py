"""Writes a graph as MLIR text, in the StableHLO or the linalg dialect. No MLIR package is needed."""

import os
from collections.abc import Iterator

from tf2ir.export.files import replacing
from tf2ir.export.mlir.function import Function
from tf2ir.export.mlir.linalg import LINALG
from tf2ir.export.mlir.lowering import lower
from tf2ir.export.mlir.sizes import example_inputs
from tf2ir.export.mlir.stablehlo import STABLEHLO
from tf2ir.ir import Graph
from tf2ir.ir.errors import Option, Remedy, UnknownSizeError, UsageError

__all__ = ["DIALECTS", "to_mlir", "write_mlir"]

_DIALECTS = {"stablehlo": STABLEHLO, "linalg": LINALG}
DIALECTS = tuple(_DIALECTS)


def to_mlir(graph: Graph, dialect: str = "stablehlo") -> str:
    """The text of a module whose function `@main` takes the graph's inputs and gives its outputs, in order."""
    return "".join(_chunks(graph, dialect))


def write_mlir(graph: Graph, path: str | os.PathLike[str], dialect: str = "stablehlo") -> None:
    """Write `to_mlir`'s text to a file, without holding all of it in memory."""
    chunks = _chunks(graph, dialect)
    with replacing(path) as file:
        file.writelines(chunk.encode() for chunk in chunks)


def _chunks(graph: Graph, dialect: str) -> Iterator[str]:
    if not isinstance(graph, Graph):
        raise UsageError(f"MLIR is written from a Graph, as tf2ir.convert gives, not from a {type(graph).__name__}")
    if dialect not in DIALECTS:
        raise UsageError(f"the dialect must be {' or '.join(map(repr, DIALECTS))}, not {dialect!r}")
    target = _DIALECTS[dialect]
    try:
        return Function(target).write(lower(graph, target.has, target.rules))
    except UnknownSizeError as error:
        is_open = not all(node.type.is_static for node in graph.inputs.values())
        pin = Remedy("pin the sizes, as with ", Option("inputs", example_inputs(graph)))
        error.remedy = pin if is_open else Remedy("the data decides it; cut the graph with ", Option("outputs"))
        raise
