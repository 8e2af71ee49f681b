"""Normalisation layers. They compute in float32 at least, whatever their policy."""

from collections.abc import Iterable, Sequence

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import even_share
from tf2ir.frontend.keras.config import Layer
from tf2ir.frontend.keras.layers.call import Call
from tf2ir.frontend.keras.layers.table import present, translates
from tf2ir.frontend.keras.writer import Writer
from tf2ir.ir import Node, ops
from tf2ir.ir.builder import axis_in
from tf2ir.ir.ops.base import require


def _axes(call: Call, x: Node) -> list[int]:
    return sorted({axis_in(x.rank, axis) for axis in call.integers("axis")})


def _parameter(call: Call, name: str, x: Node, axes: Sequence[int]) -> Node:
    """A weight with a value for each element of some axes, shaped to broadcast against `x`."""
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    array = call.array(name, shape if call.array(name).ndim == x.rank else [x.shape[axis] for axis in axes])
    sizes = iter(array.shape)
    array = array if array.ndim == x.rank else array.reshape([next(sizes) if k in axes else 1 for k in range(x.rank)])
    return call.b.constant(array, x.dtype)


def _affine(call: Call, y: Node, axes: Sequence[int]) -> Node:
    call.ignore("scale", "center")
    for name, function in ("gamma", "mul"), ("beta", "add"):
        if name in call.layer.weights:
            y = call.b.elementwise(function, y, _parameter(call, name, y, axes))
    return call.b.cast(y, call.dtype)


def _wide(call: Call, x: Node) -> Node:
    return call.b.widened(x if x.dtype.kind == "f" else call.floats(x))


def _batch_norm_weights(layer: Layer, writer: Writer) -> list[str]:
    renorm = ["moving_stddev", "renorm_mean", "renorm_stddev"] if layer.config.get("renorm") else []
    return present(layer, ["gamma", "beta", "moving_mean", "moving_variance", *renorm])


@translates(
    "BatchNormalization",
    "SyncBatchNormalization",
    "BatchNormalizationV1",
    weights=_batch_norm_weights,
    keeps_mask=True,
    autocasts=False,
    is_wide=True,
)
def batch_norm(b: FoldingBuilder, call: Call, x: Node) -> Node:
    call.ignore("momentum", "synchronized", "fused", "renorm", "renorm_clipping", "renorm_momentum", "scale", "center")
    x, epsilon, mode = _wide(call, x), call.number("epsilon"), call.integer("mode", 0)
    axes = _axes(call, x)
    require(mode in (0, 2), f"Keras 1's mode {mode} is not supported")
    if mode == 2 or (call.training and (call.layer.is_trainable or call.writer.is_standalone)):
        is_plain = call.mask is None and not call.flag("renorm", False) and not call.get("virtual_batch_size", None)
        require(is_plain, "it is called with training=True; save the model for inference")
        others = tuple(axis for axis in range(x.rank) if axis not in axes)
        return _affine(call, b.apply(ops.Normalize(others, epsilon), x), axes)
    call.ignore("virtual_batch_size")
    mean, variance = (_parameter(call, name, x, axes) for name in ("moving_mean", "moving_variance"))
    factor = b.elementwise("rsqrt", b.add(variance, epsilon))
    factor = b.mul(factor, _parameter(call, "gamma", x, axes)) if "gamma" in call.layer.weights else factor
    offset = b.sub(_parameter(call, "beta", x, axes) if "beta" in call.layer.weights else 0, b.mul(mean, factor))
    return b.cast(b.add(b.mul(x, factor), offset), call.dtype)


def _layer_norm_weights(layer: Layer, writer: Writer) -> list[str]:
    return ["gamma"] if layer.config.get("rms_scaling") else present(layer, ["gamma", "beta"])


@translates("LayerNormalization", weights=_layer_norm_weights, keeps_mask=True, autocasts=False, is_wide=True)
def layer_norm(b: FoldingBuilder, call: Call, x: Node) -> Node:
    x, axes, epsilon = _wide(call, x), _axes(call, x), call.number("epsilon")
    if not call.flag("rms_scaling", False):
        return _affine(call, b.apply(ops.Normalize(tuple(axes), epsilon), x), axes)
    return _affine(call, _over_root_mean_square(b, x, b.sub(x, b.reduce("mean", x, axes)), axes, epsilon), axes)


def _over_root_mean_square(b: FoldingBuilder, x: Node, of: Node, axes: Sequence[int], epsilon: float) -> Node:
    return b.mul(x, b.elementwise("rsqrt", b.add(b.reduce("mean", b.mul(of, of), axes), epsilon)))


@translates("RMSNormalization", weights=["scale"], is_wide=True, since=(3, 9))
def rms_norm(b: FoldingBuilder, call: Call, x: Node) -> Node:
    x, axes = _wide(call, x), _axes(call, x)
    y = _over_root_mean_square(b, x, x, axes, call.number("epsilon"))
    return b.cast(b.mul(y, b.cast(call.weight("scale", [x.shape[axis] for axis in axes]), y.dtype)), call.dtype)


@translates("GroupNormalization", weights=["gamma", "beta"], keeps_mask=True, is_wide=True, since=(2, 11))
def group_norm(b: FoldingBuilder, call: Call, x: Node) -> Node:
    x, (axis,), groups, epsilon = _wide(call, x), _axes(call, x), call.integer("groups"), call.number("epsilon")
    size = x.shape[axis]
    parts = (size, 1) if groups == -1 else (groups, even_share(b, size, groups, "the channel count"))
    grouped = b.reshape(x, (*x.shape[:axis], *parts, *x.shape[axis + 1 :]))
    axes = tuple(other for other in range(1, grouped.rank) if other != axis)
    if call.mask is None or call.writer.major == 3 or not call.writer.since(2, 14):
        y = b.apply(ops.Normalize(axes, epsilon), grouped)
    else:
        weights = b.reshape(b.broadcast(b.cast(call.mask, x.dtype), x.shape), grouped.shape)

        def mean(values: Node) -> Node:
            return b.div(b.reduce("sum", b.mul(values, weights), axes), b.reduce("sum", weights, axes))

        centred = b.sub(grouped, mean(grouped))
        y = b.mul(centred, b.elementwise("rsqrt", b.add(mean(b.mul(centred, centred)), epsilon)))
    return _affine(call, b.reshape(y, x.shape), [axis])


def l2_normalize(b: FoldingBuilder, x: Node, axes: Iterable[int], least_square: float) -> Node:
    wide = b.widened(x)
    squares = b.elementwise("max", b.reduce("sum", b.mul(wide, wide), axes), least_square)
    return b.cast(b.mul(wide, b.elementwise("rsqrt", squares)), x.dtype)


@translates("UnitNormalization", keeps_mask=True, since=(2, 9))
def unit_norm(b: FoldingBuilder, call: Call, x: Node) -> Node:
    """Keras 3.6 moved its epsilon from the square of the norm to the norm."""
    return l2_normalize(b, call.floats(x), _axes(call, x), 1e-24 if call.writer.since(3, 6) else 1e-12)
