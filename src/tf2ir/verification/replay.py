"""Runs the translated ops one by one in TensorFlow, which gives the tensors inside functions too."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from tf2ir.frontend.tf_graph.evaluation.flat_graph import describe
from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.survey import PlainGraph
from tf2ir.ir.errors import blaming
from tf2ir.ir.tensor_type import Array
from tf2ir.verification.kernels import Kernels


class Replay:
    """`values` holds the wanted tensors. `substitutes` says, for each node that its CPU kernel did not run, why."""

    def __init__(
        self, graph: PlainGraph, kernels: Kernels, fed: Mapping[Tensor, Array], wanted: Collection[Tensor]
    ) -> None:
        self.values = {**graph.constants, **fed}
        self.substitutes: dict[str, str] = {}
        reads = Counter(tensor for node in graph.nodes for tensor in node.inputs)
        given = set(self.values)
        kept = {*wanted, *given}
        for node in graph.nodes:
            with blaming(describe(node)):
                results = self._run(node, kernels)
            made = {Tensor(node.name, port): result for port, result in enumerate(results)}
            self.values.update({tensor: result for tensor, result in made.items() if tensor not in given})
            if node.name in self.substitutes:
                kept.update(node.inputs, made)
            reads.subtract(node.inputs)
            for tensor in {*made, *node.inputs}:
                if not reads[tensor] and tensor not in kept:
                    del self.values[tensor]

    def _run(self, node: NodeDef, kernels: Kernels) -> list[Array]:
        inputs = [self.values[tensor] for tensor in node.inputs]
        proto = kernels.node(node.op, node.attr)
        if node.op == "ResourceGather":  # its variable is a plain value here
            names = {"Tparams": "dtype", "Tindices": "Tindices", "Taxis": "Tindices", "batch_dims": "batch_dims"}
            proto = kernels.node("GatherV2", {new: node.attr[old] for new, old in names.items() if old in node.attr})
            inputs.append(np.array(proto.attr["batch_dims"].i if "batch_dims" in proto.attr else 0, inputs[1].dtype))
        results, substitute = kernels.run(proto, inputs)
        if substitute:
            self.substitutes[node.name] = substitute
        return results
