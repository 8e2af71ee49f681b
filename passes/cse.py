"""Common subexpression elimination."""

from collections.abc import Hashable

from tf2ir.ir import Dim, Graph, Node, rewrite, symbol
from tf2ir.ir.rewriting import Rewriter, inside_bodies, specialize
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.reference.constants import SMALL_CONSTANT_ELEMENTS


@inside_bodies
def remove_duplicates(graph: Graph) -> Graph:
    """Merge nodes that apply the same op to the same operands, and equal constants."""
    first: dict[Hashable, Node] = {}

    def merge(builder: Rewriter, node: Node, operands: tuple[Node, ...]) -> Node | None:
        key = (node.op, operands) if node.constant is None else (node.type, _identity(node.constant))
        earlier = first.setdefault(key, node)
        return None if earlier is node else builder.rebuilt[earlier]

    merged = rewrite(graph, merge)
    aliases = _equal_sizes(merged)
    return remove_duplicates(specialize(merged, aliases)) if aliases else merged


def _equal_sizes(graph: Graph) -> dict[str, Dim]:
    """Map each size that is bound to the same value as an earlier one to that one, so that its binder is dead."""
    first: dict[Node, str] = {}
    bound = {name: node.operands[0] for name, node in graph.binders.items() if not node.op.bound_axes}
    unread = {name for name in bound if not graph.users[graph.binders[name]]}.difference(
        name for node in graph.outputs.values() for name in node.op.binds
    )
    return {name: symbol(first[x]) for name, x in bound.items() if first.setdefault(x, name) != name and name in unread}


def _identity(array: Array) -> Hashable:
    # Large weights are equal only if they are the same memory: reading them all would cost more than it saves.
    return array.tobytes() if array.size <= SMALL_CONSTANT_ELEMENTS else (array.ctypes.data, array.strides)
