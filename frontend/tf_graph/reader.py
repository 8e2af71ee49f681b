"""TensorFlow's graphs behind the reader interface."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from tf2ir.frontend.options import GivenShape, Options
from tf2ir.frontend.reader import Attempt, Port, Reader, Reference, Role, SignaturePorts, SourceTensor, Vocabulary
from tf2ir.frontend.tf_graph.boundary.declared import declared_endpoint
from tf2ir.frontend.tf_graph.diagnostics.diagnosis import against_randomness, unpinned_flags, unsupported_tensors
from tf2ir.frontend.tf_graph.importer import Translation
from tf2ir.frontend.tf_graph.node_details import outermost_bodies, show_attributes
from tf2ir.frontend.tf_graph.rank_guesses import guess_ranks, is_setting
from tf2ir.frontend.tf_graph.sources.model import Endpoint, Model, NodeDef, Tensor, choose_signature
from tf2ir.frontend.tf_graph.sources.structure import (
    IDENTITY_OPS,
    LOOKUP_OPS,
    NEXT_OPS,
    SHAPE_OPS,
    VARIABLE_OPS,
    is_layer,
)
from tf2ir.frontend.tf_graph.sources.tensors import dtype_name
from tf2ir.frontend.tf_graph.translators.registry import find_translator
from tf2ir.ir import ConversionError, Graph
from tf2ir.ir.errors import Option, Remedy, blaming
from tf2ir.ir.tensor_type import Array

_ROLES: dict[str, Role] = {
    **dict.fromkeys(["Placeholder", "PlaceholderV2"], "input"),
    **dict.fromkeys(["Const", *VARIABLE_OPS], "weight"),
    **dict.fromkeys(IDENTITY_OPS, "copy"),
    **dict.fromkeys(SHAPE_OPS, "shape"),
    **dict.fromkeys(["Gather", "GatherV2", "Slice", "Split", "SplitV", "StridedSlice", "Unpack"], "split"),
    **dict.fromkeys(NEXT_OPS, "carry"),
    **dict.fromkeys(["XlaCallModule", "BlockLSTM", "BlockLSTMV2", "CudnnRNN", "CudnnRNNV2", "CudnnRNNV3"], "layer"),
}


class TensorFlowReader(Reader):
    runtime = "TensorFlow"

    def __init__(self, source: object, model: Model) -> None:
        self._source, self._model = source, model
        self.label, self.format, self.tags = model.label, model.format, model.tags

    def attempt(self, options: Options) -> Attempt:
        attempt = _TensorFlowAttempt(self._source, Translation(self._model, options), options)
        if not (shapes := attempt.shapes_of_settings()):
            return attempt
        inputs = {name: shapes.get(name, (options.inputs or {}).get(name)) for name in attempt.inputs}
        ranked = replace(options, inputs=inputs, outputs=tuple(attempt.outputs))
        if (translation := Translation(self._model, ranked)).failures:
            return attempt
        attempt = _TensorFlowAttempt(self._source, translation, ranked)
        taken = Option("inputs", {name: None if shape is None else list(shape) for name, shape in inputs.items()})
        attempt.notes = [Remedy(f"the model gives no rank for {', '.join(shapes)}, so it was taken as ", taken)]
        return attempt

    def signatures(self) -> dict[str, SignaturePorts]:
        return {
            key: SignaturePorts(
                *([_port(*port) for port in side.items()] for side in (signature.inputs, signature.outputs))
            )
            for key, signature in self._model.signatures.items()
        }


class _TensorFlowAttempt(Attempt):
    def __init__(self, source: object, translation: Translation, options: Options) -> None:
        self._source, self._translation, self._options = source, translation, options
        self._evaluator, self._model = translation.evaluator, translation.graph.model
        self._inputs = {port.tensor: port for port in translation.inputs.values()}
        self.inputs = {name: str(port.tensor) for name, port in translation.inputs.items()}
        self.outputs = {name: str(tensor) for name, tensor in translation.boundary.outputs.items()}
        self.signature = choose_signature(self._model.signatures, options.signature)

    def finish(self) -> Graph:
        return self._translation.finish()

    @cached_property
    def tensors(self) -> dict[str, SourceTensor]:
        view, reasons = self._translation.view(), self._reasons()
        unsupported, bodies = unsupported_tensors(self._evaluator, view), outermost_bodies(self._evaluator, view)
        lost = {bodies.get(tensor.node) for tensor in unsupported} - {None}
        return {
            str(t): SourceTensor(
                t.node,
                view.op(t),
                "pack" if self._packs(view.nodes[t.node], bodies, lost) else self._role(t, view.op(t)),
                tuple(map(str, view.sources.get(t, ()))),
                t not in unsupported,
                reasons.get(t.node, "") if find_translator(view.op(t)) or view.op(t) in LOOKUP_OPS else "",
                bodies.get(t.node, ""),
            )
            for t in view.in_file_order([*view.sources, *self._inputs])
        }

    def _packs(self, node: NodeDef, bodies: Mapping[str, str], lost: Collection[str | None]) -> bool:
        """Whether a node pads ids, or stacks the results of one of the `lost` loops, which hold unsupported ops."""
        if Tensor(node.name) in self._evaluator.settled:
            return False
        if node.op in ("RaggedTensorToTensor", "SparseToDense"):
            return "T" in node.attr and "int" in dtype_name(node.attr["T"].type)
        lists = {"TensorListStack": node.inputs[:1], "TensorArrayGatherV3": node.inputs[2:]}.get(node.op, ())
        loops = [self._evaluator.flow.conditions.start(x).node for x in lists if x.node in self._evaluator.graph.nodes]
        return any(bodies.get(name, name) in lost or name.rpartition("/")[0] in lost for name in loops)

    def vocabularies(self) -> list[Vocabulary]:
        tables, found = self._evaluator.tables, []
        for tensor in (view := self._translation.view()).in_file_order(view.made_by(LOOKUP_OPS.__contains__)):
            node, default = view.nodes[tensor.node], None
            if not self._evaluator.is_supported(node) and tensor not in self._evaluator.settled:
                with suppress(ConversionError, OSError):
                    table = tables.of(node)
                    with suppress(ConversionError):
                        default = tables.array(node.inputs[-1])
                    found.append(Vocabulary.of(str(tensor), table.keys, table.values, default))
        return found

    def _reasons(self) -> dict[str, str]:
        """A tensor of numbers that the files promise and do not give is damage, which no option mends."""
        failures = self._evaluator.failures()
        for failure in failures:
            if self._translation.graph.nodes[failure.node].op == "Const" or failure.node in self._model.variables:
                with blaming(self._model.label):
                    if self.port(f"{failure.node}:0").dtype.startswith(("float", "int")):
                        raise failure.error
        return {failure.node: failure.error.cause for failure in failures}

    def _role(self, tensor: Tensor, op: str) -> Role:
        if tensor in self._evaluator.settled:
            return "pinned" if tensor in self._evaluator.pinned else "input"
        if tensor.node in self._model.variables or _ROLES.get(op) == "weight":
            return "weight"
        if tensor in self._evaluator.aliases:
            return "copy"
        if op.startswith(("FakeQuant", "QuantizeAndDequantize")):
            return "quantiser"
        return "layer" if is_layer(op) else _ROLES.get(op, "other")

    def port(self, tensor: str) -> Port:
        parsed, graph = Tensor.parse(tensor), self._translation.graph
        if value := self._evaluator.known(parsed):
            return Port.of(tensor, value)
        is_declared = self._role(parsed, graph.nodes[parsed.node].op) in ("input", "weight")
        if is_declared or tensor in self.outputs.values():
            return _port(tensor, self._inputs.get(parsed) or declared_endpoint(graph, parsed))
        return Port(tensor, "", None)

    def constant(self, tensor: str) -> Array | None:
        return value.constant if (value := self._evaluator.known(Tensor.parse(tensor))) else None

    def attributes(self, node: str) -> dict[str, str]:
        return show_attributes(self._translation.graph.nodes[node])

    def reference(self) -> Reference:
        from tf2ir.frontend.tf_graph.reference.runner import TensorFlowReference

        return TensorFlowReference(self._source, self._translation, self._options)

    def inference_constants(self) -> dict[str, Any]:
        evaluator, view = self._evaluator, self._translation.view()
        found = unpinned_flags(evaluator, view, self._translation.failures) or against_randomness(evaluator, view)
        return {str(tensor): value for tensor, value in sorted(found.items())}

    def _without_rank(self) -> list[str]:
        ports = {name: self.port(tensor) for name, tensor in self.inputs.items()}
        return [name for name, port in ports.items() if port.shape is None and port.dtype != "string"]

    def shapes_of_settings(self) -> dict[str, GivenShape]:
        """Give thresholds and the like the lowest rank that fits, if they alone lack one."""
        if not self._translation.failures or not (names := self._without_rank()) or self.inference_constants():
            return {}
        view = self._translation.view()
        if not all(is_setting(view, self._translation.inputs[name].tensor) for name in names):
            return {}
        return {name: shapes[0] for name, shapes in self.likely_shapes().items()}

    def likely_shapes(self) -> dict[str, list[GivenShape]]:
        names = self._without_rank()
        return guess_ranks(self._translation, self._options, names) if names else {}


def _port(name: str, port: Endpoint) -> Port:
    return Port(name, dtype_name(port.dtype), None if port.shape is None else list(port.shape))
