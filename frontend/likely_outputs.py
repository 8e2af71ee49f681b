"""Finds the outputs of a graph that does not name them."""

import re
from collections.abc import Collection

from tf2ir.frontend.declared import declared_endpoint
from tf2ir.frontend.flat_graph import FlatGraph
from tf2ir.frontend.sources.model import NodeDef, Tensor
from tf2ir.frontend.sources.tensors import dtype_name
from tf2ir.frontend.structure import PLACEHOLDER_OPS, RANDOM_OPS, SHAPE_OPS, SWITCH_OPS, is_layer, is_state_update
from tf2ir.frontend.view import Tensors, View

_HOUSEKEEPING = re.compile(
    r"NoOp|Assert|PrintV2|Save.*|Restore.*|MergeV2Checkpoints|ShardedFilename|.*Summary.*|.*IsInitialized.*"
    r"|IsVariableInitialized|Queue(Enqueue|Close|Size).*|MakeIterator|IteratorToStringHandle|InitializeTable.*"
)
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")
_READERS = re.compile(r"IteratorGetNext.*|QueueDequeue.*")
_COMPARISONS = re.compile(r".*CrossEntropyWithLogits|CTCLoss.*|Equal|InTopK.*|Mul|NotEqual|SquaredDifference|Sub")


def likely_outputs(graph: FlatGraph, inputs: Collection[Tensor]) -> list[Tensor]:
    """The tensors that nothing uses, leaving out savers, optimizers, losses, summaries and asserts."""
    nodes = graph.model.nodes
    used = {tensor.node for node in nodes.values() for tensor in node.inputs}
    ends = [Tensor(node.name, port) for node in nodes.values() if node.name not in used for port in _ports(node)]
    view = View(nodes, ends, lambda tensor: nodes[tensor.node].inputs)
    data = [tensor for tensor in view.sources if tensor in inputs or (not inputs and _is_data(graph, view, tensor))]
    fed = view.fed_by(data)
    layers = [tensor for tensor in view.made_by(is_layer) if tensor in fed]

    updates = view.made_by(is_state_update)
    gradients = [tensor for tensor in view.sources if _GRADIENT_SCOPE.search(tensor.node) and updates]
    training = view.downstream([*updates, *gradients]) if gradients else {}
    losses = _losses(graph, view, [layer for layer in layers if layer not in training]) if training else {}
    ignored = training | view.downstream([*losses, *view.made_by(lambda op: bool(_HOUSEKEEPING.fullmatch(op)))])
    # Only a control edge leaves the update of a moving average, or an initialiser, so these are no outputs either.
    ignored |= updates

    awaited = {name for node in nodes.values() for name in node.controls}
    sinks = [end for end in ends if end not in ignored and not _is_pivot(view, end)]
    results = view.fed_by(layers) if training else {tensor: None for tensor in fed if tensor not in data}
    found = [sink for sink in sinks if sink in results and sink.node not in awaited]
    predictions = [tensor for loss in losses for tensor in view.sources[loss] if tensor in results]
    predictions = [tensor for tensor in predictions if tensor not in ignored]
    behind = view.upstream(source for tensor in found + predictions for source in view.sources[tensor])
    found += [tensor for tensor in predictions if tensor not in behind]
    if not found:
        watched = [source for tensor in ignored if "Summary" in view.op(tensor) for source in view.sources[tensor]]
        found = [tensor for tensor in sinks + watched if tensor in results and tensor not in ignored]
    return view.in_file_order(found or [sink for sink in sinks if view.op(sink) not in SHAPE_OPS and not training])


def _ports(node: NodeDef) -> range:
    """The results of a node that are data: all of a list, and otherwise the first."""
    counts = {"Split": "num_split", "SplitV": "num_split", "Unpack": "num"}
    if counts.get(node.op) in node.attr:
        return range(min(max(node.attr[counts[node.op]].i, 1), 10_000))
    if "Tout" in node.attr and node.attr["Tout"].HasField("list"):
        return range(len(node.attr["Tout"].list.type))
    return range(len(node.inputs) if node.op == "IdentityN" else 1)


def _is_data(graph: FlatGraph, view: View, tensor: Tensor) -> bool:
    """Whether a tensor comes from outside, and is more than a flag or a rate."""
    if view.op(tensor) not in PLACEHOLDER_OPS:
        return bool(_READERS.fullmatch(view.op(tensor)))
    declared = declared_endpoint(graph, tensor)
    if dtype_name(declared.dtype) == "string":  # an encoded image, unless it is the saver's file name
        return view.op(tensor) != "PlaceholderWithDefault"
    return dtype_name(declared.dtype) != "bool" and declared.shape != ()


def _is_pivot(view: View, tensor: Tensor) -> bool:
    """tf.cond leaves an Identity on each side of its Switch, for constants to hang from."""
    before = view.sources[tensor] if view.op(tensor) == "Identity" else [tensor]
    return any(view.op(source) in SWITCH_OPS for source in before)


def _losses(graph: FlatGraph, view: View, layers: list[Tensor]) -> Tensors:
    """Where the network's results are held against labels, which are inputs that reach no layer."""
    before_layers, after_layers = view.upstream(layers), view.downstream(layers)
    labels = [tensor for tensor in view.sources if tensor not in before_layers and _is_data(graph, view, tensor)]
    random = view.downstream(view.made_by(RANDOM_OPS.__contains__))
    targets = {tensor for tensor in view.fed_by(labels) if tensor not in after_layers and tensor not in random}
    return {
        tensor: None
        for tensor in after_layers
        if _COMPARISONS.fullmatch(view.op(tensor)) and not targets.isdisjoint(view.sources[tensor])
    }
