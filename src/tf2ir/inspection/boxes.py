"""What the page draws: a box for each node that works on the data. Weights are listed in the box that reads them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tf2ir import passes
from tf2ir.frontend.tf_graph.boundary.declared import declared_endpoint
from tf2ir.frontend.tf_graph.sources.model import Tensor
from tf2ir.frontend.tf_graph.sources.structure import PLACEHOLDER_OPS, VARIABLE_OPS, is_layer
from tf2ir.inspection.advice import Advice
from tf2ir.inspection.costs import layer_costs, summary
from tf2ir.inspection.findings import Port
from tf2ir.inspection.shape_guesses import usual_sizes
from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.printer import attributes
from tf2ir.passes.constants import is_weight
from tf2ir.verification.attributes import show_attributes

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


def tensorflow_boxes(advice: Advice) -> list[Box]:
    """The nodes that the outputs need, before any cut, with what is unsupported marked."""
    translation, found = advice.uncut.translation, advice.uncut.survey
    view, nodes = translation.view(), translation.graph.nodes
    refused = {node.name: "the op is not supported" for node in found.unsupported} | found.refused
    inputs = {end.tensor: name for name, end in found.inputs.items()}
    seeds = [t for t in view.sources if t in inputs or t.node in refused or view.op(t) == "Placeholder"]
    drawn = view.downstream(seeds) | dict.fromkeys(view.ends)
    ports: dict[str, list[Tensor]] = defaultdict(list)
    for tensor in drawn:
        ports[tensor.node].append(tensor)
    reads = {name: [x for tensor in made for x in view.sources[tensor]] for name, made in ports.items()}
    forward = {tensor for tensor in drawn if not view.op(tensor).endswith("NextIteration")}
    order = _sources_first({name: [x.node for x in read if x in forward] for name, read in reads.items()})
    places = {name: place for place, name in enumerate(order)}
    last = advice.last.survey
    cuts = {end.tensor.node: "start here" for end in last.inputs.values() if end.tensor not in inputs}
    cuts |= {tensor.node: "stop here" for tensor in last.outputs.values() if tensor not in view.ends}

    def type_of(tensor: Tensor) -> str:
        for tried in (advice.uncut, advice.last):
            if value := tried.translation.evaluator.known(tensor):
                return str(value.type)
        if nodes[tensor.node].op in PLACEHOLDER_OPS | VARIABLE_OPS:
            return Port.of("", declared_endpoint(translation.graph, tensor)).type
        return "type unknown"

    boxes = []
    for name in order:
        node, made = nodes[name], sorted(ports[name])
        kind = "end" if not inputs.keys().isdisjoint(made) else "layer" if is_layer(node.op) else "other"
        facts = {
            "Refused": refused.get(name, ""),
            "Results": "\n".join(f"{tensor.port}: {type_of(tensor)}" for tensor in made) if len(made) > 1 else "",
            "Operands": "\n".join(f"{type_of(x)}  {x}" for x in dict.fromkeys(reads[name])),
            "Attributes": _listed(show_attributes(node)),
        }
        sources = [places[source.node] for source in reads[name] if source in drawn]
        kind, badge = ("unsupported", "unsupported") if name in refused else (kind, "")
        boxes.append(Box(node.op, name, type_of(made[0]), kind, sources, facts, cuts.get(name, badge)))
    boxes += (Box("output", name, type_of(x), "end", [places[x.node]]) for name, x in found.outputs.items())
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
