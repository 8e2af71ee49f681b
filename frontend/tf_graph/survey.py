"""What can be said of any model, converted or not, and its graph as the importer sees it."""

from dataclasses import dataclass, replace

from tf2ir.frontend.tf_graph.advice.cuts import find_cuts
from tf2ir.frontend.tf_graph.advice.diagnosis import against_randomness, open_flags, unsupported_tensors
from tf2ir.frontend.tf_graph.importer import Translation
from tf2ir.frontend.tf_graph.sources.model import Endpoint, NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import is_layer
from tf2ir.frontend.tf_graph.sources.tensors import Array
from tf2ir.frontend.tf_graph.translators.registry import find_translator


@dataclass(frozen=True)
class Survey:
    """`nodes` are those that the outputs need, with functions inlined; the last four fields are advice."""

    inputs: dict[str, Endpoint]
    outputs: dict[str, Tensor]
    nodes: list[NodeDef]
    unsupported: list[NodeDef]
    refused: dict[str, str]
    """The nodes that their translator refused, with its reason."""
    constants: dict[Tensor, str]
    """Values, as --const takes them, that switch from training to inference. Pinning them may uncover more."""
    cut_inputs: list[Tensor]
    cut_outputs: list[Tensor]
    last_layers: list[Tensor]
    """The convs and matrix products that lead to no other."""


def survey(translation: Translation) -> Survey:
    """Describe a model, with the options that would help to convert it."""
    evaluator, view = translation.evaluator, translation.view()
    unsupported = unsupported_tensors(evaluator, view)
    reasons = {failure.node: str(failure.error) for failure in evaluator.failures()}
    refused = {t: None for t in view.sources if t.node in reasons and find_translator(view.op(t))}
    fed = view.downstream(end.tensor for end in translation.inputs.values() if end.tensor in view.sources)
    blocked = unsupported or {t: None for t in refused if t in fed and t not in evaluator.settled}
    layers = view.made_by(is_layer)
    before_layers = view.upstream(source for layer in layers for source in view.sources[layer])

    def nodes(tensors: list[Tensor]) -> list[NodeDef]:
        return [view.nodes[name] for name in dict.fromkeys(tensor.node for tensor in view.in_file_order(tensors))]

    return Survey(
        translation.inputs,
        translation.boundary.outputs,
        nodes([tensor for tensor in view.sources if tensor not in evaluator.settled]),
        nodes(list(unsupported)),
        {tensor.node: reasons[tensor.node] for tensor in refused},
        open_flags(evaluator, view, translation.failures) or against_randomness(evaluator, view),
        *(find_cuts(view, blocked, evaluator.settled) if blocked else ([], [])),
        view.in_file_order(layer for layer in layers if layer not in before_layers),
    )


@dataclass(frozen=True)
class PlainGraph:
    """TensorFlow's ops alone: no calls, branches, identities or control edges. Names are those of the IR's origins."""

    inputs: dict[str, Tensor]
    constants: dict[Tensor, Array]
    """Consts, variables and pinned tensors."""
    nodes: list[NodeDef]
    """Inputs come before their users. Attributes that have their default may be missing."""
    outputs: dict[str, Tensor]


def plain_graph(translation: Translation) -> PlainGraph:
    """The graph that was translated, for a translation that finished."""
    evaluator, needed = translation.evaluator, translation.needed
    names = {tensor.node for tensor in needed}

    def start(tensor: Tensor) -> Tensor:
        return evaluator.aliases.get(tensor, tensor)

    nodes = [translation.graph.nodes[name] for name in evaluator.results if name in names]
    return PlainGraph(
        {name: end.tensor for name, end in translation.inputs.items()},
        {tensor: array for tensor, array in evaluator.constants.items() if tensor in needed},
        [replace(node, inputs=tuple(map(start, node.inputs)), controls=()) for node in nodes],
        {name: start(tensor) for name, tensor in translation.boundary.outputs.items()},
    )
