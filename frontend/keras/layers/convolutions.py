"""Convolutions of each kind and rank."""

import math
from collections.abc import Sequence

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.conv import require_room, transposed_conv
from tf2ir.frontend.building.operands import along, require_rank
from tf2ir.frontend.keras.layers.activations import activated
from tf2ir.frontend.keras.layers.call import Call, NotTranslatedError
from tf2ir.frontend.keras.layers.projections import biased
from tf2ir.frontend.keras.layers.table import rank_of, ranks, translates
from tf2ir.ir import Dim, Node, Window, same_pads
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import Array, static_shape
from tf2ir.ir.window import data_layout


class Geometry:
    """Where a layer's data has its channels, and how its window slides."""

    def __init__(self, call: Call, size_key: str = "kernel_size") -> None:
        self.count = count = rank_of(call.layer)
        self.channels_first = call.is_channels_first()
        self.layout, self.channel_axis = data_layout(count, self.channels_first), 1 if self.channels_first else -1
        self.size = call.integers(size_key, count)
        self.strides = call.integers("strides", count, self.size if size_key == "pool_size" else 1)
        self.dilations = call.integers("dilation_rate", count, 1)
        self.padding = call.choice("padding", ("valid", "same", "causal", "full"), "valid")
        self.is_theano = call.writer.backend == "theano"
        require(min(*self.size, *self.strides, *self.dilations) >= 1, "sizes, strides and dilations must be positive")

    def lengths(self, x: Node) -> Sequence[Dim]:
        require_rank(x, self.count + 2, "the input")
        return x.shape[2:] if self.channels_first else x.shape[1:-1]

    def window(self, lengths: Sequence[Dim]) -> Window:
        pads = list(map(self._pads, lengths, self.size, self.strides, self.dilations))
        window = Window.of(self.count, self.strides, pads, self.dilations)
        require_room(window, lengths, self.size)
        return window

    def _pads(self, length: Dim, size: int, stride: int, dilation: int) -> tuple[Dim, Dim]:
        reach = (size - 1) * dilation
        if self.padding != "same":
            return {"valid": (0, 0), "causal": (reach, 0), "full": (reach, reach)}[self.padding]
        return ((reach + 1) // 2, reach // 2) if self.is_theano else same_pads(length, size, stride, dilation)


def stored_kernel(call: Call, geometry: Geometry, name: str, channels: Sequence[Dim | None]) -> Array:
    """With the taps first, as Keras 2 has it on TensorFlow. Theano's conv flips its kernel."""
    count, shape = geometry.count, [*geometry.size, *channels]
    if call.writer.major > 1:
        kernel = call.array(name, shape)
    elif count == 1 and call.array(name).shape[:2] == (shape[0], 1) and call.array(name).shape[3] == shape[2]:
        kernel = call.array(name, [shape[0], 1, *channels])[:, 0]
    elif count == 1:
        kernel = call.array(name, [*shape[::-1], 1])[..., 0].T
    elif geometry.channels_first:
        kernel = call.array(name, [*channels[::-1], *geometry.size]).transpose(*range(2, count + 2), 1, 0)
    else:
        kernel = call.array(name, shape)
    return np.flip(kernel, tuple(range(count))) if geometry.is_theano else kernel


def _convolved(call: Call, geometry: Geometry, x: Node, kernel: Array, groups: int = 1) -> Node:
    """Axes before the batch join it."""
    b, batch = call.b, x.shape[: max(x.rank - geometry.count - 1, 1)]
    x = b.reshape(call.floats(x), (product(batch), *x.shape[len(batch) :]))
    y = b.conv(x, call.constant(kernel), geometry.window(geometry.lengths(x)), geometry.layout, groups=groups)
    return b.reshape(y, (*batch, *y.shape[1:]))


def _finished(call: Call, geometry: Geometry, y: Node) -> Node:
    axis = -1 - geometry.count * geometry.channels_first
    if call.flag("use_bias", True):
        y = biased(call, y, along(call.b, call.weight("bias", [y.shape[axis]]), y, axis, "the bias"))
    return activated(call, y)


def _channels(geometry: Geometry, x: Node) -> Dim:
    require(x.rank >= geometry.count + 2, f"the input must have rank {geometry.count + 2}, not {x.type}")
    return x.shape[-1 - geometry.count * geometry.channels_first]


@translates(*ranks("Conv{}"), weights=["kernel", "bias"])
def conv(b: FoldingBuilder, call: Call, x: Node) -> Node:
    geometry, groups = Geometry(call), call.integer("groups", 1)
    require(groups >= 1, f"groups must be positive, not {groups}")
    kernel = stored_kernel(call, geometry, "kernel", [_channels(geometry, x) // groups, call.integer("filters")])
    return _finished(call, geometry, _convolved(call, geometry, x, kernel, groups))


def _depthwise(call: Call, geometry: Geometry, x: Node) -> Node:
    require(call.integer("groups", 1) == 1, "groups must be 1")
    kernel = stored_kernel(
        call, geometry, "depthwise_kernel", [_channels(geometry, x), call.integer("depth_multiplier", 1)]
    )
    return _convolved(call, geometry, x, kernel.reshape(*geometry.size, 1, -1), kernel.shape[-2])


@translates("DepthwiseConv1D", "DepthwiseConv2D", weights=["depthwise_kernel", "bias"])
def depthwise_conv(b: FoldingBuilder, call: Call, x: Node) -> Node:
    call.ignore("filters")
    geometry = Geometry(call)
    return _finished(call, geometry, _depthwise(call, geometry, x))


@translates("SeparableConv1D", "SeparableConv2D", weights=["depthwise_kernel", "pointwise_kernel", "bias"])
def separable_conv(b: FoldingBuilder, call: Call, x: Node) -> Node:
    geometry = Geometry(call)
    y = _depthwise(call, geometry, x)
    kernel = call.weight("pointwise_kernel", [*[1] * geometry.count, _channels(geometry, y), call.integer("filters")])
    return _finished(call, geometry, b.conv(y, kernel, None, geometry.layout))


@translates(*ranks("Conv{}Transpose"), weights=["kernel", "bias"])
def conv_transpose(b: FoldingBuilder, call: Call, x: Node) -> Node:
    geometry, filters = Geometry(call), call.integer("filters")
    require(call.integer("groups", 1) == 1, "groups must be 1")
    require(geometry.padding in ("valid", "same"), f"the padding must be valid or same, not {geometry.padding}")
    if call.writer.major == 1:
        # It states the result's shape, and holds the kernel of a forward conv between the same channels.
        kernel = stored_kernel(call, geometry, "kernel", [_channels(geometry, x), filters]).swapaxes(-1, -2)
        shape = call.get("output_shape")[-3:]
        lengths = shape[1:] if geometry.channels_first else shape[:2]
    else:
        kernel = stored_kernel(call, geometry, "kernel", [filters, _channels(geometry, x)])
        is_stated = call.get("output_padding", None) is not None
        extras = call.integers("output_padding", geometry.count) if is_stated else [None] * geometry.count
        lengths = [_grown(geometry, axis, length, extras[axis]) for axis, length in enumerate(geometry.lengths(x))]
    y = transposed_conv(b, call.floats(x), call.constant(kernel), geometry.window(lengths), lengths, geometry.layout)
    return _finished(call, geometry, y)


def _grown(geometry: Geometry, axis: int, length: Dim, extra: int | None) -> Dim:
    stride, extent = geometry.strides[axis], (geometry.size[axis] - 1) * geometry.dilations[axis] + 1
    if geometry.padding == "same":
        return length * stride if extra is None else (length - 1) * stride + extent % 2 + extra
    return (length - 1) * stride + (max(extent, stride) if extra is None else extent + extra)


@translates("LocallyConnected1D", "LocallyConnected2D", weights=["kernel", "bias"])
def locally_connected(b: FoldingBuilder, call: Call, x: Node) -> Node:
    """Each position has a kernel of its own, so the patches are gathered and multiplied in a batch."""
    geometry, filters = Geometry(call), call.integer("filters")
    if call.integer("implementation", 1) != 1 or geometry.padding != "valid" or call.writer.major == 1:
        raise NotTranslatedError("only the first implementation of Keras 2 is read")
    lengths = static_shape(tuple(geometry.lengths(x)), "each size of the input")
    counts = static_shape(geometry.window(lengths).result_lengths(lengths, geometry.size))
    places = np.arange(math.prod(static_shape(x.shape[1:]))).reshape(static_shape(x.shape[1:]))
    places = places if geometry.channels_first else np.moveaxis(places, -1, 0)
    patches = np.lib.stride_tricks.sliding_window_view(places, geometry.size, tuple(range(1, places.ndim)))
    patches = patches[:, *(slice(None, None, stride) for stride in geometry.strides)]
    patches = np.moveaxis(patches, 0, geometry.count if geometry.channels_first else -1).reshape(math.prod(counts), -1)
    picked = b.gather(b.reshape(call.floats(x), (x.shape[0], places.size)), b.constant(patches), 1)
    y = b.dot(b.transpose(picked, (1, 0, 2)), call.weight("kernel", [*patches.shape, filters]))
    y = b.transpose(y, (1, 2, 0) if geometry.channels_first else (1, 0, 2))
    shape = (filters, *counts) if geometry.channels_first else (*counts, filters)
    y = b.reshape(y, (x.shape[0], *shape))
    if call.flag("use_bias", True):  # Keras reshapes the bias, and does not transpose it
        y = b.add(y, b.reshape(call.weight("bias", [*counts, filters]), shape))
    return activated(call, y)
