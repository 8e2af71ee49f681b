"""What the page draws: a box for each node that works on the data. Weights are listed in the box that reads them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tf2ir import passes
from tf2ir.frontend.suggestions.cuts import Cutter
from tf2ir.frontend.suggestions.search import Search
from tf2ir.frontend.suggestions.usual_sizes import usual_sizes
from tf2ir.inspection.costs import layer_costs, summary
from tf2ir.inspection.text import show_type
from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.printer import attributes
from tf2ir.passes.constants import is_weight

_KINDS: dict[type[ops.Op], str] = {
    ops.Input: "end",
    ops.Conv: "layer",
    ops.Dot: "layer",
    ops.Transpose: "transpose",
}


@dataclass
class Box:
    """`kind` decides the colour, `sources` are places in the list of boxes, and `facts` fill the side panel.

    `heat`, from 0 to 1, shades a box of the kind "ok". A `badge` is shown in the box's corner.
    """

    title: str
    name: str
    type: str
    kind: str
    sources: list[int]
    facts: dict[str, str] = field(default_factory=dict)
    badge: str = ""
    heat: float = 0


def graph_boxes(graph: Graph) -> dict[Node | str, Box]:
    """The boxes of a converted graph by node, and then those of its outputs by name."""
    costs, reasons = layer_costs(graph, usual_sizes(graph)), passes.explain_transposes(graph)
    ends = set(graph.outputs.values())
    drawn = (x for x in graph.nodes if x in ends or isinstance(x.op, ops.Input) or (x.operands and not is_weight(x)))
    places = {node: place for place, node in enumerate(drawn)}
    boxes: dict[Node | str, Box] = {}
    for node in places:
        origin = node.origin
        facts = {
            "Operands": "\n".join(f"{x.type}{'' if x in places else f'  {x.kind}'}" for x in node.operands),
            "Attributes": _listed(attributes(node.op)) if node.operands else "",
            "TensorFlow nodes": "\n".join(origin.nodes),
            "Holds TensorFlow's tensor": (origin.tensor or "")
            + (f"\ntransposed by {list(origin.order)}" if origin.tensor and origin.order else ""),
            "Stays because": reasons.get(node, ""),
        }
        if cost := costs.get(node):
            facts["Parameters"] = f"{cost.parameters:,}"
            facts["Multiply-adds"] = "" if cost.multiply_adds is None else f"{cost.multiply_adds:,}"
        name = node.op.name if isinstance(node.op, ops.Input) else origin.name
        sources = [places[operand] for operand in node.operands if operand in places]
        boxes[node] = Box(summary(node), name, str(node.type), _KINDS.get(type(node.op), "other"), sources, facts)
    for name, node in graph.outputs.items():
        boxes[name] = Box("output", name, str(node.type), "end", [places[node]])
    return boxes


def source_boxes(search: Search) -> list[Box]:
    """The nodes that the outputs need, before any cut, with what is unsupported marked."""
    attempt, last = search.uncut.attempt, search.last.attempt
    tensors = attempt.tensors
    refused = {
        x.node: x.refusal or "the op is not supported" for x in tensors.values() if x.refusal or not x.is_supported
    }
    seeds = [name for name, x in tensors.items() if x.role == "input" or x.node in refused]
    drawn = Cutter(attempt).downstream(seeds) | dict.fromkeys(attempt.outputs.values())
    ports: dict[str, list[str]] = defaultdict(list)
    for name in filter(drawn.__contains__, tensors):
        ports[tensors[name].node].append(name)
    reads = {node: [x for name in made for x in tensors[name].sources] for node, made in ports.items()}
    forward = {name for name in drawn if tensors[name].role != "carry"}
    order = _sources_first({node: [tensors[x].node for x in read if x in forward] for node, read in reads.items()})
    places = {node: place for place, node in enumerate(order)}
    cuts = {last.tensors[x].node: "start here" for x in search.starts if x in last.tensors}
    cuts |= {last.tensors[x].node: "stop here" for x in last.outputs.values() if x not in attempt.outputs.values()}

    def type_of(name: str) -> str:
        port = attempt.port(name)
        return show_type(last.port(name) if port.shape is None and name in last.tensors else port)

    boxes = []
    for node in order:
        made, tensor = ports[node], tensors[ports[node][0]]
        facts = {
            "Refused": refused.get(node, ""),
            "Results": "\n".join(f"{type_of(x)}  {x}" for x in made) if len(made) > 1 else "",
            "Operands": "\n".join(f"{type_of(x)}  {x}" for x in dict.fromkeys(reads[node])),
            "Attributes": _listed(attempt.attributes(node)),
        }
        sources = [places[tensors[x].node] for x in reads[node] if x in drawn]
        kind = "unsupported" if node in refused else {"input": "end", "layer": "layer"}.get(tensor.role, "other")
        badge = cuts.get(node, "unsupported" if node in refused else "")
        boxes.append(Box(tensor.op, node, type_of(made[0]), kind, sources, facts, badge))
    boxes += (Box("output", name, type_of(x), "end", [places[tensors[x].node]]) for name, x in attempt.outputs.items())
    return boxes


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
