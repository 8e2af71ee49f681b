"""TensorRT computes on no integers but int32 and int64, so a narrower one is held in a wider dtype.

Each op that gives such an integer is written on the wide values. Its narrow result is a last conversion, which stays in
the file only if it is an output: TensorRT has uint8 there, by way of a float, and int8 by way of QuantizeLinear.
"""

from dataclasses import replace

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.records import ELEMENT_TYPES, Native, Regrouped
from tf2ir.export.target_ops import MAX_SHARED_ELEMENTS, op_name
from tf2ir.ir import Builder, ConversionError, Graph, Node, TensorType, TupleType, ops
from tf2ir.ir.errors import Option, Remedy
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.ops.control import Control, Loop
from tf2ir.ir.tensor_type import DTYPES, Array, DType, static_shape

_FLOAT, _SIGNED, _UNSIGNED = DTYPES["f32"], DTYPES["i8"], DTYPES["u8"]
_HELD_AS = {**{DTYPES[name]: _FLOAT for name in ("i8", "u8", "i16", "u16")}, DTYPES["u32"]: DTYPES["i64"]}
_SHIFT = 128
_PICK_ELEMENTS = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Slice", "Concat", "Pad"),
    *("Gather", "GatherElements", "ScatterND", "DepthToSpace", "SpaceToDepth", "Resize", "MaxPool"),
    *("Where", "Max", "Min", "Clip"),
}
"""These work on the held values as they are. Any other op computes in integers, and its result wraps."""


def narrow_integers(b: OnnxLowering, op: Native, result: TensorType, *operands: Node) -> Node | None:
    """Has uint8 only at the inputs and outputs, int8 only in symmetric QDQ, and no other such integers."""
    if op.name == "QuantizeLinear":
        return _quantized(b, op, *operands)
    if op.name == "DequantizeLinear":
        return _dequantized(b, op, *operands)
    if result.dtype not in _HELD_AS and all(x.dtype not in _HELD_AS for x in operands):
        return None
    if op.name == "Cast":
        value = _held(b, operands[0])
        if result.dtype not in _HELD_AS:
            return b.cast(value, result.dtype)
        return _narrow(b, value if _fits(operands[0], result.dtype) else _wrapped(b, value, result.dtype), result.dtype)
    values = [_held(b, x) for x in operands]
    if result.dtype not in _HELD_AS:
        return b.written(op, *values)
    wraps = op.name not in _PICK_ELEMENTS
    dtype = _wide_integer(result.dtype) if wraps else _HELD_AS[result.dtype]
    values = [b.cast(value, dtype) if value is not x else x for value, x in zip(values, operands, strict=True)]
    value = b.written(replace(op, type=TensorType(dtype, result.shape)), *values)
    return _narrow(b, _wrapped(b, value, result.dtype) if wraps else value, result.dtype)


def as_output(b: OnnxLowering, x: Node) -> Node:
    """Each output of 8 bits gets a last conversion of its own, since no Identity may copy it."""
    if x.dtype not in (_SIGNED, _UNSIGNED):
        return x
    last = x if isinstance(x.op, Native) else _narrow(b, _held(b, x), x.dtype)
    return b.kept(last.with_operands(*last.operands))


def wide_results_of_bodies(b: OnnxLowering, op: Control, result: TupleType, *operands: Node) -> Node | None:
    """Passes no such integers into or out of a subgraph."""
    if all(x.dtype not in _HELD_AS for x in result.items):
        return None
    count = op.carried_count if isinstance(op, Loop) else 0
    wide = op.with_bodies([_with_wide_results(body, count) for body in op.bodies])
    results = b.results(b.apply(wide, *(_widened(b, x) for x in operands[:count]), *operands[count:]))
    return b.pack([b.cast(x, item.dtype) for x, item in zip(results, result.items, strict=True)])


def _with_wide_results(body: Graph, carried_count: int) -> Graph:
    carried = list(body.inputs.values())[:carried_count]
    b, rebuilt = Builder(body.guards), dict[Node, Node]()
    for node in body.nodes:
        if node in carried and isinstance(node.op, ops.Input):
            rebuilt[node] = b.cast(b.input(node.op.name, _wide_integer(node.dtype), node.shape), node.dtype)
        else:
            rebuilt[node] = b.repeat(node, *(rebuilt[x] for x in node.operands))
    return b.finish({name: _widened(b, rebuilt[x]) for name, x in body.outputs.items()})


def _widened(b: Builder, x: Node) -> Node:
    return b.cast(x, _wide_integer(x.dtype))


def _wide_integer(dtype: DType) -> DType:
    return np.promote_types(dtype, np.int32) if dtype in _HELD_AS else dtype


def _held(b: OnnxLowering, x: Node) -> Node:
    """The wide value of an integer. Weights of one byte stay so in the file."""
    if x.dtype not in _HELD_AS:
        return x
    if isinstance(x.op, Regrouped):
        x = b.constant(x.op.value.reshape(static_shape(x.shape)))
    if x.constant is not None and (x.dtype.itemsize > 1 or x.constant.size <= MAX_SHARED_ELEMENTS):
        return b.constant(x.constant, _HELD_AS[x.dtype])
    if x.dtype == _UNSIGNED and (x.constant is not None or x in b.facts.signed):
        return b.add(_held(b, _signed(b, x)), _SHIFT)
    if x in b.facts.held:
        return b.facts.held[x]
    if x.dtype == _SIGNED:
        return _unit_step(b, "DequantizeLinear", x, _FLOAT)
    return _cast(b, x, _HELD_AS[x.dtype])


def _narrow(b: OnnxLowering, value: Node, dtype: DType) -> Node:
    """The integer of a wide value that is whole, and within the dtype's limits."""
    value = b.cast(value, _HELD_AS[dtype])
    narrow = _unit_step(b, "QuantizeLinear", value, dtype) if dtype == _SIGNED else _cast(b, value, dtype)
    b.facts.held[narrow] = value
    return narrow


def _signed(b: OnnxLowering, x: Node) -> Node:
    """The int8 that is 128 less than a uint8."""
    if x.constant is not None:
        return b.constant((x.constant ^ np.uint8(_SHIFT)).view(_SIGNED))
    return b.facts.signed.get(x) or _narrow(b, b.sub(_held(b, x), _SHIFT), _SIGNED)


def _cast(b: OnnxLowering, x: Node, dtype: DType) -> Node:
    return b.as_it_is(Native("Cast", TensorType(dtype, x.shape), {"to": ELEMENT_TYPES[dtype]}, ()), x)


def _unit_step(b: OnnxLowering, op_type: str, x: Node, dtype: DType) -> Node:
    op = Native(op_type, TensorType(dtype, x.shape), {}, ())
    return b.as_it_is(op, x, b.constant(1, _FLOAT), b.constant(0, _SIGNED))


def _fits(x: Node, dtype: DType) -> bool:
    """Whether a cast keeps each value as it is."""
    if x.dtype.kind != "f" and np.can_cast(x.dtype, dtype):
        return True
    limits = np.iinfo(dtype)
    if op_name(x) != "Min" or op_name(inner := x.operands[0]) != "Max" or x.dtype.kind == "f":
        return False
    low, high = inner.operands[-1].scalar, x.operands[-1].scalar
    return low is not None and high is not None and limits.min <= min(low, high) and high <= limits.max


def _wrapped(b: OnnxLowering, value: Node, dtype: DType) -> Node:
    whole = b.cast(value, np.int32 if value.dtype.itemsize <= 4 and dtype.itemsize <= 2 else np.int64)
    lowest = int(np.iinfo(dtype).min)
    rest = b.elementwise("mod", b.sub(whole, lowest) if lowest else whole, 2 ** np.iinfo(dtype).bits)
    return b.add(rest, lowest) if lowest else rest


def _quantized(b: OnnxLowering, op: Native, x: Node, scale: Node, zero: Node) -> Node:
    dtype = op.type.dtype
    if _is_symmetric(dtype, zero) and (x.constant is not None or "axis" not in op.attributes):
        signed = b.as_it_is(replace(op, type=TensorType(_SIGNED, x.shape)), x, scale, _zeros(b, scale))
        if dtype == _SIGNED:
            return signed
        unsigned = _narrow(b, b.add(_held(b, signed), _SHIFT), dtype)
        b.facts.signed[unsigned] = signed
        return unsigned
    if b.target.qdq and b.source.kind not in ("quantize", "requantize", "quantized"):
        raise ConversionError(
            "its QuantizeLinear would have a zero point other than 0 in int8, or a scale for each channel of an "
            "activation, and TensorRT takes neither",
            remedy=Remedy("train it with symmetric ranges, or keep it in floats by leaving out ", Option("qdq")),
        )
    steps = b.elementwise("round", b.div(x, _along(b, op, scale)))
    limits = np.iinfo(dtype)
    return _narrow(b, b.elementwise("clip", b.add(steps, _along(b, op, zero)), limits.min, limits.max), dtype)


def _dequantized(b: OnnxLowering, op: Native, x: Node, scale: Node, zero: Node | None = None) -> Node:
    if zero and _is_symmetric(x.dtype, zero):
        return b.as_it_is(op, x if x.dtype == _SIGNED else _signed(b, x), scale, _zeros(b, scale))
    if x.constant is not None and x.dtype.itemsize > 1:  # Layers want their bias as a constant.
        centred = x.constant.astype(_FLOAT) - (_parameter(op, zero) if zero else np.float32(0))
        return b.constant(centred * _parameter(op, scale))
    value = b.cast(_held(b, x), _FLOAT)
    return b.mul(b.sub(value, _along(b, op, zero)) if zero else value, _along(b, op, scale))


def _is_symmetric(dtype: DType, zero: Node) -> bool:
    return dtype.itemsize == 1 and zero.splat == (0 if dtype == _SIGNED else _SHIFT)


def _zeros(b: OnnxLowering, scale: Node) -> Node:
    return b.constant(np.zeros(np.shape(np.asarray(scale.constant)), _SIGNED))


def _parameter(op: Native, values: Node) -> Array:
    """A scale or a zero point as floats that broadcast along the op's axis."""
    ones = (1,) * op.type.rank
    shape = with_item(ones, op.attributes["axis"], -1) if "axis" in op.attributes else ones
    return np.asarray(values.constant, _FLOAT).reshape(shape)


def _along(b: OnnxLowering, op: Native, values: Node) -> Node:
    return b.constant(_parameter(op, values))
