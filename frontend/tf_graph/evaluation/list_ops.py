"""The ops on TensorLists and TensorArrays. An array's `flow` stands for its contents, and its handle is not read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.control.regions import Value
from tf2ir.frontend.building.control.tensor_lists import PartialShape, TensorList, size_of
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.translator_table import TranslatorTable
from tf2ir.ir import Node, ops
from tf2ir.ir.ops.base import require

_TABLE = TranslatorTable(operands="")
"""Each letter of `operands` is an input: a list, a tensor, an index, a partial shape, or `_`, which is not read."""

translates = _TABLE.translates


def is_operand(op: str, index: int) -> bool:
    """Whether the translator needs the value of this input."""
    return not _TABLE[op].traits["operands"].startswith("_", index)


def translate_list_op(b: FoldingBuilder, node: TensorFlowNode, operands: Sequence[Value]) -> tuple[Value, ...]:
    letters = _TABLE[node.op].traits["operands"]
    kinds = letters.replace("_", "")
    require(len(operands) == len(kinds), f"it takes {len(letters)} inputs")
    arguments = (_argument(b, kind, value) for kind, value in zip(kinds, operands, strict=True))
    result = _TABLE[node.op].function(b, node, *arguments)  # An unknown shape is None, and no missing input.
    return result if isinstance(result, tuple) else (result,)


def _argument(b: FoldingBuilder, kind: str, value: Value) -> Any:
    require(isinstance(value, TensorList) == (kind == "l"), "it takes a list where it gets a tensor, or the reverse")
    if not isinstance(value, Node) or kind == "t":
        return value
    require(value.dtype.kind == "i", f"an index or a size must be an integer, not {value.dtype}")
    if kind == "i":
        return b.reshape(value, ())
    if value.rank != 1 or not (value.constant is not None or isinstance(value.op, ops.Dims)):
        return None
    return tuple(None if size == -1 else size for size in b.sizes(value, "the items' shape"))


def _stated(node: TensorFlowNode, name: str = "element_shape") -> PartialShape:
    return node.shape(name) if name in node else None


@translates("TensorArrayV3", operands="i")
def array(b: FoldingBuilder, node: TensorFlowNode, size: Node) -> tuple[Value, Value]:
    is_uniform, grows = node.flag("identical_element_shapes", False), node.flag("dynamic_size", False)
    made = TensorList(node.dtype("dtype"), size_of(b, size), _stated(node), is_uniform, grows)
    return made, made


@translates("TensorListReserve", operands="si")
def reserve(b: FoldingBuilder, node: TensorFlowNode, shape: PartialShape, size: Node) -> Value:
    return TensorList(node.dtype("element_dtype"), size_of(b, size), shape)


@translates("EmptyTensorList", operands="s_")
def empty(b: FoldingBuilder, node: TensorFlowNode, shape: PartialShape) -> Value:
    return TensorList(node.dtype("element_dtype"), 0, shape)


@translates("TensorListFromTensor", operands="ts")
def from_tensor(b: FoldingBuilder, node: TensorFlowNode, x: Node, shape: PartialShape) -> Value:
    require(x.rank > 0, "a scalar has no items")
    return TensorList(x.dtype, x.shape[0], shape, elements=x)


@translates("TensorArrayWriteV3", operands="_itl")
def write(b: FoldingBuilder, node: TensorFlowNode, index: Node, x: Node, items: TensorList) -> Value:
    return items.written(index, x)


@translates("TensorListSetItem", operands="lit")
def set_item(b: FoldingBuilder, node: TensorFlowNode, items: TensorList, index: Node, x: Node) -> Value:
    return items.written(index, x, node.flag("resize_if_index_out_of_bounds", False))


@translates("TensorListPushBack", operands="lt")
def push(b: FoldingBuilder, node: TensorFlowNode, items: TensorList, x: Node) -> Value:
    items = items.settled(b)
    return items.written(b.dims(items.length), x, grows=True)


@translates("TensorListPopBack", operands="ls")
def pop(b: FoldingBuilder, node: TensorFlowNode, items: TensorList, shape: PartialShape) -> tuple[Value, Value]:
    items = items.settled(b)
    b.guards.at_least(items.length, 1, "the list must hold an item to take")
    return items.resized(b, items.length - 1), items.read(b, b.dims(items.length - 1), shape)


@translates("TensorArrayReadV3", operands="_il")
def read(b: FoldingBuilder, node: TensorFlowNode, index: Node, items: TensorList) -> Value:
    return items.read(b, index, None)


@translates("TensorListGetItem", operands="lis")
def get_item(b: FoldingBuilder, node: TensorFlowNode, items: TensorList, index: Node, shape: PartialShape) -> Value:
    return items.read(b, index, shape)


@translates("TensorArraySizeV3", operands="_l")
@translates("TensorListLength", operands="l")
def length(b: FoldingBuilder, node: TensorFlowNode, items: TensorList) -> Value:
    may_grow = items.watch or any(write.grows for write in items.writes)
    return b.dims((items.settled(b) if may_grow else items).length, np.int32)


@translates("TensorListElementShape", operands="l")
def element_shape(b: FoldingBuilder, node: TensorFlowNode, items: TensorList) -> Value:
    sizes = -1 if items.declared is None else [-1 if size is None else size for size in items.declared]
    return b.dims(sizes, node.dtype("shape_type"))


@translates("TensorListResize", operands="li")
def resize(b: FoldingBuilder, node: TensorFlowNode, items: TensorList, size: Node) -> Value:
    return items.resized(b, size_of(b, size))


@translates("TensorListStack", operands="ls")
def stack(b: FoldingBuilder, node: TensorFlowNode, items: TensorList, shape: PartialShape) -> Value:
    stacked, count = items.gathered(b, None, shape), node.integer("num_elements", -1)
    b.guards.equal(stacked.shape[0], stacked.shape[0] if count == -1 else count, "the count of items")
    return stacked


@translates("TensorArrayGatherV3", operands="_tl")
def gather_array(b: FoldingBuilder, node: TensorFlowNode, indices: Node, items: TensorList) -> Value:
    return gather(b, node, items, indices, _stated(node))


@translates("TensorListGather", operands="lts")
def gather(b: FoldingBuilder, node: TensorFlowNode, items: TensorList, indices: Node, shape: PartialShape) -> Value:
    require(indices.rank == 1 and indices.dtype.kind == "i", f"the indices must be a vector, not {indices.type}")
    return items.gathered(b, indices, shape)


@translates("TensorArrayScatterV3", operands="_ttl")
def scatter_array(b: FoldingBuilder, node: TensorFlowNode, indices: Node, x: Node, items: TensorList) -> Value:
    return items.scattered(b, indices, x)


@translates("TensorListScatterIntoExistingList", operands="ltt")
def scatter_into(b: FoldingBuilder, node: TensorFlowNode, items: TensorList, x: Node, indices: Node) -> Value:
    return items.scattered(b, indices, x, grows=True)


@translates("TensorListScatter", operands="tts")
@translates("TensorListScatterV2", operands="ttsi")
def scatter(b: FoldingBuilder, node: TensorFlowNode, x: Node, indices: Node, shape: PartialShape, *size: Node) -> Value:
    count = size_of(b, b.elementwise("max", size[0], 0)) if size else 0
    return TensorList(x.dtype, count, shape).scattered(b, indices, x, grows=True)


@translates("TensorArrayConcatV3", operands="_l")
def concat_array(b: FoldingBuilder, node: TensorFlowNode, items: TensorList) -> tuple[Value, Value]:
    others = _stated(node, "element_shape_except0")
    return items.concatenated(b, None if others is None else (None, *others))


@translates("TensorListConcat", operands="l")
@translates("TensorListConcatV2", operands="ls_")
def concat(b: FoldingBuilder, node: TensorFlowNode, items: TensorList, *shape: PartialShape) -> tuple[Value, Value]:
    return items.concatenated(b, shape[0] if shape else _stated(node))


@translates("TensorArraySplitV3", operands="_ttl")
def split_array(b: FoldingBuilder, node: TensorFlowNode, x: Node, counts: Node, items: TensorList) -> Value:
    return replace(items.settled(b), is_uniform=False).split(b, x, counts)


@translates("TensorListSplit", operands="tst")
def split(b: FoldingBuilder, node: TensorFlowNode, x: Node, shape: PartialShape, counts: Node) -> Value:
    return TensorList(x.dtype, 0, shape).split(b, x, counts)
