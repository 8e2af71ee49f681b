"""A user's op is defined by its decomposition, and works wherever a built-in one does."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import tf2ir
from tests.back_ends.table import BACK_ENDS
from tf2ir import ConversionError, ir, passes
from tf2ir.frontend.tf_graph.translators import registry
from tf2ir.ir.custom_op import CUSTOM_OPS


@dataclass(frozen=True)
class LogSigmoid(ir.CustomOp):
    mnemonic = "log_sigmoid"

    def decompose(self, b, x):
        return b.elementwise("log", b.elementwise("sigmoid", x))


@dataclass(frozen=True)
class GatedConv(ir.CustomOp):
    """It has two operands and two results, another custom op inside, and a conv that is channels first."""

    window: tuple[int, ...]
    gain: float = 1.0
    mnemonic = "gated_conv"

    def decompose(self, b, x, y):
        kernel = b.constant(np.ones((2, 2, *self.window), np.float32))
        first = b.conv(b.transpose(b.add(x, y), [0, 3, 1, 2]), kernel, layout="NCHW", kernel_layout="OIHW")
        sums = b.transpose(first, [0, 2, 3, 1])
        return [b.mul(sums, self.gain), b.apply(LogSigmoid(), sums)]


FEEDS = {name: np.random.default_rng(seed).normal(size=(2, 3, 5, 2)).astype("f4") for seed, name in enumerate("xy")}
TOTAL = (FEEDS["x"] + FEEDS["y"]).sum(-1, keepdims=True).repeat(2, -1)
SUMS = TOTAL[:, :, 1:] + TOTAL[:, :, :-1]


def gated():
    b = ir.Builder()
    x, y = b.input("x", np.float32, ["n", 3, 5, 2]), b.input("y", np.float32, ["m", 3, 5, 2])
    return b.finish(dict(zip("ab", b.results(b.apply(GatedConv((1, 2), 3.0), x, y)), strict=True)))


def assert_right(results):
    for got, wanted in zip(results, [3 * SUMS, -np.logaddexp(0, -SUMS)], strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def kinds(graph):
    return [node.kind for node in graph.nodes]


@pytest.mark.parametrize("name", ["tfir", "fast_runtime", "onnx_runtime", "litert", "tensorflow"])
def test_a_back_end_runs_it(name, tmp_path):
    back_end = BACK_ENDS[name]
    tf2ir.save(passes.run(gated(), ["optimize"]), path := tmp_path / f"model{back_end.suffix}")
    port = ":0" if name == "tensorflow" else ""
    assert_right(back_end.load(path, [f"a{port}", f"b{port}"])({key + port: x for key, x in FEEDS.items()}))


def test_mlir_holds_its_decomposition():
    assert "stablehlo.convolution" in tf2ir.to_mlir(gated())


def test_it_stays_one_op_with_the_guards_of_its_decomposition():
    graph = pickle.loads(pickle.dumps(ir.parse(str(passes.optimize(gated())))))
    assert [node.op for node in graph.nodes if node.kind == "gated_conv"] == [GatedConv((1, 2), 3.0)]
    assert [guard.names for guard in graph.guards] == [{"m", "n"}]
    assert_right(tf2ir.run(graph, FEEDS, reference=True).values())


def test_a_back_end_of_ones_own_may_keep_it():
    has = ["conv", "transpose", "add", "mul", "log_sigmoid"]
    assert {*kinds(passes.lower_to(gated(), has))} == {*has, "input", "constant"}
    assert not {*kinds(passes.expand_composites(gated()))} & {*CUSTOM_OPS}


def test_the_ops_inside_get_their_precise_forms_in_a_body_too(tmp_path):
    b = ir.Builder()
    x, inner = b.input("x", np.float32, [3, 1]), b.body()
    body = inner.finish({"item": inner.apply(LogSigmoid(), inner.input("row", np.float32, [1]))})
    tf2ir.save(b.finish({"y": b.scan(body, 3, [], [x])[0]}), path := tmp_path / "model.onnx")
    values = np.float32([[-20], [-40], [-60]])
    np.testing.assert_allclose(BACK_ENDS["onnx_runtime"].load(path, ["y"])({"x": values})[0], values, rtol=1e-6)


@pytest.mark.parametrize("high", [6, 0.5])
def test_verify_judges_a_translator_that_gives_one(high, small_model, monkeypatch):
    @dataclass(frozen=True)
    class Bounded(ir.CustomOp):
        mnemonic = "bounded"

        def decompose(self, b, x):
            return b.elementwise("clip", x, 0, high)

    monkeypatch.setattr(registry, "_REGISTERED", {})
    tf2ir.register_op("Relu6")(lambda b, node, inputs: b.apply(Bounded(), *inputs))
    report = tf2ir.verify("model.pb")
    assert "bounded" in kinds(report.graph)
    assert report.ok if high == 6 else report.first_fault.op == "Relu6"


def test_a_file_needs_its_definition(tmp_path, monkeypatch):
    tf2ir.save(gated(), tmp_path / "model.tfir")
    monkeypatch.delitem(CUSTOM_OPS, "gated_conv")
    with pytest.raises(ConversionError, match=r"'gated_conv'.*define it first"):
        tf2ir.load(tmp_path / "model.tfir")


@pytest.mark.parametrize("name", [None, "conv", "relu", "two words", "lambda", "last_"])
def test_a_name_must_be_free_and_fit_the_text(name):
    with pytest.raises(ConversionError, match="mnemonic"):
        type("Faulty", (ir.CustomOp,), {"mnemonic": name})


@pytest.mark.parametrize(
    ("attribute", "decompose", "message"),
    [
        (np.ones(3), lambda b, x: x, "value must be a number"),
        (1, lambda b, x: None, "must return a node"),
        (1, lambda b, x: b.non_zero(b.elementwise("less", x, 0)), "the data decides"),
    ],
)
def test_a_faulty_definition_is_named(attribute, decompose, message):
    @dataclass(frozen=True)
    class Faulty(ir.CustomOp):
        value: int
        mnemonic = "faulty"

        def decompose(self, b, x):
            return decompose(b, x)

    b = ir.Builder()
    with pytest.raises(ConversionError, match=f"faulty.*{message}"):
        b.apply(Faulty(attribute), b.input("x", np.float32, [3]))
