"""Runs a graph op by op."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tf2ir.ir import ConversionError, Graph, Node, ops
from tf2ir.ir.rewriting import specialize
from tf2ir.ir.tensor_type import Array, static
from tf2ir.runtime.plain import arithmetic, movement, resize, windows
from tf2ir.runtime.plain.feeds import bind

KERNELS: dict[type[ops.Op], Callable[..., Any]] = {
    ops.Constant: lambda op: op.value,
    ops.Dims: lambda op: np.array([static(value) for value in op.values], op.type.dtype).reshape(op.type.shape),
    ops.Iota: lambda op: np.arange(static(op.length)).astype(op.dtype),
    ops.Elementwise: arithmetic.elementwise,
    ops.Cast: lambda op, x: x.astype(op.dtype),
    ops.FakeQuantize: arithmetic.fake_quantize,
    ops.Reduce: arithmetic.reduce,
    ops.Normalize: arithmetic.normalize,
    ops.Softmax: arithmetic.softmax,
    ops.Dot: arithmetic.dot,
    ops.Reshape: lambda op, x: x.reshape(op.shape),
    ops.Transpose: lambda op, x: x.transpose(op.order),
    ops.Broadcast: lambda op, x: np.broadcast_to(x, op.shape),
    ops.Slice: movement.slice_,
    ops.Pad: movement.pad,
    ops.Concat: lambda op, *parts: np.concatenate(parts, op.axis),
    ops.Gather: movement.gather,
    ops.Conv: windows.conv,
    ops.Pool: windows.pool,
    ops.Resize: resize.resize,
    ops.DepthToSpace: movement.depth_to_space,
    ops.SpaceToDepth: movement.space_to_depth,
}


def evaluate(op: ops.Op, operands: Sequence[Array]) -> Array:
    """The result of an op whose sizes are all known. It may be a view of an operand."""
    with np.errstate(all="ignore"):
        return np.asarray(KERNELS[type(op)](op, *operands))


def trace(graph: Graph, feeds: Mapping[str, npt.ArrayLike]) -> Iterator[tuple[Node, Array]]:
    """Each node of the graph with its value, in order. Only the values that are still needed are held."""
    arrays, sizes = bind(graph, feeds)
    concrete = specialize(graph, sizes)
    reads = Counter(operand for node in concrete.nodes for operand in node.operands)
    values: dict[Node, Array] = {}
    for original, node in zip(graph.nodes, concrete.nodes, strict=True):
        try:
            operands = [values[operand] for operand in node.operands]
            values[node] = arrays[node.op.name] if isinstance(node.op, ops.Input) else evaluate(node.op, operands)
        except ConversionError as error:
            raise error.at(node.label) from None
        yield original, values[node]
        reads.subtract(node.operands)
        for done in {node, *node.operands}:
            if not reads[done]:
                del values[done]


def interpret(graph: Graph, feeds: Mapping[str, npt.ArrayLike]) -> dict[str, Array]:
    """The graph's outputs by name, from the plain kernels."""
    wanted = set(graph.outputs.values())
    values = {node: value for node, value in trace(graph, feeds) if node in wanted}
    return {name: np.array(values[node], order="C") for name, node in graph.outputs.items()}
