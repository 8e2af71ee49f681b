"""Runs a graph op by op, and learns the data-dependent dimensions on the way."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tf2ir.ir import ConversionError, CustomOp, Graph, Guard, Node, TensorType, ops
from tf2ir.ir.builder import infer_type
from tf2ir.ir.dims import listed, substitute
from tf2ir.ir.errors import InvalidGraphError
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.control import Control
from tf2ir.ir.rewriting import require_shape
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.reference.control import bound_sizes, require_room, run_control
from tf2ir.runtime.reference.feeds import bind
from tf2ir.runtime.reference.kernels import evaluate

Watch: TypeAlias = Callable[[Graph, Mapping[Node, Array], Mapping[str, int]], object]
"""It is called after each run of a body, at any depth, with the body, its nodes' values and the sizes around it."""


def trace(graph: Graph, feeds: Mapping[str, npt.ArrayLike], watch: Watch | None = None) -> Iterator[tuple[Node, Array]]:
    """Each node of the graph with its value, in order. Only the values that are still needed are held."""
    return _trace(graph, *bind(graph, feeds), watch)


def interpret(graph: Graph, feeds: Mapping[str, npt.ArrayLike]) -> dict[str, Array]:
    """The graph's outputs by name, from the reference kernels."""
    arrays, sizes = bind(graph, feeds)
    results = run_body(graph, list(arrays.values()), sizes)
    return {name: np.array(result, order="C") for name, result in zip(graph.outputs, results, strict=True)}


def run_body(body: Graph, arrays: Sequence[Array], sizes: Mapping[str, int], watch: Watch | None = None) -> list[Array]:
    """The outputs for the inputs, both in order. `sizes` holds the value of every name that the body does not bind."""
    wanted = set(body.outputs.values())
    traced = _trace(body, dict(zip(body.inputs, arrays, strict=True)), sizes, watch)
    values = {node: x for node, x in traced if watch or node in wanted}
    if watch:
        watch(body, values, sizes)
    return [values[node] for node in body.outputs.values()]


def _trace(
    graph: Graph, arrays: Mapping[str, Array], given: Mapping[str, int], watch: Watch | None
) -> Iterator[tuple[Node, Array]]:
    sizes = dict(given)
    waiting = _unchecked(graph.guards, sizes)
    reads = Counter(operand for node in graph.nodes for operand in node.operands)
    values: dict[Node, Array] = {}
    for node in graph.nodes:
        operands = [values[operand] for operand in node.operands]
        values[node] = arrays[node.op.name] if isinstance(node.op, ops.Input) else _value(node, operands, sizes, watch)
        if node.op.binds:
            sizes |= bound_sizes(node.op, values[node])
            waiting = _unchecked(waiting, sizes)
        yield node, values[node]
        reads.subtract(node.operands)
        for done in {node, *node.operands}:
            if not reads[done]:
                del values[done]


def _unchecked(guards: Sequence[Guard], sizes: Mapping[str, int]) -> list[Guard]:
    """Check the guards whose sizes are all known, and give the others."""
    waiting = [guard for guard in guards if not guard.names <= sizes.keys()]
    for guard in guards:
        if guard.names <= sizes.keys():
            Guards().add_at(guard, sizes)
    return waiting


def _value(node: Node, operands: Sequence[Array], sizes: Mapping[str, int], watch: Watch | None) -> Any:
    op = at_sizes(node, operands, sizes) if sizes and not isinstance(node.op, Control | ops.Result) else node.op
    try:
        if isinstance(op, Control):
            return run_control(op, operands, sizes, partial(run_body, watch=watch))
        if isinstance(op, CustomOp):
            body, has_several = op.definition([TensorType(x.dtype, x.shape) for x in operands])
            results = run_body(body, operands, {})
            return tuple(results) if has_several else results[0]
        return evaluate(op, operands)
    except ConversionError as error:
        raise error.at(node.label) from None


def at_sizes(node: Node, operands: Sequence[Array], sizes: Mapping[str, int]) -> ops.Op:
    """The node's op with its sizes filled in, after a check that its rules hold at them."""
    if node.type.is_static and all(x.type.is_static for x in node.operands) and not node.op.symbolic_dims():
        return node.op
    try:
        op = node.op.map_dims(lambda dim: substitute(dim, sizes))
        result = infer_type(op, [TensorType(x.dtype, x.shape) for x in operands], Guards())
        require_shape(result, node, sizes)
        require_room(result)
    except InvalidGraphError as error:
        raise error.at(f"the sizes {listed(sizes)} do not fit {node.label}") from None
    return op
