"""Reads the quantization parameters of a tensor, and builds the layers that quantize their data at run time."""

from collections.abc import Callable, Sequence

import numpy as np

from tf2ir.frontend.tflite.file.model import LiteTensor
from tf2ir.frontend.tflite.file.weights import dtype_of
from tf2ir.ir import Builder, Node
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import Array
from tf2ir.ir.terms import as_array
from tf2ir.passes.bounds import bounds
from tf2ir.passes.quantization import QuantParams
from tf2ir.runtime.reference.quantized import quantize_dynamically

_QUANTIZED_DTYPES = {"int2", "int4", "uint4", "int8", "uint8", "int16"}


def qparams_of(tensor: LiteTensor, any_width: bool = False) -> QuantParams | None:
    """Read a tensor's parameters, if it is quantized. Only a bias is wider than 16 bits, and only its op can tell."""
    scales, zero_points = tensor.scales, tensor.zero_points
    is_integer = tensor.dtype in _QUANTIZED_DTYPES or (any_width and tensor.dtype in ("int32", "int64"))
    if not is_integer or not scales.any():
        return None
    dtype, zero_points = dtype_of(tensor), zero_points if zero_points.size else np.zeros(1, np.int64)
    limits, axis = np.iinfo(dtype), tensor.quantized_axis if len(tensor.shape) > 1 else 0
    where = f"of the tensor {tensor.name!r}"
    require(bool(scales.min() >= 0 and scales.max() < np.inf), f"each scale {where} must be a positive number")
    is_inside = limits.min <= zero_points.min() and zero_points.max() <= limits.max
    require(bool(is_inside), f"each zero point {where} must be within {dtype}")
    fits = scales.size == 1 or (axis >= 0 and tensor.shape[axis : axis + 1] == (scales.size,))
    require(fits and zero_points.size in (1, scales.size), f"the {scales.size} scales {where} do not fit its shape")
    return QuantParams(dtype, scales, zero_points, int(limits.min), int(limits.max), axis)


def hybrid_product(
    b: Builder, x: Node, axes: Sequence[int], asymmetric: bool, scales: Array, sums: Callable[[Node], Node]
) -> Node:
    """Compute a dynamic-range layer, whose float data is rounded to 8 bits at run time to meet int8 weights.

    The elements along `axes` share a scale. `sums` multiplies the integers, and `scales` are those of the weights.
    """
    steps, scale = quantize_dynamically(as_array(b, x), axes, asymmetric, is_signed=bounds(x)[0] < 0)
    return b.mul(b.cast(sums(steps.node), np.float32), (scale * scales).node)
