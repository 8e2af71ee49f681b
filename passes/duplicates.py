"""Removal of duplicate nodes."""

from collections.abc import Hashable

from tf2ir.ir import Graph, Node, rewrite
from tf2ir.ir.rewriting import Rewriter, inside_bodies
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.plain.constants import SMALL_CONSTANT_CELLS


@inside_bodies
def remove_duplicates(graph: Graph) -> Graph:
    """Merge nodes that apply the same op to the same operands, and equal constants."""
    first: dict[Hashable, Node] = {}

    def merge(builder: Rewriter, node: Node, operands: tuple[Node, ...]) -> Node | None:
        key = (node.op, operands) if node.constant is None else (node.type, _identity(node.constant))
        earlier = first.setdefault(key, node)
        return None if earlier is node else builder.rebuilt[earlier]

    return rewrite(graph, merge)


def _identity(array: Array) -> Hashable:
    # Large weights are equal only if they are the same memory: reading them all would cost more than it saves.
    return array.tobytes() if array.size <= SMALL_CONSTANT_CELLS else (array.ctypes.data, array.strides)
