"""Turns the failures that reached the outputs into the one error that helps most."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence

from tf2ir.frontend.cuts import find_cuts
from tf2ir.frontend.evaluation import Evaluator, Failure
from tf2ir.frontend.flags import dropout_rates, training_flags
from tf2ir.frontend.flat_graph import FlatGraph, describe
from tf2ir.frontend.registry import find_translator
from tf2ir.frontend.sources.model import NodeDef, Tensor
from tf2ir.frontend.structure import LOOP_OPS, STRUCTURAL_OPS, condition_of, is_detection_step, is_state_update
from tf2ir.frontend.view import Tensors, View
from tf2ir.ir import ConversionError

_MOST_LISTED = 20


def is_supported(graph: FlatGraph, node: NodeDef) -> bool:
    return node.op in STRUCTURAL_OPS or find_translator(node.op) is not None or node.op in graph.model.functions


def diagnose(evaluator: Evaluator, view: View, failures: Sequence[Failure]) -> ConversionError:
    """An open flag comes first, since what is unsupported may lie in the branch that it turns off."""
    graph, failed = evaluator.graph, [failure.node for failure in failures]
    nodes = [*failed, *(tensor.node for tensor in view.sources)]
    flags = training_flags(view, [name for name in nodes if name in evaluator.open_conditions])
    if flags:
        names = ", ".join(repr(str(flag)) for flag in flags)
        return ConversionError(f"the graph branches on {names}, which is left open; {_pin_advice(flags)}")
    unsupported = {
        tensor: None
        for tensor in view.sources
        if tensor not in evaluator.settled and not is_supported(graph, graph.nodes[tensor.node])
    }
    if unsupported:
        return _unsupported_error(view, unsupported, evaluator)
    rates = dropout_rates(view)
    if any(rate.node in failed for rate in rates):
        return ConversionError(f"the rate of a dropout is left open; {_pin_advice(rates)}")
    return failures[0].error


def randomness_error(view: View, output: str, source: str) -> ConversionError:
    """The error for an output that depends on the random numbers of a node."""
    branching = [tensor.node for tensor in view.sources if condition_of(view.nodes[tensor.node])]
    constants = training_flags(view, branching) or dropout_rates(view)
    advice = "export the model for inference, or make that tensor an input with --inputs, or pin it with --const"
    return ConversionError(
        f"the output {output!r} depends on the random numbers of {describe(view.nodes[source])}; "
        + (_pin_advice(constants) if constants else advice)
    )


def _pin_advice(constants: Mapping[Tensor, str]) -> str:
    flags = (shlex.quote(f"{str(tensor).removesuffix(':0')}={value}") for tensor, value in sorted(constants.items()))
    return f"for inference, add {' '.join(f'--const {flag}' for flag in flags)}"


def _unsupported_error(view: View, unsupported: Tensors, evaluator: Evaluator) -> ConversionError:
    nodes = {tensor.node: view.op(tensor) for tensor in view.in_file_order(unsupported)}
    first = {op: name for name, op in reversed(nodes.items())}
    counts = Counter(nodes.values())
    lines = ["the outputs need ops that are not supported:"]
    lines += [f"  {op} x{count}, as in node {first[op]!r}" for op, count in counts.most_common()]
    if not LOOP_OPS.isdisjoint(counts):
        lines.append("Loops are not converted.")
    if any(map(is_detection_step, counts)):
        lines.append("Detection post-processing is not converted.")
    if any(map(is_state_update, counts)):
        lines.append("An update of a variable is not converted, since its result depends on earlier calls.")
    if "XlaCallModule" in counts:
        lines.append("XlaCallModule holds StableHLO, not TensorFlow ops.")
    starts, ends = find_cuts(view, unsupported, evaluator.settled)
    cuts = [f"--inputs {_listed(starts)}"] * bool(starts) + [f"--outputs {_listed(ends)}"] * bool(ends)
    if cuts:
        part = "between" if starts and ends else "after" if starts else "before"
        lines.append(f"To convert the part {part} them, add {' '.join(cuts)}")
    lines.append("To translate an op yourself, use tf2ir.register_op.")
    return ConversionError("\n".join(lines))


def _listed(tensors: Sequence[Tensor]) -> str:
    more = f" and {len(tensors) - _MOST_LISTED} more" if len(tensors) > _MOST_LISTED else ""
    return shlex.quote(",".join(map(str, tensors[:_MOST_LISTED]))) + more
