"""What the page draws: a box for each node that works on the data. Weights are listed in the box that reads them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from tf2ir import passes
from tf2ir.frontend.reader import Attempt
from tf2ir.frontend.suggestions.cuts import Cutter
from tf2ir.frontend.suggestions.search import Search
from tf2ir.frontend.suggestions.usual_sizes import usual_sizes
from tf2ir.inspection.costs import layer_costs, summary
from tf2ir.inspection.text import show_type
from tf2ir.ir import Graph, Node, TupleType, ops
from tf2ir.ir.ops.spatial import in_standard_order
from tf2ir.ir.printer import attributes
from tf2ir.passes.constants import is_weight


@dataclass
class Box:
    """`kind` decides the colour, `sources` are positions in the list of boxes, and `facts` fill the side panel."""

    title: str
    name: str
    type: str
    kind: str
    sources: list[int]
    facts: dict[str, str] = field(default_factory=dict)
    nodes: Sequence[str] = ()
    """The source's nodes that it stands for, the main one first."""
    ops: Sequence[str] = ()
    """What the other drawing calls it, for the search."""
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
    """`boxes` holds those of a converted graph by node, bodies included, and then those of its outputs by name."""

    def __init__(self, graph: Graph, attempt: Attempt | None, runtime: str) -> None:
        self.boxes: dict[Node | str, Box] = {}
        self._positions: dict[Node | str, int] = {}
        self._attempt, self._runtime = attempt, runtime
        self._ops = {tensor.node: tensor.op for tensor in attempt.tensors.values()} if attempt else {}
        self._costs, self._reasons = layer_costs(graph, usual_sizes(graph)), passes.explain_transposes(graph)
        self._add(graph, {}, [], [], [])
        for name, node in graph.outputs.items():
            self.boxes[name] = Box("output", name, str(node.type), "end", [self._positions[node]])

    def _add(
        self, graph: Graph, given: Mapping[Node, Node], outer: list[str], bodies: list[int], own: list[str]
    ) -> None:
        """`given` holds the operand for each input of a body, `outer` its scope, and `own` its node's name in parts."""
        outputs = set() if bodies else set(graph.outputs.values())
        for node in graph.nodes:
            sized_by = (
                [graph.binders[x] for x in sorted(node.op.named_sizes()) if x in graph.binders] if graph.binders else []
            )
            if isinstance(node.op, ops.Dims | ops.Iota) and sized_by and node not in outputs:
                self._positions[node] = max(self._positions[binder] for binder in sized_by)
            elif isinstance(node.op, ops.Input) and bodies:
                if given[node] in self._positions:
                    self._positions[node] = self._positions[given[node]]
            elif (
                node in outputs
                or node in self._costs
                or isinstance(node.op, ops.Input)
                or (node.operands and not is_weight(node))
                or node.op.binds
                or node in self._reasons
            ):
                parts = node.origin.name.split("/")
                scope, depths, reads = (
                    outer + parts[_shared_length([own, parts]) : -1],
                    bodies,
                    node.operands,
                )
                if node.op.bodies:
                    scope, depths = [*scope, f"{parts[-1]} ({node.kind} {len(self.boxes)})"], [*bodies, len(scope)]
                for body in node.op.bodies:
                    operands = node.operands[len(node.operands) - len(body.inputs) :]
                    self._add(body, dict(zip(body.inputs.values(), operands, strict=True)), scope, depths, parts)
                    reads += tuple(body.outputs.values())
                reads += tuple(binder for binder in sized_by if isinstance(binder.op, ops.BindSize))
                box = self._box(node, [self._positions[x] for x in reads if x in self._positions])
                box.scope, box.bodies = ([], []) if box.kind == "end" else (scope, depths)
                if node not in self.boxes:  # two loops can share a body
                    self._positions[node], self.boxes[node] = len(self.boxes), box

    def _box(self, node: Node, sources: list[int]) -> Box:
        origin, runtime, cost = node.origin, self._runtime, self._costs.get(node)
        stated = self._attempt.attributes(origin.name) if self._attempt and origin.name in self._ops else {}
        is_named = self._attempt and origin.tensor in self._attempt.tensors
        is_integer = not isinstance(node.type, TupleType) and node.dtype.kind in "iu"
        port = self._attempt.port(str(origin.tensor)) if self._attempt and is_named and is_integer else None
        facts = {
            **_window_facts(node),
            "Operands": "\n".join(f"{x.type}{'' if x in self._positions else f'  {x.kind}'}" for x in node.operands),
            "Attributes": _listed(attributes(node.op)) if node.operands else "",
            f"{runtime} nodes": "\n".join(f"{x} ({self._ops[x]})" if x in self._ops else x for x in origin.nodes),
            f"{runtime} attributes": _listed(stated) if cost or isinstance(node.op, ops.Pool | ops.Resize) else "",
            f"Holds {runtime}'s tensor": (origin.tensor or "")
            + (f"\ntransposed by {list(origin.order)}" if origin.tensor and origin.order else ""),
            "Stands for": show_type(port) if port and port.levels else "",
            "Stays because": self._reasons.get(node, ""),
            "Parameters": f"{cost.parameters:,}" if cost else "",
            "Multiply-adds": f"{cost.multiply_adds:,}" if cost and cost.multiply_adds is not None else "",
        }
        name = node.op.name if isinstance(node.op, ops.Input) else origin.name
        box = Box(summary(node), name, str(node.type), "other", sources, facts, origin.nodes)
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
        # A transpose that the layout added is named after its neighbour, but did not come from that op.
        box.ops = [
            op
            for op in map(self._ops.get, origin.nodes)
            if op and (box.kind != "transpose" or op.upper() == "TRANSPOSE")
        ]
        return box


def _window_facts(node: Node) -> dict[str, str]:
    """A transposed conv as its users know it: the IR holds its strides as dilations of the input."""
    if not isinstance(op := node.op, ops.Conv | ops.Pool):
        return {}
    window = op.window
    if not isinstance(op, ops.Conv) or max(window.input_dilations, default=1) == 1:
        return {"Strides": str(list(window.strides)), "Padding": str(list(map(list, window.pads)))}
    taps = in_standard_order(node.operands[1].shape, op.kernel_layout, "OI")[2:]
    cut = [
        [(n - 1) * step - pad for pad in pads]
        for n, step, pads in zip(taps, window.dilations, window.pads, strict=True)
    ]
    return {"Strides": str(list(window.input_dilations)), "Padding": f"{cut}, cut off the full result"}


def source_boxes(search: Search, converted: Iterable[Box]) -> list[Box]:
    """The nodes that the outputs need, before any cut, with what is refused marked."""
    attempt, last = search.uncut.attempt, search.last.attempt
    tensors = attempt.tensors
    seeds = [name for name, x in tensors.items() if x.role in ("input", "layer") or x.refusal or not x.is_supported]
    drawn = Cutter(attempt).downstream(seeds) | dict.fromkeys(attempt.outputs.values())
    ports: dict[str, list[str]] = defaultdict(list)
    for name in filter(drawn.__contains__, tensors):
        ports[tensors[name].node].append(name)
    reads = {node: [x for name in made for x in tensors[name].sources] for node, made in ports.items()}
    forward = {name for name in drawn if tensors[name].role != "carry"}
    order = _sources_first({node: [tensors[x].node for x in read if x in forward] for node, read in reads.items()})
    positions = {node: position for position, node in enumerate(order)}
    cuts = {last.tensors[x].node: "start here" for x in search.starts if x in last.tensors}
    cuts |= {last.tensors[x].node: "stop here" for x in last.outputs.values() if x not in attempt.outputs.values()}
    became = {box.nodes[0]: box.title for box in converted if box.is_main and box.nodes}
    members = defaultdict(list)
    for node, made in ports.items():
        members[tensors[made[0]].body].append(node.split("/")[:-1])
    depths = {body: _shared_length(scopes) for body, scopes in members.items() if body}
    types: dict[str, str] = {}

    def type_of(name: str) -> str:
        if name not in types:
            port = attempt.port(name)
            types[name] = show_type(last.port(name) if port.shape is None and name in last.tensors else port)
        return types[name]

    boxes = []
    for node in order:
        made, tensor = ports[node], tensors[ports[node][0]]
        facts = {
            "Refused": tensor.refusal if tensor.is_supported else "the op is not supported",
            "Results": "\n".join(f"{type_of(x)}  {x}" for x in made) if len(made) > 1 else "",
            "Operands": "\n".join(f"{type_of(x)}  {x}" for x in dict.fromkeys(reads[node])),
            "Attributes": _listed(attempt.attributes(node)),
            "Converted to": became.get(node, ""),
        }
        sources = [positions[tensors[x].node] for x in reads[node] if x in drawn]
        box = Box(
            tensor.op,
            node,
            type_of(made[0]),
            "other",
            sources,
            facts,
            [node],
            [became.get(node, "")],
            node.split("/")[:-1],
        )
        if tensor.body:
            box.scope = box.scope if depths[tensor.body] else [tensor.body, *box.scope]
            box.bodies = [max(depths[tensor.body] - 1, 0)]
        if facts["Refused"]:
            box.kind = box.badge = "refused" if tensor.is_supported else "unsupported"
            box.counted_as = "refused" if tensor.is_supported else f"{tensor.op}, unsupported"
        elif tensor.role == "layer":
            box.kind, box.counted_as = "layer", tensor.op
        elif tensor.role == "input":
            box.kind, box.scope = "end", []
        box.badge = cuts.get(node, box.badge)
        boxes.append(box)
    boxes += (
        Box("output", name, type_of(x), "end", [positions[tensors[x].node]]) for name, x in attempt.outputs.items()
    )
    return boxes


def _shared_length(paths: Sequence[Sequence[str]]) -> int:
    return sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False)))


def _listed(values: Mapping[str, str]) -> str:
    return "\n".join(f"{name} = {value}" for name, value in values.items())


def _sources_first(sources: Mapping[str, Iterable[str]]) -> list[str]:
    """A depth-first order, in which only the edge that closes a loop points backward."""
    order: list[str] = []
    seen: set[str] = set()
    path = [("", iter(sources))]
    while path:
        source = next((name for name in path[-1][1] if name not in seen), None)
        if source is None:
            order.append(path.pop()[0])
        else:
            seen.add(source)
            path.append((source, iter(sources[source])))
    return order[:-1]
