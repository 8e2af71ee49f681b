"""Finds a TFLite model's inputs, outputs, pinned constants and state, and the operators that they need."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from tf2ir.frontend.options import Options
from tf2ir.frontend.tflite.file.model import LiteModel, LiteSignature, LiteSubgraph, LiteTensor, Operator
from tf2ir.frontend.tflite.file.weights import dtype_of
from tf2ir.ir import ConversionError
from tf2ir.ir.errors import Option, Remedy, UsageError, near_names
from tf2ir.ir.frozen import frozen
from tf2ir.ir.graph import find_name
from tf2ir.ir.reachability import closure
from tf2ir.ir.tensor_type import Array

NEXT = "_next"
"""The suffix of the output that holds a variable after the call."""

_STATE_OPS = ("READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE", "HASHTABLE_IMPORT")


@frozen
class LiteBoundary:
    subgraph: LiteSubgraph
    inputs: dict[str, LiteTensor]
    outputs: dict[str, LiteTensor]
    pinned: dict[LiteTensor, Array]
    operators: list[Operator]
    """The operators that the outputs need."""


def find_boundary(model: LiteModel, options: Options) -> LiteBoundary:
    """Name inputs and outputs after their tensors, or by the keys of a chosen signature. Options may use either."""
    signature = _signature(model, options.signature)
    subgraph = signature.subgraph
    by_name = {tensor.name: tensor for tensor in subgraph.tensors}
    as_input, as_output = (
        by_name | keys if options.signature else keys | by_name for keys in (signature.inputs, signature.outputs)
    )
    own_inputs, own_outputs = signature.inputs, signature.outputs
    if not options.signature:
        own_inputs, own_outputs = ({x.name: x for x in side} for side in (subgraph.inputs, subgraph.outputs))
    inputs = {name: _named(name, as_input) for name in options.inputs or ()}
    outputs = {name: _named(name, as_output) for name in options.outputs or ()} or own_outputs
    pinned = {(tensor := _named(name, as_input)): _pinned(tensor, value) for name, value in options.constants.items()}
    given = {*inputs.values(), *pinned}
    if len(given) < len(inputs) + len(options.constants):
        raise UsageError("one tensor is named twice among the inputs and the constants; keep one")
    if not outputs:
        raise ConversionError("the model has no outputs", remedy=Remedy("name some with ", Option("outputs")))
    operators = needed_operators(model, subgraph, outputs.values(), given, options.expose_state)
    read = {*outputs.values(), *(tensor for operator in operators for tensor in operator.sources)}
    is_whole = not (options.outputs or given - set(subgraph.inputs))
    others = {name: x for name, x in own_inputs.items() if x not in given and (is_whole or x in read)}
    return LiteBoundary(subgraph, inputs | others, outputs, pinned, operators)


def _signature(model: LiteModel, key: str | None) -> LiteSignature:
    if key is None:
        first = model.subgraphs[0]
        return next(
            (found for found in model.signatures.values() if found.subgraph is first), LiteSignature(first, {}, {})
        )
    if key not in model.signatures:
        known = ", ".join(map(repr, model.signatures)) or "none"
        way_out = "choose one with " if model.signatures else "leave out "
        raise ConversionError(
            f"there is no signature {key!r}; it has {known}", remedy=Remedy(way_out, Option("signature"))
        )
    return model.signatures[key]


def _named(name: str, known: Mapping[str, LiteTensor]) -> LiteTensor:
    if (key := find_name(name, known)) is None:
        raise ConversionError(f"there is no tensor {name!r}{near_names(name, known)}")
    return known[key]


def _pinned(tensor: LiteTensor, value: Any) -> Array:
    dtype = dtype_of(tensor)
    try:
        with np.errstate(all="ignore"):
            given = np.asarray(value)
            array = given.astype(dtype) if given.ndim else np.broadcast_to(given.astype(dtype), tensor.shape)
        sizes = zip(array.shape, tensor.shape_signature, strict=True)
        if all(declared in (None, size) for size, declared in sizes) and (dtype.kind == "f" or np.all(array == given)):
            return array
    except (TypeError, ValueError, OverflowError):
        pass
    raise ConversionError(
        f"the constant for {tensor.name!r} must be {dtype} {list(tensor.shape_signature)}, not {value!r}"
    )


def variable_name(subgraph: LiteSubgraph, tensor: LiteTensor, top: LiteSubgraph) -> str:
    return tensor.name if subgraph is top else f"subgraph_{subgraph.index}/{tensor.name}"


def touches_state(model: LiteModel, operators: Iterable[Operator]) -> bool:
    return any(
        operator.op in _STATE_OPS or any(x.is_variable for x in operator.sources)
        for operator in model.reachable(operators)
    )


def needed_operators(
    model: LiteModel,
    subgraph: LiteSubgraph,
    outputs: Iterable[LiteTensor],
    given: Collection[LiteTensor],
    keeps_state: bool,
) -> list[Operator]:
    """List the operators in the file's order, as LiteRT runs them. If one reads state, all that write it are needed."""
    makers = {tensor: operator for operator in subgraph.operators for tensor in operator.outputs if tensor not in given}

    def feeding(tensors: Iterable[LiteTensor]) -> list[Operator]:
        return [makers[tensor] for tensor in tensors if tensor in makers]

    needed = closure(feeding(outputs), lambda operator: feeding(operator.sources))
    reads_tables = any(operator.op.startswith("HASHTABLE") for operator in model.reachable(needed))
    if keeps_state or reads_tables or touches_state(model, needed):
        stateful = [operator for operator in subgraph.operators if touches_state(model, [operator])]
        needed = closure([*needed, *stateful], lambda operator: feeding(operator.sources))
    return [operator for operator in subgraph.operators if operator in needed]
