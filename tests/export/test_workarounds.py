"""Each workaround is switched off, and its engine must then fail. If a new version does not, note the last that did."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import onnx
import pytest

from tests.export import engine_cases, workaround_cases
from tests.export.tflite.workaround_cases import LITERT_CASES
from tests.support.engines import litert, run_once, tensorflow
from tests.support.graphs import assert_close, random_feeds
from tests.support.manual import check_generated
from tf2ir.export import onnx_engines
from tf2ir.export.engines import run_mlir, run_onnx
from tf2ir.export.exporters import EXPORTERS
from tf2ir.export.graph_def.workarounds import TENSORFLOW
from tf2ir.export.mlir.lowering.workarounds import IREE, LINALG, STABLEHLO
from tf2ir.export.onnx_format.workarounds import ENGINES
from tf2ir.export.onnx_format.workarounds.tensorrt import TENSORRT
from tf2ir.export.tflite.workarounds import LITERT
from tf2ir.ir.errors import UnknownSizeError
from tf2ir.runtime.reference import interpret

MLIR_ENGINES = (IREE, STABLEHLO, LINALG)
EVERY_ENGINE = (*ENGINES.values(), LITERT, TENSORFLOW, *MLIR_ENGINES)
OTHER_ONNX_ENGINES = ("openvino", "opencv", "tract")
CASES = {
    "LiteRT": LITERT_CASES,
    "ONNX Runtime": workaround_cases.ONNX_RUNTIME,
    "OpenVINO": engine_cases.OPENVINO,
    "OpenCV": engine_cases.OPENCV,
    "tract": engine_cases.TRACT,
    "TensorFlow": workaround_cases.TENSORFLOW,
    **{engine.name: workaround_cases.IREE for engine in MLIR_ENGINES},
}
RUNNERS = {
    "ONNX Runtime": (".onnx", run_onnx),
    **{ENGINES[name].name: (".onnx", partial(run_once, getattr(onnx_engines, name))) for name in OTHER_ONNX_ENGINES},
    "LiteRT": (".tflite", partial(run_once, litert)),
    "TensorFlow": (".pb", partial(run_once, tensorflow)),
    **{engine.name: (".mlir", run_mlir) for engine in MLIR_ENGINES},
}
# TensorRT cannot run here, so its workarounds have tests of their own.
WORKAROUNDS = [workaround for engine in EVERY_ENGINE if engine is not TENSORRT for workaround in engine.workarounds]


def fault(case, path, run, without):
    """What the engine does wrong with the case's file, or None. A file that is not written or not valid raises."""
    graph = case.graph()
    written = EXPORTERS[path.suffix].write(graph, path, **case.options, without=without)
    if path.suffix == ".onnx":
        onnx.checker.check_model(path, full_check=True)
    feeds = random_feeds(graph, **case.sizes) | case.feeds
    wanted = None if case.must_fail else interpret(graph, feeds).values()
    try:
        results = run(path, dict(zip(written.inputs, feeds.values(), strict=True)), list(written.outputs))
    except Exception as error:
        return None if case.must_fail else f"fails: {error}"
    if case.must_fail:
        return "takes an input that it should refuse"
    try:
        for got, want in zip(results, wanted, strict=True):
            if want.dtype.kind == "f":
                assert_close(got, want, case.tolerance)
            else:
                np.testing.assert_array_equal(got, want, strict=True)
    except AssertionError as error:
        return f"is wrong: {error}"
    return None


@pytest.mark.slow
@pytest.mark.parametrize("workaround", WORKAROUNDS, ids=lambda workaround: f"{workaround.engine}-{workaround.name}")
def test_the_engine_fails_without_the_workaround(workaround, tmp_path, monkeypatch):
    case, (suffix, run_here) = CASES[workaround.engine][workaround.name], RUNNERS[workaround.engine]
    with_it, without_it = tmp_path / f"with{suffix}", tmp_path / f"without{suffix}"
    for name, value in case.environment.items():
        monkeypatch.setenv(name, value)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:

        def run(*arguments):
            is_apart = case.may_crash or case.environment
            return child.submit(run_here, *arguments).result() if is_apart else run_here(*arguments)

        if workaround.form.startswith("A refusal"):
            with pytest.raises(UnknownSizeError):
                fault(case, with_it, run, without=())
        elif "which it cannot load" in workaround.form:
            assert fault(case, with_it, run, without=()).startswith("fails")
            assert fault(case, with_it, run_onnx, without=()) is None
            assert fault(case, without_it, run, without=[workaround.name]).startswith("is wrong")
        else:
            assert fault(case, with_it, run, without=()) is None
        found = fault(case, without_it, run, without=[workaround.name, *case.also_without])
    assert not with_it.exists() or with_it.read_bytes() != without_it.read_bytes()
    assert found or case.not_shown


def test_each_case_belongs_to_a_workaround():
    assert {name for cases in CASES.values() for name in cases} == {workaround.name for workaround in WORKAROUNDS}


def sentence(workaround, engine):
    def uncapitalized(text):
        """The names of ops, such as `AddV2` and PAD, keep their capitals."""
        return re.sub(r"^[A-Z][a-z]*\b", lambda word: word[0].lower(), text)

    same = (x for x in WORKAROUNDS if x.name == workaround.name and x.symptom == workaround.symptom)
    if (first := next(same, workaround)).engine != engine.name and first.form == workaround.form:
        return f"- `{workaround.name}` is the same as for {first.engine}."
    subject = engine.name.partition(" with ")[0]
    if workaround.version != engine.version:
        subject += f" {workaround.version}"
    return (
        f"- `{workaround.name}` gives {uncapitalized(workaround.form)}. {subject} {uncapitalized(workaround.symptom)}."
    )


def test_the_manual_lists_the_workarounds():
    sections = [
        "\n".join([f"## {engine.name} ({engine.version})", "", *(sentence(x, engine) for x in engine.workarounds)])
        for engine in EVERY_ENGINE
    ]
    check_generated("workarounds.md", "tests/export/test_workarounds.py", "\n\n".join(sections))
