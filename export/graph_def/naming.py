"""Names the nodes of a lowered graph. Inputs, outputs and layers keep their names, as far as TensorFlow allows."""

import re
from collections import Counter
from collections.abc import Iterable

from tf2ir.export.graph_def.tensorflow_ops import op_name
from tf2ir.ir import Graph, Node

MAX_PORT = 4096
_LAYERS = re.compile(r"Conv.*|Depthwise.*|.*MatMul.*|.*Pool.*|Resize.*|While|If")


class NodeNames:
    """Hands out each name once, in the letters that TensorFlow takes."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._repeats: Counter[str] = Counter()

    def fresh(self, wanted: str) -> str:
        name = wanted = re.sub(r"^(?![A-Za-z0-9.])", "x", re.sub(r"[^A-Za-z0-9_.\-/]", "_", wanted))
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name

    def give(self, graph: Graph, named: dict[Node, str]) -> None:
        """Name the other nodes. A source node's name goes to the layer that came of it, or else to the last op."""
        nodes = [node for node in graph.nodes if node not in named and (op_name(node) or node.constant is not None)]
        for name, node in heirs(nodes).items():
            named[node] = self.fresh(name)
        for node in nodes:
            if node not in named:
                named[node] = self.fresh("/".join([*node.origin.nodes[:1], op_name(node) or "Const"]))


def heirs(nodes: Iterable[Node]) -> dict[str, Node]:
    found: dict[str, Node] = {}
    for node in nodes:
        name = node.origin.name
        if name and _claim(node) >= (_claim(found[name]) if name in found else 0):
            found[name] = node
    return found


def _claim(node: Node) -> int:
    return 0 if (name := op_name(node)) is None else 2 if _LAYERS.fullmatch(name) else 1


def node_and_port(tensor: str) -> tuple[str, int]:
    node, colon, port = tensor.rpartition(":")
    is_port = colon and port.isdecimal() and len(port) < 10 and int(port) < MAX_PORT
    return (node, int(port)) if is_port else (tensor, 0)
