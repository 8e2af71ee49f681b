"""Marks weights that nothing outside one conversion refers to, so that it may change them in place."""

from collections import Counter
from typing import Any

import numpy as np

from tf2ir.ir.graph import Graph, Node
from tf2ir.ir.rewriting import all_nodes
from tf2ir.ir.tensor_type import Array


class DonatedBytes(np.ndarray[Any, np.dtype[np.uint8]]):
    """Memory that a reader allocated for one tensor of a file. It is the `base` of every view of that tensor."""


def donated_constants(graph: Graph) -> set[Node]:
    """The constants whose memory is donated and theirs alone. That holds only while no one else has the graph."""
    arrays = [(node, node.constant) for node in all_nodes(graph) if node.constant is not None]
    owners = [(node, owner) for node, array in arrays if isinstance(owner := owner_of(array), DonatedBytes)]
    holders = Counter(id(owner) for _, owner in owners)
    return {node for node, owner in owners if holders[id(owner)] == 1}


def owner_of(array: Array) -> Array:
    """The array whose memory a view shows."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
