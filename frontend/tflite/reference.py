"""Runs a model on LiteRT's reference kernels, for `verify`."""

import contextlib
import copy
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from tf2ir.frontend.reader import Reference
from tf2ir.frontend.tflite.boundary import NEXT
from tf2ir.frontend.tflite.importer import LiteTranslation
from tf2ir.ir import ConversionError
from tf2ir.ir.tensor_type import DTYPE_NAMES, Array

_DTYPES = {dtype.name for dtype in DTYPE_NAMES}

# LiteRT's sets of kernels, the defining one first, and what a report says of the others.
_KERNELS = {
    "BUILTIN_REF": "",
    "BUILTIN_WITHOUT_DEFAULT_DELEGATES": "LiteRT's reference kernels lack an op here, so its optimised ones ran",
    "AUTO": "LiteRT's own kernels lack an op here, so XNNPACK ran",
}


class LiteRtReference(Reference):
    """Each run rewrites the model, so that the given tensors are its inputs and the wanted ones its outputs."""

    def __init__(self, translation: LiteTranslation) -> None:
        super().__init__()
        try:
            from ai_edge_litert import interpreter, schema_py_generated
        except ImportError:
            raise ConversionError("verifying a TFLite model needs LiteRT; run: pip install 'tf2ir[litert]'") from None
        self._runtime, self._translation = interpreter, translation
        self._tensors = {tensor.name: tensor for tensor in translation.boundary.subgraph.tensors}
        if not translation.exposed.keys() <= self._tensors.keys():
            raise ConversionError("LiteRT cannot be given the state of resource variables; verify with fresh state")
        data = translation.model.data
        self._model = schema_py_generated.ModelT.InitFromPackedBuf(data, 0)
        self._model.signatureDefs = None
        for buffer in self._model.buffers or ():
            if buffer.offset > 1:
                buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        for tensor in (tensor for subgraph in self._model.subgraphs for tensor in subgraph.tensors or ()):
            if tensor.quantization and tensor.shape is not None and len(tensor.shape) == 1:
                tensor.quantization.quantizedDimension = 0  # old files give a bias the axis of its weights
        self._subgraph = self._model.subgraphs[translation.boundary.subgraph.index]

    def run(self, given: Mapping[str, Array], wanted: Collection[str]) -> Mapping[str, Array]:
        return self._run(given, wanted, _KERNELS)

    def run_on_other_kernels(
        self, given: Mapping[str, Array], wanted: Collection[str]
    ) -> Iterator[Mapping[str, Array]]:
        for kernels in list(_KERNELS)[1:]:
            with contextlib.suppress(ConversionError):
                yield self._run(given, wanted, {kernels: ""})

    def _run(self, given: Mapping[str, Array], wanted: Collection[str], choices: Mapping[str, str]) -> dict[str, Array]:
        """Run on the first of the `choices` of kernels that has every op."""
        boundary, exposed = self._translation.boundary, self._translation.exposed
        feeds = {tensor.index: array for tensor, array in boundary.pinned.items()}
        feeds |= {self._tensors[name].index: array for name, array in given.items() if name in self._tensors}
        subgraph, copies = self._rewritten(feeds)
        made = {
            x.name: copies.get(x.index, x.index) for op in boundary.operators for x in op.outputs if x.dtype in _DTYPES
        }
        made |= {x.name: x.index for x in boundary.outputs.values() if x.name not in made}
        results = {name: made[name] for name in wanted if name in made}
        subgraph.outputs = list(dict.fromkeys(results.values()))
        results |= {name + NEXT: self._tensors[name].index for name in exposed if name + NEXT in wanted}
        self._model.subgraphs[0] = subgraph
        try:
            interpreter = self._allocated(choices)
            for index, array in feeds.items():
                interpreter.set_tensor(index, np.array(array))
            interpreter.invoke()
            return {name: _read(interpreter, index) for name, index in results.items()}
        except (RuntimeError, ValueError) as error:
            raise ConversionError(f"LiteRT cannot run the model: {' '.join(str(error).split())}") from None

    def _rewritten(self, feeds: Mapping[int, Array]) -> tuple[Any, dict[int, int]]:
        """Copy the needed part of the subgraph. The producer of a fed tensor writes to a copy, whose index is given."""
        boundary, subgraph = self._translation.boundary, copy.copy(self._subgraph)
        needed = set(boundary.operators)
        pairs = zip(boundary.subgraph.operators, subgraph.operators or (), strict=True)
        subgraph.operators = [copy.copy(stored) for operator, stored in pairs if operator in needed]
        subgraph.tensors, copies = list(subgraph.tensors), {}
        for index, array in feeds.items():
            copies[index] = len(subgraph.tensors)
            subgraph.tensors.append(subgraph.tensors[index])
            subgraph.tensors[index] = fed = copy.copy(subgraph.tensors[index])
            fed.shape, fed.shapeSignature, fed.buffer = list(array.shape), None, 0
        for operator in subgraph.operators:
            operator.outputs = [
                copies.get(index, index) for index in (() if operator.outputs is None else operator.outputs)
            ]
        subgraph.inputs = [index for index in feeds if not subgraph.tensors[index].isVariable]
        return subgraph, copies

    def _allocated(self, choices: Mapping[str, str]) -> Any:
        import flatbuffers

        builder, errors = flatbuffers.Builder(len(self._translation.model.data) + 4096), []
        builder.Finish(self._model.Pack(builder), b"TFL3")
        content = bytes(builder.Output())
        for kernels, note in choices.items():
            try:
                with warnings.catch_warnings(action="ignore"):
                    resolver = self._runtime.OpResolverType[kernels]
                    interpreter = self._runtime.Interpreter(
                        model_content=content, experimental_op_resolver_type=resolver
                    )
                interpreter.allocate_tensors()
            except (RuntimeError, ValueError) as error:
                errors.append(error)
                continue
            self.notes |= dict.fromkeys(filter(None, [note]))
            return interpreter
        raise errors[0]


def _read(interpreter: Any, index: int) -> Array:
    """Read a tensor. LiteRT has no memory for an empty one."""
    details = interpreter._get_tensor_details(index, 0)
    if 0 in details["shape"]:
        return np.zeros(details["shape"], details["dtype"])
    return np.asarray(interpreter.get_tensor(index))
