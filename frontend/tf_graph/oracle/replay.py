"""Runs the translated ops one by one in TensorFlow, which gives the tensors inside functions too."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from tf2ir.frontend.tf_graph.evaluation.flat_graph import describe
from tf2ir.frontend.tf_graph.importer import Translation
from tf2ir.frontend.tf_graph.oracle.kernels import Kernels
from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.ir.errors import blaming
from tf2ir.ir.tensor_type import Array


def replay(
    translation: Translation, kernels: Kernels, fed: Mapping[Tensor, Array], wanted: Collection[Tensor]
) -> tuple[dict[Tensor, Array], dict[str, str]]:
    """The wanted tensors among others, and for each node that its CPU kernel did not run, why."""
    evaluator, needed = translation.evaluator, {tensor.node for tensor in translation.needed}

    def start(tensor: Tensor) -> Tensor:
        return evaluator.aliases.get(tensor, tensor)

    nodes = [translation.graph.nodes[name] for name in evaluator.results if name in needed]
    values = {t: array for t, array in evaluator.constants.items() if t in translation.needed} | dict(fed)
    substitutes = {}
    reads = Counter(start(tensor) for node in nodes for tensor in node.inputs)
    given = set(values)
    kept = {*map(start, wanted), *given}
    for node in nodes:
        inputs = list(map(start, node.inputs))
        with blaming(describe(node)):
            results, substitute = _run(node, [values[tensor] for tensor in inputs], kernels)
        made = {Tensor(node.name, port): result for port, result in enumerate(results)}
        values.update({tensor: result for tensor, result in made.items() if tensor not in given})
        if substitute:
            substitutes[node.name] = substitute
            kept.update(inputs, made)
        reads.subtract(inputs)
        for tensor in {*made, *inputs}:
            if not reads[tensor] and tensor not in kept:
                del values[tensor]
    return values | {tensor: values[start(tensor)] for tensor in wanted if start(tensor) in values}, substitutes


def _run(node: NodeDef, inputs: list[Array], kernels: Kernels) -> tuple[list[Array], str | None]:
    proto = kernels.node(node.op, node.attr)
    if node.op == "ResourceGather":  # its variable is a plain value here
        names = {"Tparams": "dtype", "Tindices": "Tindices", "Taxis": "Tindices", "batch_dims": "batch_dims"}
        proto = kernels.node("GatherV2", {new: node.attr[old] for new, old in names.items() if old in node.attr})
        inputs.append(np.array(proto.attr["batch_dims"].i if "batch_dims" in proto.attr else 0, inputs[1].dtype))
    return kernels.run(proto, inputs)
