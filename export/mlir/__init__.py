"""Writes a graph as MLIR text, in the StableHLO or the linalg dialect. No MLIR package is needed."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tf2ir.export.files import Written, replacing
from tf2ir.export.mlir.function import Function
from tf2ir.export.mlir.linalg import LINALG
from tf2ir.export.mlir.sizes import example_inputs, solve_equalities
from tf2ir.export.mlir.stablehlo import STABLEHLO
from tf2ir.ir import Graph, ops
from tf2ir.ir.errors import Option, Remedy, UnknownSizeError, UsageError
from tf2ir.ir.pieces import byte_count, write_blocks
from tf2ir.ir.rewriting import all_nodes
from tf2ir.ir.window import data_layout
from tf2ir.passes import fold_constants
from tf2ir.passes.decompose import lower
from tf2ir.passes.layout import is_channels_first
from tf2ir.passes.layout.kernels import at_rank

__all__ = ["DIALECTS", "to_mlir", "write_mlir"]

DIALECTS = {"stablehlo": STABLEHLO, "linalg": LINALG}


def to_mlir(
    graph: Graph, dialect: str = "stablehlo", layout: str | None = None, kernel_layout: str | None = None
) -> str:
    """The text of a module whose function `@main` takes the graph's inputs and gives its outputs, in order.

    Convs and pools get `layout`, NHWC unless told. With a `layout` that they have already, their kernels keep theirs.
    """
    return "".join(_chunks(graph, dialect, layout, kernel_layout))


def write_mlir(graph: Graph, path: Path, **options: Any) -> Written:
    """Write `to_mlir`'s text to a file, without holding all of it in memory."""
    chunks = _chunks(graph, **options)
    with replacing(path) as file:
        weights = (node.constant for node in all_nodes(graph) if node.constant is not None)
        write_blocks(file, (memoryview(chunk.encode()) for chunk in chunks), byte_count(weights))
    return Written.of(graph, [path])


def _chunks(
    graph: Graph,
    dialect: str = "stablehlo",
    layout: str | None = None,
    kernel_layout: str | None = None,
    without: Collection[str] = (),
) -> Iterator[str]:
    if not isinstance(graph, Graph):
        raise UsageError(f"MLIR is written from a Graph, as tf2ir.convert gives, not from a {type(graph).__name__}")
    if dialect not in list(DIALECTS):
        raise UsageError(f"the dialect must be {' or '.join(map(repr, DIALECTS))}, not {dialect!r}")
    if layout is not None and kernel_layout is None:
        kernel_layout = _own_kernel_layout(graph, is_channels_first(layout))
    target = replace(
        DIALECTS[dialect].without(without), layout="NHWC" if layout is None else layout, kernel_layout=kernel_layout
    )
    try:
        return Function(target).write(lower(fold_constants(solve_equalities(graph), quantized=True), target))
    except UnknownSizeError as error:
        is_open = not all(node.type.is_static for node in graph.inputs.values())
        pin = Remedy("pin the sizes, as with ", Option("inputs", example_inputs(graph)))
        error.remedy = pin if is_open else Remedy("the data decides it; cut the graph with ", Option("outputs"))
        raise


def _own_kernel_layout(graph: Graph, channels_first: bool) -> str | None:
    """The order that all kernels have, if the convs have the layout."""
    convs = [node.op for node in all_nodes(graph) if isinstance(node.op, ops.Conv) and node.op.window.strides]
    order = max((op.kernel_layout for op in convs), key=len, default=None)
    for op in convs:
        layout = data_layout(len(op.layout) - 2, channels_first)
        if (op.layout, op.result_layout, op.kernel_layout) != (layout, layout, at_rank(order or "", len(layout))):
            return None
    return order
