"""Kernels for nodes that run one by one. They do what the reference kernels do, with the op's attributes read once."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter, methodcaller
from typing import Any, TypeAlias

import numpy as np

from tf2ir.ir import Node, TupleType, ops
from tf2ir.ir.tensor_type import Array, static, static_shape
from tf2ir.ir.terms import NUMPY_FUNCTIONS
from tf2ir.runtime.fast.kernels import selection, unplanned_conv
from tf2ir.runtime.reference.kernels import KERNELS
from tf2ir.runtime.reference.movement import python_slice

Kernel: TypeAlias = Callable[..., Any]

MAX_KEPT_ELEMENTS = 4096
"""A value that follows from constants and sizes alone is kept, up to this size."""

_FASTER: dict[type[ops.Op], Kernel] = {
    ops.Conv: unplanned_conv.conv,
    ops.TopK: selection.top_k,
    ops.NonMaxSuppression: selection.non_max_suppression,
}

_ON_ANY_DTYPE = {
    *("add", "sub", "mul", "neg", "max", "min", "select", "not", "and", "or"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
}


def kernel_for(node: Node, op: ops.Op) -> Kernel:
    """The function of the operands, for the node's op at some sizes. Its result may be a view, or be given again."""
    kernel = _direct(node, op) or partial(_FASTER.get(type(op)) or KERNELS[type(op)], op)
    if not isinstance(node.type, TupleType) and not node.rank:  # NumPy would give a scalar.
        kernel = partial(_as_array, kernel)
    if _is_kept(node, op):
        value = kernel(*(x.constant for x in node.operands))
        return lambda *_: value
    return kernel


def _as_array(kernel: Kernel, *operands: Array) -> Array:
    return np.asarray(kernel(*operands))


def _is_kept(node: Node, op: ops.Op) -> bool:
    match op:
        case ops.Iota():
            return static(op.length) <= MAX_KEPT_ELEMENTS
        case ops.Broadcast():
            return node.operands[0].constant is not None
    return isinstance(op, ops.Dims)


def _direct(node: Node, op: ops.Op) -> Kernel | None:
    match op:
        case ops.Reshape():
            return methodcaller("reshape", op.shape)
        case ops.Transpose():
            return methodcaller("transpose", op.order)
        case ops.Cast():
            return methodcaller("astype", op.dtype)
        case ops.Slice():
            return itemgetter(tuple(map(python_slice, static_shape(op.starts), static_shape(op.sizes), op.steps)))
        case ops.Result():
            return itemgetter(op.index)
        case ops.Elementwise(name) if name in NUMPY_FUNCTIONS and name != "clip":
            dtype = node.operands[-1].dtype
            is_as_defined = dtype in (np.float32, np.float64) or (name in _ON_ANY_DTYPE and dtype.kind != "f")
            return NUMPY_FUNCTIONS[name] if is_as_defined else None
    return None
