"""StableHLO from JAX gives JAX's values."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from jax.experimental import jax2tf

import tf2ir
from tests.frontend.stablehlo.erfc_digest import erfc_digest
from tests.frontend.stablehlo.functions import ACTIVATIONS, FUNCTIONS, KERNEL, LAST, gru
from tests.support.effort import rounds
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.stablehlo import translate_module
from tf2ir.frontend.stablehlo.idioms import ERFC_DIGESTS
from tf2ir.ir import same_pads, symbol
from tf2ir.passes import optimize

pytestmark = pytest.mark.slow


ROUNDS = range(rounds(1))
QUICKLY = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


def typed(texts, sizes):
    """The dtype and the shape of each argument. A size that is not in `sizes` stays a name."""
    pairs = [text.rpartition(":")[::2] for text in texts]
    return [
        (dtype or "float32", [int(n) if n.isdigit() else sizes.get(n, n) for n in shape.split(",")])
        for dtype, shape in pairs
    ]


def exported(function, types):
    scope = jax.export.SymbolicScope()
    shapes = [jax.export.symbolic_shape(",".join(map(str, shape)), scope=scope) for _, shape in types]
    specs = [jax.ShapeDtypeStruct(shape, dtype) for shape, (dtype, _) in zip(shapes, types, strict=True)]
    return jax.export.export(jax.jit(function))(*specs).mlir_module_serialized


def translated(bytecode, types):
    b = FoldingBuilder()
    results = translate_module(b, bytecode, [b.input(f"x{k}", *pair) for k, pair in enumerate(types)], None)
    return b.finish({f"y{k}": result for k, result in enumerate(results)})


def graph_of(function, *texts):
    return translated(exported(function, typed(texts, {})), typed(texts, {}))


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
@pytest.mark.parametrize("seed", ROUNDS)
def test_values(function, seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("bhw", (rng.integers(1, 8, 3) if seed > 1 else np.array([4, 5, 6])).tolist(), strict=True))
    types = typed(FUNCTIONS[function], sizes if seed % 2 else {})
    graph = translated(exported(function, types), types)
    # Quarters hold ties and exact zeros.
    arrays = [
        (rng.integers(-8, 9, shape) / (1 if "int" in dtype else 4)).astype(dtype)
        for dtype, shape in typed(FUNCTIONS[function], sizes)
    ]
    wanted = jax.tree.leaves(jax.jit(function, compiler_options=QUICKLY)(*arrays))
    results = tf2ir.run(graph, dict(zip(graph.inputs, arrays, strict=True)), reference=True)
    for (name, got), want in zip(results.items(), wanted, strict=True):
        np.testing.assert_allclose(got, want, 2e-5, 5e-6, err_msg=name, strict=True)


def test_random_numbers_that_a_scan_reads_are_refused():
    def function(rows, noise):
        return jax.lax.scan(lambda total, row: (total + row * noise, None), rows[0], rows)[0]

    b, module = FoldingBuilder(), exported(function, typed(["4,3", "3"], {}))
    inputs = [b.input("rows", np.float32, [4, 3]), b.random.draw(np.dtype(np.float32), [3])]
    with pytest.raises(tf2ir.ConversionError, match="random numbers"):
        b.finish({"total": translate_module(b, module, inputs, None)[0]})


def test_the_installed_jaxs_erfc_is_known():
    assert erfc_digest() in ERFC_DIGESTS


def test_what_jax_decomposes_is_one_op_again():
    def function(x, sequence):
        image = jax.lax.conv_general_dilated(x, KERNEL, (2, 2), "SAME", dimension_numbers=LAST)
        return [f(image) for f in ACTIVATIONS], gru(sequence)

    graph = optimize(graph_of(function, "b,h,w,3", "h,b,3"))
    kinds = {node.kind for node in graph.nodes} - {"input", "constant", "transpose", "broadcast", "result"}
    assert kinds == {
        "conv",
        "clip",
        "gelu",
        "gelu_tanh",
        "silu",
        "elu",
        "softplus",
        "leaky_relu",
        "hard_swish",
        "softmax",
        "recurrent",
    }
    (conv,) = (node.op for node in graph.nodes if node.kind == "conv")
    assert conv.window.pads == (same_pads(symbol("h"), 3, 2), same_pads(symbol("w"), 3, 2))
    assert not graph.guards


@pytest.mark.translates("XlaCallModule")
def test_a_saved_model_that_writes_its_variables_back(tmp_path):
    """As Keras on JAX exports one, here for several platforms and an even batch."""

    def layer(scale, x):
        return jax.lax.platform_dependent(
            x, cpu=lambda y: y.reshape(-1, 6) * scale, default=lambda y: y.reshape(-1, 6)
        ), scale

    call = jax2tf.convert(
        layer, polymorphic_shapes=[None, "2*b,3"], with_gradient=False, native_serialization_platforms=["tpu", "cpu"]
    )
    model = tf.Module()
    model.scale = tf.Variable(np.arange(6, dtype="f"))

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x")], autograph=False)
    def serve(x):
        y, scale = call(model.scale, x)
        model.scale.assign(scale)
        return {"y": y}

    tf.saved_model.save(model, tmp_path, serve)
    graph, x = tf2ir.convert(tmp_path), np.arange(12, dtype="f").reshape(4, 3)
    np.testing.assert_array_equal(tf2ir.run(graph, {"x": x})["y"], x.reshape(2, 6) * np.arange(6))
    with pytest.raises(tf2ir.ConversionError, match="sizes that the module was made for"):
        tf2ir.run(graph, {"x": x[:3]})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (jnp.linalg.cholesky, "op @lapack_spotrf.*: it is not supported"),
        (lambda x: jax.lax.reduce(x, 1.0, lambda a, b: a * b + a, [0]), "op reduce: it joins elements otherwise"),
        (jnp.fft.fft, "a result of its module is complex"),
    ],
    ids=["custom call", "reducer", "complex"],
)
def test_refusals(function, message):
    with pytest.raises(tf2ir.ConversionError, match=message):
        graph_of(function, "3,3")


def test_a_damaged_module_and_a_missing_extra(monkeypatch, capfd):
    types = typed(["3"], {})
    bytecode = exported(jnp.tanh, types)
    with pytest.raises(tf2ir.ConversionError, match="damaged or newer"):
        translated(bytecode[: len(bytecode) // 2], types)
    assert not capfd.readouterr().err
    monkeypatch.setitem(sys.modules, "jaxlib", None)
    with pytest.raises(tf2ir.ConversionError, match=r"pip install 'tf2ir\[jax\]'"):
        translated(bytecode, types)


def test_bfloat16_rounds_where_xla_does():
    def function(x, y):
        x, y = x.astype(jnp.bfloat16), y.astype(jnp.bfloat16)
        products = [x @ y.T * 3, jnp.dot(x * y, y.T, preferred_element_type=jnp.float32), (x * y).sum(1)]
        activations = [jax.nn.softmax(x), jax.nn.silu(x), jax.nn.elu(x), jax.nn.softplus(x), jax.nn.leaky_relu(x)]
        last, _ = jax.lax.scan(lambda state, row: (state * row + row, None), y[0], x)
        results = [(x * y + x) * y, x * 3.3 > y, (x / y).T, last, *products, *activations]
        return [result.astype(jnp.float32) for result in results]

    graph, arrays = graph_of(function, "b,8", "b,8"), np.random.default_rng(0).normal(size=(2, 6, 8)).astype("f")
    results = tf2ir.run(optimize(graph), dict(zip(graph.inputs, arrays, strict=True)))
    for (name, got), want in zip(results.items(), jax.jit(function)(*arrays), strict=True):
        np.testing.assert_allclose(got, want, 1e-5, err_msg=name, strict=True)
