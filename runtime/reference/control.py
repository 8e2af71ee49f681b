"""Runs loops and branches, given a way to run a body, and reads the values of data-dependent dimensions."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tf2ir.ir import ConversionError, Graph, TensorType, ops
from tf2ir.ir.dims import substitute
from tf2ir.ir.errors import InvalidGraphError
from tf2ir.ir.ops.control import Control, Loop
from tf2ir.ir.tensor_type import Array, static, static_shape

RunBody: TypeAlias = Callable[[Graph, Sequence[Array], Mapping[str, int]], Sequence[Array]]
"""Gives a body's outputs, for its inputs and the sizes around it."""

MAX_TENSOR_BYTES = 1 << 36
"""A value whose size is known only at run time is refused past this, before it is allocated."""


def require_room(result: TensorType) -> None:
    for x in result.tensors:
        if x.is_static and math.prod(static_shape(x.shape)) * x.dtype.itemsize > MAX_TENSOR_BYTES:
            raise InvalidGraphError(f"its result {x} passes the limit of {MAX_TENSOR_BYTES >> 30} GiB for one tensor")


def bound_sizes(op: ops.Op, value: Any) -> dict[str, int]:
    """The value of each name that an op binds, read from its result."""
    if isinstance(op, ops.BindSize):
        return {op.name: int(value)}
    return {name: (value if index is None else value[index]).shape[axis] for index, axis, name in op.bound_axes}


def run_control(op: Control, operands: Sequence[Array], sizes: Mapping[str, int], run: RunBody) -> tuple[Array, ...]:
    if isinstance(op, ops.If):
        return tuple(run(op.then_body if operands[0] else op.else_body, operands[1:], sizes))
    assert isinstance(op, Loop)
    local = op.local_sizes

    def iteration(*inputs: Array) -> Sequence[Array]:
        measured = {name: inputs[index].shape[axis] for index, axis, name in local}
        return run(op.body, inputs, {**sizes, **measured} if local else sizes)

    carried, rest = operands[: op.carried_count], operands[op.carried_count :]
    if isinstance(op, ops.Scan):
        return _scan(op, carried, rest[: op.scanned], rest[op.scanned :], sizes, iteration)
    while carried[0]:
        carried = iteration(*carried, *rest)
    return tuple(carried)


def _scan(
    op: ops.Scan,
    carried: Sequence[Array],
    scanned: Sequence[Array],
    invariant: Sequence[Array],
    sizes: Mapping[str, int],
    iteration: Callable[..., Sequence[Array]],
) -> tuple[Array, ...]:
    length, stacks = static(substitute(op.length, sizes)), []
    for step in range(length):
        results = iteration(*carried, *(x[step, ...] for x in scanned), *invariant)
        carried, items = results[: op.carried], results[op.carried :]
        if not step:
            stacks = [_allocated(TensorType(item.dtype, (length, *item.shape))) for item in items]
        for stack, item in zip(stacks, items, strict=True):
            if item.shape != stack.shape[1:]:
                shapes = f"{list(stack.shape[1:])} and {list(item.shape)}"
                raise ConversionError(f"its iterations give items of the shapes {shapes}, which cannot be stacked")
            stack[step] = item
    if not length:
        for node in list(op.body.outputs.values())[op.carried :]:
            shape = (substitute(dim, sizes) for dim in node.shape)
            stacks.append(np.empty((0, *(max(n, 0) if isinstance(n, int) else 0 for n in shape)), node.dtype))
    return (*carried, *stacks)


def _allocated(result: TensorType) -> Array:
    require_room(result)
    return np.empty(static_shape(result.shape), result.dtype)
