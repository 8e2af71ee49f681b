"""Ops that cut tensors apart, join them, pad them or pick from them."""

from tf2ir.frontend.building import gather as gather_kernels
from tf2ir.frontend.building import slices
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.computed_sizes import Computed
from tf2ir.frontend.building.operands import dim_list, element_list, int_list, one_int
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Node
from tf2ir.ir.builder import axis_in
from tf2ir.ir.dims import maximum
from tf2ir.ir.ops.base import require

translates("ReverseV2")(lambda b, node, x, axes: b.reverse(x, int_list(b, axes, "the axes")))
translates("Slice")(lambda b, node, x, begin, size: slices.slice_(b, x, begin, size))
translates("Pad")(lambda b, node, x, pads: slices.pad(b, x, pads))
translates("PadV2")(lambda b, node, x, pads, value: slices.pad(b, x, pads, value))


@translates("StridedSlice")
def strided_slice(b: FoldingBuilder, node: TensorFlowNode, x: Node, begin: Node, end: Node, strides: Node) -> Node:
    masks = [node.integer(f"{name}_mask", 0) for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]
    return slices.strided_slice(b, x, begin, end, strides, masks)


@translates("Split")
def split(b: FoldingBuilder, node: TensorFlowNode, axis: Node, x: Node) -> list[Node]:
    return slices.split(b, x, one_int(b, axis, "the axis"), node.integer("num_split"))


@translates("SplitV")
def split_unevenly(b: FoldingBuilder, node: TensorFlowNode, x: Node, splits: Node, axis: Node) -> list[Node]:
    return slices.split_unevenly(b, x, splits, one_int(b, axis, "the axis"), node.integer("num_split"))


@translates("Unpack")
def unpack(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> list[Node]:
    return slices.unpack(b, x, node.integer("axis", 0), node.integer("num"))


@translates("Pack")
def pack(b: FoldingBuilder, node: TensorFlowNode, *parts: Node) -> Node:
    return slices.pack(b, parts, node.integer("axis", 0))


@translates("Concat", "ConcatV2")
def concat(b: FoldingBuilder, node: TensorFlowNode, first: Node, second: Node, *others: Node) -> Node:
    parts = [first, second, *others]
    axis = one_int(b, parts.pop(0 if node.op == "Concat" else -1), "the axis")
    return b.concat(parts, axis)


@translates("Reverse")
def reverse_by_flags(b: FoldingBuilder, node: TensorFlowNode, x: Node, flags: Node) -> Node:
    require(flags.shape == (x.rank,), f"dims must have a flag for each axis of {x.type}")
    return b.reverse(x, [axis for axis, flag in enumerate(b.known(flags, "dims")) if flag])


@translates("Roll")
def roll(b: FoldingBuilder, node: TensorFlowNode, x: Node, shift: Node, axes: Node) -> Node:
    shifts = element_list(b, shift, "shift")
    for distance, axis in zip(shifts, int_list(b, axes, "the axes", len(shifts)), strict=True):
        length = x.shape[axis_in(x.rank, axis)]
        if isinstance(length, int) and not isinstance(distance, Computed):
            if (moved := distance % max(length, 1)) != 0:
                cut = length - moved
                x = b.concat([b.slice_axis(x, axis, cut, moved), b.slice_axis(x, axis, 0, cut)], axis)
        elif distance != 0:  # a remainder by an unknown length is no size, so there is nowhere to cut
            sources = b.sub(b.positions(length), b.computed.value(distance))
            x = b.gather(x, b.elementwise("mod", sources, b.dims(maximum(length, 1))), axis)
    return x


@translates("MirrorPad")
def mirror_pad(b: FoldingBuilder, node: TensorFlowNode, x: Node, paddings: Node) -> Node:
    return slices.mirror_pad(b, x, paddings, node.choice("mode", ("REFLECT", "SYMMETRIC")).lower())


@translates("Gather")
def gather_rows(b: FoldingBuilder, node: TensorFlowNode, x: Node, indices: Node) -> Node:
    node.ignore("validate_indices")
    return gather_kernels.gather(b, x, indices, 0)


@translates("ResourceGather")
def gather_from_variable(b: FoldingBuilder, node: TensorFlowNode, x: Node, indices: Node) -> Node:
    node.ignore("dtype", "validate_indices")
    shared = node.integer("batch_dims", 0)
    return gather_kernels.gather(b, x, indices, shared, shared)


@translates("GatherV2")
def gather(b: FoldingBuilder, node: TensorFlowNode, x: Node, indices: Node, axis: Node) -> Node:
    return gather_kernels.gather(b, x, indices, one_int(b, axis, "the axis"), node.integer("batch_dims", 0))


@translates("GatherNd", "ResourceGatherNd")
def gather_nd(b: FoldingBuilder, node: TensorFlowNode, x: Node, indices: Node) -> Node:
    node.ignore("dtype")
    node.choice("bad_indices_policy", ("", "DEFAULT", "ERROR"), "")
    return gather_kernels.gather_nd(b, x, indices)


@translates("OneHot")
def one_hot(b: FoldingBuilder, node: TensorFlowNode, indices: Node, depth: Node, on: Node, off: Node) -> Node:
    return gather_kernels.one_hot(b, indices, depth, on, off, node.integer("axis", -1))


@translates("XlaDynamicSlice")
def dynamic_slice(b: FoldingBuilder, node: TensorFlowNode, x: Node, starts: Node, sizes: Node) -> Node:
    window = dim_list(b, sizes, "size_indices", x.rank)
    return slices.dynamic_slice(b, x, element_list(b, starts, "start_indices", x.rank), window)


@translates("XlaPad")
def pad_between(
    b: FoldingBuilder, node: TensorFlowNode, x: Node, value: Node, low: Node, high: Node, gaps: Node
) -> Node:
    pads = zip(dim_list(b, low, "padding_low", x.rank), dim_list(b, high, "padding_high", x.rank), strict=True)
    steps = [gap + 1 for gap in int_list(b, gaps, "padding_interior", x.rank)]
    return slices.spread(b, x, b.reshape(value, ()), list(pads), steps)
