import numpy as np
import pytest
import tensorflow as tf

from tests.frontend.tf_graph.models import (
    BIAS,
    assert_computes,
    both_forms,
    call,
    function_text,
    node_text,
    numbers,
    session,
    text_graph,
    v1,
)
from tests.support.graphs import import_model
from tf2ir import ConversionError
from tf2ir.cli.flags import as_flag

PAIR = numbers(2)


def refusal(source, **options):
    """The message as the command words it."""
    with pytest.raises(ConversionError) as caught:
        import_model(source, **options)
    return caught.value.worded(as_flag)


def vector():
    return v1.placeholder(tf.float32, [4], "x")


def unsupported(x):
    return tf.raw_ops.Lgamma(x=tf.raw_ops.RandomShuffle(value=x))


@both_forms
def test_nested_conditions_take_only_the_live_branch(control_flow_v2):
    with session(control_flow_v2) as opened:
        x, outer, inner = vector(), v1.placeholder(tf.bool, [], "outer"), v1.placeholder(tf.bool, None, "inner")
        dead = lambda: tf.cond(x[0] > 0, lambda: unsupported(x), lambda: x)  # noqa: E731
        live = lambda: x * tf.cond(inner, lambda: tf.constant(2.0), lambda: tf.constant(3.0))  # noqa: E731
        tf.identity(tf.cond(outer, dead, live), "y")
    for inner, factor in [(True, 2), (0, 3)]:
        graph = import_model(opened.graph, constants={"outer": False, "inner": inner})
        assert_computes(graph, {"x:0": BIAS}, {"y:0": factor * BIAS})
    assert "--const outer=false" in refusal(opened.graph)
    assert "--const inner=false" in refusal(opened.graph, constants={"outer": False})


@both_forms
def test_conditions_on_data_and_on_sizes(control_flow_v2):
    with session(control_flow_v2) as opened:
        x = v1.placeholder(tf.float32, [None], "x")
        tf.identity(tf.cond(tf.greater(x[0], 0, "positive"), lambda: x, lambda: -x), "by_data")
        tf.identity(tf.cond(tf.size(x) > 3, lambda: x + 1, lambda: x), "by_size")
    for given in (np.abs(BIAS), -np.abs(BIAS)):
        assert_computes(import_model(opened.graph, outputs="by_data"), {"x:0": given}, {"by_data": np.abs(BIAS)})
    graph = import_model(opened.graph, outputs="by_data", constants={"positive": False})
    assert_computes(graph, {"x:0": BIAS}, {"by_data": -BIAS})
    assert_computes(import_model(opened.graph, outputs="by_size"), {"x:0": PAIR}, {"by_size": PAIR})
    graph = import_model(opened.graph, {"x": [4]}, "by_size")
    assert_computes(graph, {"x": BIAS}, {"by_size": BIAS + 1})
    assert graph.depth == 0


@both_forms
def test_case(control_flow_v2):
    with session(control_flow_v2) as opened:
        x = vector()
        y = tf.identity(
            tf.switch_case(v1.placeholder(tf.int32, [], "k"), [lambda: x + 1, lambda: -x, lambda: x * x]), "y"
        )
        for k in (-1, 0, 1, 2, 7):
            graph = import_model(opened.graph, outputs="y", constants={"k": k})
            assert_computes(graph, {"x:0": BIAS}, {"y": opened.run(y, {x: BIAS, "k:0": k})})


def test_an_input_of_the_dead_branch_is_no_input():
    with session(control_flow_v2=False) as opened:
        other, x = v1.placeholder(tf.float32, [4], "other"), vector()
        tf.identity(tf.cond(v1.placeholder_with_default(False, [], "flag"), lambda: x + other, lambda: -x), "y")
    assert_computes(import_model(opened.graph), {"x:0": BIAS}, {"y:0": -BIAS})
    assert "does not take" in refusal(opened.graph, outputs="cond/add")


def old_dropout(x, keep):
    return x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))


@pytest.mark.parametrize("shape", [[], None])
def test_an_open_dropout_names_the_constants_that_settle_it(shape):
    with session() as opened:
        p, q, r = (v1.placeholder(tf.float32, shape, name) for name in "pqr")
        tf.identity(tf.nn.dropout(tf.nn.dropout(old_dropout(vector(), p), rate=q), rate=1 - r), "y")
    assert "add --const p=1 --const q=0 --const r=1" in refusal(opened.graph)
    assert refusal(opened.graph, constants={"p": 1, "q": 0.5, "r": 1}).endswith("add --const q=0")
    graph = import_model(opened.graph, constants={"p": 1, "q": 0, "r": 1})
    assert_computes(graph, {"x:0": BIAS}, {"y:0": BIAS})


@both_forms
def test_a_flag_that_defaults_to_training(control_flow_v2):
    with session(control_flow_v2) as opened:
        x = vector()
        tf.cond(v1.placeholder_with_default(True, [], "training"), lambda: tf.nn.dropout(x, 0.5), lambda: x)
    assert refusal(opened.graph).endswith("add --const training=false")


def test_a_rate_that_is_a_constant_is_named_only_if_pinning_it_would_be_right():
    with session() as opened:
        tf.identity(old_dropout(vector(), tf.constant(0.5, name="keep")), "old")
        tf.identity(tf.nn.dropout(v1.placeholder(tf.float32, [4]), 0.5), "new")
    assert refusal(opened.graph, outputs="old").endswith("add --const keep=1")
    assert "export the model for inference" in refusal(opened.graph, outputs="new")


def test_nested_and_compiled_calls_are_inlined_under_their_path():
    inner = tf.function(lambda a, b: (tf.subtract(a, b, "less"), unsupported(a), b), jit_compile=True)
    outer = tf.function(lambda x: inner(inner(x, 2 * x)[0], x)[::2])
    with session() as opened:
        first, second = outer(vector())
    graph = import_model(opened.graph.as_graph_def(), outputs=[first.name, second.name])
    assert_computes(graph, {"x:0": BIAS}, {first.name: -2 * BIAS, second.name: BIAS})
    assert graph.outputs[first.name].origin.tensor == "StatefulPartitionedCall/StatefulPartitionedCall_1/less:0"
    assert "fits several nodes" in refusal(opened.graph, outputs="less")


def test_results_of_a_node_inside_a_function_keep_their_order():
    @tf.function
    def statistics(x):
        return v1.nn.fused_batch_norm(tf.reshape(x, [1, 2, 2, 1]), [1.0], [0.0])[:0:-1]

    with session() as opened:
        x = vector()
        results = statistics(x)
        expected = dict(zip([result.name for result in results], opened.run(results, {x: BIAS}), strict=True))
    assert_computes(import_model(opened.graph.as_graph_def()), {"x:0": BIAS}, expected)


def test_a_function_used_as_an_op_with_an_attribute_placeholder():
    library = function_text(
        "Leaky", node_text("n", "LeakyRelu", "a", alpha="placeholder: 'k'"), result="n:activations:0"
    )
    graph = import_model(text_graph(node_text("y", "Leaky", "x", k="f: 0.25"), library=library))
    assert_computes(graph, {"x:0": -np.abs(PAIR)}, {"y:0": -np.abs(PAIR) / 4})


def test_an_inlined_name_does_not_replace_a_node_of_the_graph():
    library = function_text("f", node_text("n", "Neg", "a"), result="n:y:0")
    graph = import_model(text_graph(call("c", "f", "x"), node_text("c/n", "Square", "x"), library=library))
    assert_computes(graph, {"x:0": PAIR}, {"c:0": -PAIR, "c/n:0": PAIR**2})


def test_recursion_and_unbounded_expansion_are_refused():
    def refused(*functions):
        return refusal(text_graph(call("y", "f0", "x"), library=" ".join(functions)))

    def calling(k, callee, times=1):
        calls = [call(f"c{n}", f"f{callee}", f"c{n - 1}:output:0" if n else "a") for n in range(times)]
        return function_text(f"f{k}", *calls, result=f"c{times - 1}:output:0")

    assert "function 'f0' calls itself," in refused(calling(0, 0))
    assert "function 'f0' calls itself through 'f1'" in refused(calling(0, 1), calling(1, 0))
    assert "function 'f1' is not in the model's library" in refused(calling(0, 1))
    doubling = [calling(k, k + 1, times=2) for k in range(40)]
    assert "limit of 1,000,000 nodes" in refused(*doubling, function_text("f40", result="a"))
    deep = [calling(k, k + 1) for k in range(1100)]
    assert "nested past the limit" in refused(*deep, function_text("f1100", result="a"))


@pytest.mark.parametrize("use_resource", [False, True])
def test_an_update_is_refused_only_where_the_outputs_would_see_it(use_resource):
    with session(control_flow_v2=False) as opened:
        x, total, calls = (
            vector(),
            *(v1.Variable(BIAS, name=name, use_resource=use_resource) for name in ("total", "calls")),
        )
        flag = v1.placeholder(tf.bool, [], "flag")
        tf.add(x, total.assign_add(x), "directly")
        for name, update in [
            ("counted", calls.assign_add(x)),
            ("awaited", total.assign(x)),
            ("flagged", tf.cond(flag, lambda: tf.identity(total.assign_sub(x)), lambda: x)),
        ]:
            with tf.control_dependencies([update]):
                tf.add(x, total.read_value(), name)
        opened.run(v1.global_variables_initializer())
        for name, flag in [("directly", False), ("awaited", False), ("flagged", True)]:
            assert "earlier calls" in refusal(opened, outputs=name, constants={"flag": flag})
        for name in ("counted", "flagged"):
            graph = import_model(opened, outputs=name, constants={"flag": False})
            assert_computes(graph, {"x:0": 2 * BIAS}, {name: 3 * BIAS})


def test_an_update_after_the_read_inside_a_call_is_refused(tmp_path):
    module = tf.Module()
    module.state = tf.Variable(BIAS)
    remember = tf.function(lambda x: module.state.assign(x, read_value=False) and None)

    @tf.function(input_signature=[tf.TensorSpec([4])])
    def step(x):
        result = x + module.state
        remember(x)
        return result

    module.step = step
    tf.saved_model.save(module, tmp_path)
    for source in (step, tmp_path):
        assert "earlier calls" in refusal(source)
