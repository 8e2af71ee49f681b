"""TFLite files behind the reader interface."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from tf2ir.frontend.options import Options
from tf2ir.frontend.reader import (
    Attempt,
    Port,
    QuantizationInfo,
    Reader,
    Reference,
    Role,
    SignaturePorts,
    SourceTensor,
    Vocabulary,
)
from tf2ir.frontend.tflite.boundary import NEXT, find_boundary
from tf2ir.frontend.tflite.evaluator import translator_of
from tf2ir.frontend.tflite.file.model import LiteModel, LiteTensor, Operator
from tf2ir.frontend.tflite.importer import LiteTranslation, translate
from tf2ir.ir import ConversionError, Graph, Node
from tf2ir.ir.errors import Option, Remedy, blaming
from tf2ir.ir.tensor_type import Array

_ROLES: dict[str, Role] = {
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D", "CONV_3D_TRANSPOSE"], "layer"),
    **dict.fromkeys(["FULLY_CONNECTED", "BATCH_MATMUL", "Convolution2DTransposeBias"], "layer"),
    **dict.fromkeys(["GATHER", "SLICE", "SPLIT", "SPLIT_V", "STRIDED_SLICE", "UNPACK"], "split"),
    **dict.fromkeys(["SHAPE", "RANK"], "shape"),
    **dict.fromkeys(["QUANTIZE", "FAKE_QUANT"], "quantiser"),
}


class TfLiteReader(Reader):
    runtime, format = "LiteRT", "TFLite"

    def __init__(self, source: str | os.PathLike[str] | bytes, options: Options) -> None:
        self.label = os.fspath(source) if isinstance(source, str | os.PathLike) else "the TFLite model"
        with blaming(self.label):
            data = Path(source).read_bytes() if isinstance(source, str | os.PathLike) else bytes(source)
            self._model = LiteModel(data)

    def attempt(self, options: Options) -> Attempt:
        with blaming(self.label):
            return _TfLiteAttempt(
                self.label, translate(self._model, find_boundary(self._model, options), options), options
            )

    def signatures(self) -> dict[str, SignaturePorts]:
        return {
            key: SignaturePorts(*([_port(*pair) for pair in side.items()] for side in (found.inputs, found.outputs)))
            for key, found in self._model.signatures.items()
        }


class _TfLiteAttempt(Attempt):
    def __init__(self, label: str, translation: LiteTranslation, options: Options) -> None:
        self._label, self._translation = label, translation
        self._boundary = boundary = translation.boundary
        self.signature = options.signature
        self.inputs = {name: x.name for name, x in boundary.inputs.items()} | {
            name: name for name in translation.exposed
        }
        self.outputs = {name: x.name for name, x in boundary.outputs.items()}
        self.outputs |= {name + NEXT: name + NEXT for name in translation.exposed}

    def finish(self) -> Graph:
        with blaming(self._label):
            graph = self._translation.finish()
        if len(keys := self._translation.model.signatures) > 1 and not self.signature:
            self.notes = [
                Remedy(f"this is the first of the signatures {', '.join(keys)}; choose with ", Option("signature"))
            ]
        return graph

    @cached_property
    def _by_name(self) -> dict[str, LiteTensor]:
        state = {name + tail: tensor for name, (tensor, _) in self._translation.exposed.items() for tail in ("", NEXT)}
        return {tensor.name: tensor for tensor in self._boundary.subgraph.tensors} | state

    @cached_property
    def _operators(self) -> dict[str, Operator]:
        return {operator.name: operator for operator in self._boundary.operators}

    @cached_property
    def tensors(self) -> dict[str, SourceTensor]:
        boundary, refusals = self._boundary, self._translation.refusals
        found = {
            tensor: SourceTensor(tensor, "input", "input", (), refusal=str(refusals.get(name, "")))
            for name, tensor in self.inputs.items()
        }
        found |= {tensor.name: SourceTensor(tensor.name, "input", "pinned", ()) for tensor in boundary.pinned}

        def stored(tensors: list[LiteTensor]) -> tuple[str, ...]:
            for x in tensors:
                found.setdefault(
                    x.name, SourceTensor(x.name, "variable" if x.is_variable else "constant", "weight", ())
                )
            return tuple(x.name for x in tensors)

        for operator in boundary.operators:
            sources, role = stored(operator.sources), _ROLES.get(operator.op, "other")
            is_supported = all(map(translator_of, self._translation.model.reachable([operator])))
            is_supported &= not self._looks_up_given_strings(operator)
            refusal = str(refusals.get(operator, "")) if is_supported else ""
            for name in [tensor.name for tensor in operator.outputs] or [operator.name]:
                found.setdefault(name, SourceTensor(operator.name, operator.op, role, sources, is_supported, refusal))
        stored(list(boundary.outputs.values()))
        for name in self._translation.exposed:
            found[name + NEXT] = SourceTensor(name + NEXT, "variable", "other", tuple(self.inputs.values()))
        return found

    def _looks_up_given_strings(self, operator: Operator) -> bool:
        keys = operator.sources[1:2] if operator.op == "HASHTABLE_FIND" else []
        return any(x.dtype == "string" and x not in self._translation.run.values for x in keys)

    def vocabularies(self) -> list[Vocabulary]:
        evaluator, run, found = self._translation.evaluator, self._translation.run, []
        for operator in self._boundary.operators:
            if operator.op == "HASHTABLE_FIND" and len(operator.sources) == 3:
                handle, keys, default = operator.sources
                with suppress(ConversionError):
                    table, otherwise = evaluator.tables.of(run.values.get(handle)), None
                    if default.data.size and isinstance(value := evaluator.value(run, default), Node):
                        otherwise = evaluator.tables.decoded(default, run.b.known(value, "the default").reshape(-1))
                    sides = evaluator.tables.decoded(keys, table.keys), evaluator.tables.decoded(default, table.values)
                    found.append(Vocabulary.of(operator.name, *sides, otherwise))
        return found

    def port(self, tensor: str) -> Port:
        declared = self._by_name.get(tensor)
        if declared is None:
            return Port(tensor, "", None)
        port, value = _port(tensor, declared), self._translation.run.values.get(declared)
        if isinstance(value, Node) and not declared.dtype.startswith("complex"):
            return Port(tensor, port.dtype, Port.of(tensor, value).shape, port.levels)
        return port

    def constant(self, tensor: str) -> Array | None:
        value = self._translation.run.values.get(self._by_name[tensor]) if tensor in self._by_name else None
        return value.constant if isinstance(value, Node) else None

    def attributes(self, node: str) -> dict[str, str]:
        options = self._operators[node].options if node in self._operators else {}
        return {name: str(value)[:200] for name, value in options.items()}

    def reference(self) -> Reference:
        from tf2ir.frontend.tflite.reference import LiteRtReference

        return LiteRtReference(self._translation)


def _port(name: str, tensor: LiteTensor) -> Port:
    qparams = None
    if "int" in tensor.dtype and tensor.scales.any():
        axis = None if tensor.scales.size == 1 else tensor.quantized_axis if len(tensor.shape) > 1 else 0
        zero_points = tensor.zero_points.tolist() or [0]
        qparams = QuantizationInfo(tensor.scales.tolist(), zero_points * (tensor.scales.size // len(zero_points)), axis)
    return Port(name, tensor.dtype, list(tensor.shape_signature), qparams)
