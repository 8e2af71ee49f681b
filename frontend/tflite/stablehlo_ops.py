"""Hands TFLite's STABLEHLO_ operators to StableHLO's translators, with the subgraphs that they call as their bodies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.stablehlo.bytecode import Declared
from tf2ir.frontend.stablehlo.operation import Body, Operation
from tf2ir.frontend.stablehlo.translation import TRANSLATORS, run
from tf2ir.frontend.tflite.file.model import LiteModel, LiteTensor, Operator
from tf2ir.frontend.tflite.file.weights import array_of, dtype_of
from tf2ir.ir import ConversionError, Node
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import DTYPE_NAMES

_DIRECTIONS = ("EQ", "NE", "GE", "GT", "LE", "LT")
_TOTAL_ORDER = 2
_IN_BODIES = {"ADD": "add", "MUL": "multiply", "SUB": "subtract", "MAXIMUM": "maximum", "MINIMUM": "minimum"}
_IN_BODIES |= {"LOGICAL_AND": "and", "LOGICAL_OR": "or"}
"""The converter turns the ops in a body into TFLite's own where it can."""


def translate_stablehlo(b: FoldingBuilder, model: LiteModel, operator: Operator, inputs: Sequence[Node]) -> list[Node]:
    parameters = [Operation("parameter", (), (_declared(tensor),)) for tensor in operator.sources]
    try:
        bodies = tuple(_body(model, index) for index in operator.subgraphs)
        body = Body(tuple(parameters), tuple(_results(operator, parameters, bodies)))
        return run(b, body, inputs, check_types=False)  # A caller may resize what the file declares.
    except (ArithmeticError, LookupError, StopIteration, TypeError, ValueError) as error:
        if isinstance(error, ConversionError):
            raise
        # The translators rely on MLIR's verifier, which a TFLite file has not passed.
        raise ConversionError("its options do not fit its inputs; export the model again") from None


def _declared(tensor: LiteTensor) -> Declared:
    require(not tensor.scales.any(), f"the tensor {tensor.name!r} is quantized, which StableHLO's ops do not take")
    name = DTYPE_NAMES[dtype_of(tensor)]
    return Declared("i1" if name == "bool" else name, tensor.shape_signature)


def _body(model: LiteModel, index: int) -> Body:
    subgraph = model.subgraphs[index]
    values = {tensor: Operation("parameter", (), (_declared(tensor),)) for tensor in subgraph.inputs}

    def value(tensor: LiteTensor) -> Operation:
        if tensor not in values:
            values[tensor] = Operation("constant", (), (_declared(tensor),), {"value": array_of(tensor)})
        return values[tensor]

    for operator in subgraph.operators:
        require(not operator.subgraphs, f"its body calls a further subgraph, in {operator.op}")
        values.update(zip(operator.outputs, _results(operator, list(map(value, operator.sources))), strict=True))
    return Body(tuple(map(value, subgraph.inputs)), tuple(map(value, subgraph.outputs)))


def _results(operator: Operator, operands: Sequence[Operation], bodies: tuple[Body, ...] = ()) -> list[Operation]:
    name, options = _IN_BODIES.get(operator.op, operator.op.removeprefix("STABLEHLO_").lower()), operator.options
    name = _DIRECTIONS[options["direction"]] if name == "compare" else name
    is_known = name in TRANSLATORS and (operator.op in _IN_BODIES or operator.op.startswith("STABLEHLO_"))
    require(is_known and options.get("activation", "NONE") == "NONE", f"its body cannot hold {operator.op}")
    require(not operator.has_unknown_options, "it has options that this release does not know")
    types = tuple(map(_declared, operator.outputs))
    is_stated = name not in ("broadcast_in_dim", "iota", "reshape") or None not in types[0].shape
    require(is_stated, "the shape of its result must be known")
    whole = Operation(name, tuple(operands), types, _attributes(name, options), bodies)
    if len(types) == 1:
        return [whole]
    return [Operation("result", (whole,), (each,), {"index": index}) for index, each in enumerate(types)]


def _attributes(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Most options have the names of StableHLO's attributes. LiteRT drops single elements of a scatter's window."""
    attributes: dict[str, Any] = options | {"drops_elements": True}
    attributes["padding"] = np.reshape(options.get("pads") or [0, 0], (-1, 2))
    attributes["compare_type"] = "TOTALORDER" if options.get("compare_type") == _TOTAL_ORDER else ""
    if name == "convolution":
        attributes["dimension_numbers"] = []
        for side, letters in ("input", "bf"), ("kernel", "io"), ("output", "bf"):
            axes = [options[f"{side}_{letter}"] for letter in letters] + options[f"{side}_spatial"]
            labels = dict(zip(axes, [*letters, *map(str, range(len(axes) - 2))], strict=True))
            attributes["dimension_numbers"].append([labels[axis] for axis in range(len(axes))])
    return attributes
