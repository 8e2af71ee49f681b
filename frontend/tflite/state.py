"""The ops that tie a subgraph to its state, and the operators that some tensors need."""

from collections.abc import Collection, Iterable

from tf2ir.frontend.tflite.file.model import LiteModel, LiteSubgraph, LiteTensor, Operator
from tf2ir.ir.reachability import closure

NEXT = "_next"
"""The suffix of the output that holds a variable after the call."""


def variable_name(subgraph: LiteSubgraph, tensor: LiteTensor, top: LiteSubgraph) -> str:
    return tensor.name if subgraph is top else f"subgraph_{subgraph.index}/{tensor.name}"


def touches_state(model: LiteModel, operators: Iterable[Operator]) -> bool:
    return any(
        operator.op in ("READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE") or any(x.is_variable for x in operator.sources)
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
    if keeps_state or touches_state(model, needed):
        stateful = [operator for operator in subgraph.operators if touches_state(model, [operator])]
        needed = closure([*needed, *stateful], lambda operator: feeding(operator.sources))
    return [operator for operator in subgraph.operators if operator in needed]
