"""Every op gives the reference runtime's values on every back end, or is listed as refused."""

import numpy as np
import pytest

import tf2ir
from tests.back_ends import refusal_lists
from tests.back_ends.cases import CASES, FAMILIES
from tests.back_ends.table import BACK_ENDS, BackEnd
from tests.back_ends.trials import Trial, failures, graph_of, trials_for, trials_of
from tests.export.onnx_format.harness import OPSETS
from tests.support import engines
from tests.support.effort import is_thorough
from tf2ir.export.exporters import EXPORTERS
from tf2ir.export.mlir import DIALECTS
from tf2ir.ir import ops
from tf2ir.ir.ops.arithmetic import FUNCTIONS, REDUCTIONS
from tf2ir.ir.rewriting import all_nodes
from tf2ir.runtime.reference import interpret

MARKED = [pytest.param(name, marks=[pytest.mark.slow] if x.is_slow else []) for name, x in BACK_ENDS.items()]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", MARKED)
def test_a_family_of_cases(name, family):
    back_end, listed = BACK_ENDS[name], refusal_lists.read(name)
    trials = trials_for(back_end, family, refusal_lists.refused(listed), is_thorough())
    found = failures(back_end, trials, suspects=listed)
    news = [
        f"{trial}: {found[trial].verdict}: {found[trial].reason}" if trial in found else f"{trial}: no longer fails"
        for trial in trials
        if getattr(found.get(trial), "verdict", None) != getattr(listed.get(trial), "verdict", None)
    ]
    advice = f"If a refusal is meant to come or go, run `python -m tests.back_ends.refusal_lists {name}`."
    assert not news, "\n".join([*news, advice])


@pytest.mark.parametrize("opset", OPSETS[1:])
def test_every_onnx_opset(opset):
    back_end = BackEnd(".onnx", engines.onnx_runtime, {"opset": opset})
    listed = refusal_lists.read("onnx_runtime_opset_11")
    for family in ("elementwise", "images", "movement", "reductions", "selection"):
        trials = [
            trial
            for trial in trials_for(back_end, family)
            if (trial.dtype == "f32" or opset == OPSETS[-1] or is_thorough()) and trial not in listed
        ]
        assert failures(back_end, trials) == {}


def test_every_op_has_a_case_that_even_a_slow_back_end_gets():
    slow = BackEnd("", None, is_slow=True)
    graph, _ = graph_of([trial for family in FAMILIES for trial in trials_for(slow, family)])
    found = [node.op for node in all_nodes(graph)]
    assert set(map(type, found)) == set(ops.ALL_OPS)
    assert {op.function for op in found if isinstance(op, ops.Elementwise)} == set(FUNCTIONS)
    assert {op.kind for op in found if isinstance(op, ops.Reduce)} == set(REDUCTIONS)


def test_every_exporter_runs_the_cases():
    assert {back_end.suffix for back_end in BACK_ENDS.values()} == set(EXPORTERS)
    assert {back_end.options.get("dialect") for back_end in BACK_ENDS.values()} >= set(DIALECTS)


@pytest.mark.parametrize("path", sorted(refusal_lists.FOLDER.iterdir()), ids=lambda path: path.stem)
def test_a_list_holds_only_refusals_of_cases_that_exist(path):
    assert path.stem in BACK_ENDS
    for trial, failure in refusal_lists.read(path.stem).items():
        assert failure.may_be_listed
        assert trial.case in CASES
        assert trial in trials_of(trial.case)


def faulty_engine(path, outputs):
    """Rounds ties up, and has no absolute value."""
    graph, run = tf2ir.load(path), engines.reference_runtime(path, outputs)
    if any(node.kind == "abs" for node in graph.nodes):
        raise NotImplementedError("abs")
    return lambda feeds: [
        np.floor(feeds[node.operands[0].op.name] + 0.5) if node.kind == "round" else result
        for node, result in zip(graph.outputs.values(), run(feeds), strict=True)
    ]


def test_each_fault_of_an_engine_is_traced_to_its_case():
    trials = [Trial(name, "f32", "pinned") for name in ("neg", "abs", "floor", "round", "add")]
    found = failures(BackEnd(".tfir", faulty_engine), trials)
    assert {trial.case: failure.verdict for trial, failure in found.items()} == {"abs": "fails", "round": "wrong"}


@pytest.mark.parametrize("dtype", ["i8", "i16", "u16", "u32"])
def test_the_reference_takes_a_dtypes_limits_for_the_extremes_of_nothing(dtype):
    graph, c = graph_of([Trial(f"reduce_{kind}_of_the_batch", dtype, "dynamic") for kind in ("max", "min")])
    largest, smallest = interpret(graph, c.feeds({"n": 0})).values()
    assert (largest[0, 0], smallest[0, 0]) == (np.iinfo(largest.dtype).min, np.iinfo(largest.dtype).max)
