"""What the page draws: a box for each node that works on the data. Weights are listed in the box that reads them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from tf2ir import passes
from tf2ir.frontend.reader import Attempt
from tf2ir.frontend.suggestions.usual_sizes import usual_sizes
from tf2ir.inspection.costs import layer_costs, summary
from tf2ir.inspection.facts import SourceNodes, ir_settings, listed, show_operand, window_facts
from tf2ir.inspection.op_names import exact_names, ir_aliases, source_aliases
from tf2ir.inspection.text import show_type
from tf2ir.ir import Graph, Node, TupleType, ops
from tf2ir.ir.printer import attributes
from tf2ir.passes.constants import is_weight

_FROM_HOUSEKEEPING_TO_WORK = (
    (ops.Transpose,),
    (ops.Reshape, ops.Broadcast, ops.Cast, ops.Result, ops.Dims, ops.BindSize),
    (ops.Elementwise, ops.Slice, ops.Pad, ops.Quantize, ops.Dequantize, ops.Requantize),
    (ops.Op,),
    (ops.Conv, ops.Dot),
    (ops.Scan, ops.While, ops.If),
    (ops.Input, ops.Attention, ops.Recurrent, ops.NonMaxSuppression),
)
_WEIGHT = {op: weight for weight, alike in enumerate(_FROM_HOUSEKEEPING_TO_WORK) for op in alike}


@dataclass(eq=False)
class Box:
    """`kind` decides the colour, `sources` are positions among the boxes, and `settings` and `facts` fill the panel."""

    title: str
    name: str
    type: str
    kind: str
    sources: list[int]
    settings: dict[str, str] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)
    nodes: Sequence[str] = ()
    """The source's nodes that it stands for, the main one first."""
    leads: list[str] = field(default_factory=list)
    """Those of them whose main work it does. Each of the source's nodes has one such box at most."""
    tensors: Sequence[str] = ()
    ops: Sequence[str] = ()
    """The exact names of its op, in the IR and in the source. `aliases` are the others that the search knows."""
    aliases: Sequence[str] = ()
    scope: Sequence[str] = ()
    bodies: Sequence[int] = ()
    """The positions in `scope` that are loops or branches."""
    is_main: bool = False
    holds_bodies: bool = False
    counted_as: str = ""
    """Its entry in the legend."""
    badge: str = ""
    heat: float = 0
    """From 0 to 1: how near the tolerance its error is."""


class GraphBoxes:
    """`boxes` holds those of a converted graph by node, bodies included, and then those of its outputs by name.

    `leaders` holds the box that does the main work of each of the source's nodes. The `wanted` nodes get a box even
    if they are weights or sizes.
    """

    def __init__(self, graph: Graph, attempt: Attempt | None, runtime: str, wanted: Collection[Node] = ()) -> None:
        self.boxes: dict[Node | str, Box] = {}
        self._positions: dict[Node | str, int] = {}
        self._attempt, self._runtime, self._source = attempt, runtime, SourceNodes(attempt)
        self._wanted = {*wanted, *graph.outputs.values()}
        self._costs, self._reasons = layer_costs(graph, usual_sizes(graph)), passes.explain_transposes(graph)
        self._add(graph, {}, [], [], [])
        for name, node in graph.outputs.items():
            self.boxes[name] = Box("output", name, str(node.type), "end", [self._positions[node]], ops=["output"])
        holders: dict[str, list[Node]] = defaultdict(list)
        for node in (key for key in self.boxes if isinstance(key, Node)):
            for name in node.origin.nodes:
                holders[name].append(node)
        self.leaders = {name: self.leader(name, nodes) for name, nodes in holders.items()}
        for name, box in self.leaders.items():
            self._lead(box, name)

    def leader(self, name: str, nodes: Sequence[Node]) -> Box:
        """Which of `nodes` does the main work of a source's node: the conv, say, and not its casts and its bias."""
        op = self._source.ops.get(name)

        def rank(node: Node) -> tuple[bool | int, ...]:
            is_alike = op is not None and not source_aliases(op).isdisjoint(ir_aliases(node))
            # A transpose that the layout added is named after its neighbour, but did not come from that op.
            is_own = node.origin.name == name and (is_alike or not isinstance(node.op, ops.Transpose))
            return is_own, is_alike, _WEIGHT.get(type(node.op), _WEIGHT[ops.Op])

        return self.boxes[max(reversed(nodes), key=rank)]

    def _lead(self, box: Box, name: str) -> None:
        box.leads.append(name)
        op = self._source.ops.get(name)
        if not self._attempt or op is None or (box.kind == "transpose" and "transpose" not in source_aliases(op)):
            return
        box.ops, box.aliases = [*box.ops, op], sorted(source_aliases(op).union(box.aliases))
        if name == box.name:
            box.settings |= self._source.settings(name)
            box.facts[f"{self._runtime} attributes"] = listed(self._attempt.attributes(name))

    def _add(
        self, graph: Graph, given: Mapping[Node, Node], outer: list[str], bodies: list[int], own: list[str]
    ) -> None:
        """`given` holds the operand for each input of a body, `outer` its scope, and `own` its node's name in parts."""
        for node in graph.nodes:
            sized_by = (
                [graph.binders[x] for x in sorted(node.op.named_sizes()) if x in graph.binders] if graph.binders else []
            )
            is_size = isinstance(node.op, ops.Dims | ops.Iota)
            if is_size and sized_by and node not in self._wanted:
                self._positions[node] = max(self._positions[binder] for binder in sized_by)
            elif isinstance(node.op, ops.Input) and bodies:
                if given[node] in self._positions:
                    self._positions[node] = self._positions[given[node]]
            elif (
                node in self._wanted
                or node in self._costs
                or isinstance(node.op, ops.Input)
                or (node.operands and not is_weight(node))
                or node.op.binds
                or node in self._reasons
            ):
                parts = node.origin.name.split("/")
                scope, depths, reads = (
                    outer + parts[shared_length([own, parts]) : -1],
                    bodies,
                    node.operands,
                )
                if node.op.bodies:
                    scope, depths = [*scope, f"{parts[-1]} ({node.kind} {len(self.boxes)})"], [*bodies, len(scope)]
                for body in node.op.bodies:
                    operands = node.operands[len(node.operands) - len(body.inputs) :]
                    self._add(body, dict(zip(body.inputs.values(), operands, strict=True)), scope, depths, parts)
                    reads += tuple(body.outputs.values())
                reads += tuple(binder for binder in sized_by if is_size or isinstance(binder.op, ops.BindSize))
                box = self._box(graph, node, [self._positions[x] for x in reads if x in self._positions])
                box.scope, box.bodies = ([], []) if box.kind == "end" else (scope, depths)
                if node not in self.boxes:  # two loops can share a body
                    self._positions[node], self.boxes[node] = len(self.boxes), box

    def _box(self, graph: Graph, node: Node, sources: list[int]) -> Box:
        origin, runtime, cost, ops_of = node.origin, self._runtime, self._costs.get(node), self._source.ops
        is_named = self._attempt and origin.tensor in self._attempt.tensors
        is_integer = not isinstance(node.type, TupleType) and node.dtype.kind in "iu"
        port = self._attempt.port(str(origin.tensor)) if self._attempt and is_named and is_integer else None
        facts = {
            **window_facts(node),
            "Operands": "\n".join(str(x.type) if self._has_box(x) else show_operand(x) for x in node.operands),
            "Attributes": listed(attributes(node.op)) if node.operands else "",
            f"{runtime} nodes": "\n".join(f"{x} ({ops_of[x]})" if x in ops_of else x for x in origin.nodes),
            f"{runtime} attributes": "",
            f"Holds {runtime}'s tensor": (origin.tensor or "")
            + (f"\ntransposed by {list(origin.order)}" if origin.tensor and origin.order else ""),
            "Stands for": show_type(port) if port and port.levels else "",
            "Stays because": self._reasons.get(node, ""),
            "Parameters": f"{cost.parameters:,}" if cost else "",
            "Multiply-adds": f"{cost.multiply_adds:,}" if cost and cost.multiply_adds is not None else "",
        }
        name = node.op.name if isinstance(node.op, ops.Input) else origin.name
        box = Box(summary(node), name, str(node.type), "other", sources, ir_settings(graph, node), facts, origin.nodes)
        box.tensors = [origin.tensor] if origin.tensor and not origin.order else []
        box.ops, box.aliases = exact_names(node), sorted(ir_aliases(node))
        box.holds_bodies = bool(node.op.bodies)
        box.is_main = bool(cost) or box.holds_bodies
        if isinstance(node.op, ops.Input):
            box.kind = "end"
        elif cost:
            box.kind, box.counted_as = "layer", "layers"
        elif isinstance(node.op, ops.Transpose):
            box.kind, box.counted_as = "transpose", "transposes" * (node in self._reasons)
        elif box.holds_bodies:
            box.kind = "body"
        return box

    def _has_box(self, node: Node) -> bool:
        return node in self._positions and not isinstance(node.op, ops.Dims)


def shared_length(paths: Sequence[Sequence[str]]) -> int:
    return sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False)))
