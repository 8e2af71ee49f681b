"""Runs the translated ops one by one in TensorFlow, which gives the tensors inside functions too."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

import numpy as np

from tf2ir.frontend.tf_graph.evaluation.flat_graph import describe
from tf2ir.frontend.tf_graph.importer import Translation
from tf2ir.frontend.tf_graph.reference.kernels import Kernels
from tf2ir.frontend.tf_graph.reference.library import as_in_the_ir
from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.translators.registry import find_translator
from tf2ir.ir import ConversionError
from tf2ir.ir.errors import blaming
from tf2ir.ir.tensor_type import Array

RunWhole = Callable[[Tensor, Mapping[Tensor, Array]], Array]
"""Gives a result of a loop, a dynamic branch, a list or a lookup, from the values before it."""


def replay(
    translation: Translation,
    kernels: Kernels,
    run_whole: RunWhole,
    fed: Mapping[Tensor, Array],
    wanted: Collection[Tensor],
    in_float64: bool = False,
) -> tuple[dict[Tensor, Array], dict[str, str]]:
    """Compute the wanted tensors outside all bodies, and say for each node that its CPU kernel did not run why."""
    evaluator, needed = translation.evaluator, {tensor.node for tensor in translation.needed}

    def start(tensor: Tensor) -> Tensor:
        return evaluator.aliases.get(tensor, tensor)

    def value(tensor: Tensor) -> Array:
        if tensor not in values:
            with blaming(describe(translation.graph.nodes[tensor.node])):
                values[tensor] = run_whole(tensor, values)
        return values[tensor]

    nodes = [translation.graph.nodes[name] for name in evaluator.results if name in needed]
    values = {t: as_in_the_ir(array) for t, array in evaluator.constants.items() if t in translation.needed} | dict(fed)
    substitutes = {}
    reads = Counter(start(tensor) for node in nodes for tensor in node.inputs)
    given = set(values)
    kept = {*map(start, wanted), *given}
    keeps_all = bool(evaluator.inside or evaluator.tables.read)  # A body or a lookup may read any tensor.
    for node in nodes:
        inputs = list(map(start, node.inputs))
        operands = list(map(value, inputs))
        with blaming(describe(node)):
            results, substitute = _run(node, operands, kernels, in_float64)
        made = {Tensor(node.name, port): result for port, result in enumerate(results)}
        values.update({tensor: result for tensor, result in made.items() if tensor not in given})
        if substitute:
            substitutes[node.name] = substitute
            kept.update(inputs, made)
        reads.subtract(inputs)
        for tensor in {*made, *inputs}:
            if not reads[tensor] and tensor not in kept and not keeps_all:
                del values[tensor]
    outer = [tensor for tensor in wanted if start(tensor) in values or start(tensor).node not in evaluator.inside]
    found = {tensor: value(start(tensor)) for tensor in outer}
    return values | found, substitutes


def replay_in_body(
    translation: Translation, kernels: Kernels, tensor: Tensor, others: Mapping[Tensor, Array]
) -> Array | None:
    """Run one op on operands that are among the `others`, or are copies of them or of constants."""
    graph, evaluator = translation.graph, translation.evaluator
    if (node := graph.nodes.get(tensor.node)) is None or not find_translator(node.op):
        return None
    operands = []
    for source in node.inputs:
        copied: Tensor | None = source
        while copied and copied not in others:
            copied = graph.copied_from(copied)
        outer = evaluator.known(evaluator.flow.outermost(source))
        if (operand := others[copied] if copied else outer.constant if outer else None) is None:
            return None
        operands.append(operand)
    with suppress(ConversionError):
        return _run(node, operands, kernels)[0][tensor.port]
    return None


def _run(
    node: NodeDef, inputs: list[Array], kernels: Kernels, in_float64: bool = False
) -> tuple[list[Array], str | None]:
    proto = kernels.node(node.op, node.attr)
    if node.op == "ResourceGather":  # its variable is a tensor here
        names = {"Tparams": "dtype", "Tindices": "Tindices", "Taxis": "Tindices", "batch_dims": "batch_dims"}
        proto = kernels.node("GatherV2", {new: node.attr[old] for new, old in names.items() if old in node.attr})
        inputs.append(np.array(proto.attr["batch_dims"].i if "batch_dims" in proto.attr else 0, inputs[1].dtype))
    return (kernels.run_in_float64 if in_float64 else kernels.run)(proto, inputs)
