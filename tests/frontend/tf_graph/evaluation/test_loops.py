"""Loops and branches that run, in each of TensorFlow's three forms."""

import numpy as np
import pytest
import tensorflow as tf

from tests.frontend.tf_graph.evaluation.forms import check, every_form, kinds, traced_in
from tests.frontend.tf_graph.evaluation.random_flow import check_seed
from tests.frontend.tf_graph.models import refusal, v1
from tests.support.effort import rounds
from tests.support.graphs import import_model
from tf2ir import ConversionError
from tf2ir.ir import ops, symbol

STEPS = [{"n": 3}, {"n": 1}, {"n": 0}]
DYNAMIC_ROWS = [tf.TensorShape([]), tf.TensorShape([None, 2])]


@every_form
def test_a_counted_loop_is_a_scan_with_nothing_else_carried(form):
    weights = np.float32([[1, 2], [0, -1]])
    traced = traced_in(form, lambda x: tf.scan(lambda h, row: h @ weights + row, x, tf.zeros([1, 2])), "f32[n,1,2]")
    graph = check(traced, STEPS)
    (scan,) = (node.op for node in graph.nodes if node.op.bodies)
    assert (scan.length, scan.carried, scan.scanned, len(scan.body.inputs)) == (symbol("n"), 1, 1, 2)
    assert not {"gather", "scatter"} & set(kinds(graph))


@pytest.mark.parametrize(("test", "step"), [(tf.less, 2), (tf.less_equal, 3), (tf.greater, -1), (tf.greater_equal, -2)])
def test_counts_from_the_data(test, step):
    def loop(start, limit):
        start, limit = tf.cast(start, tf.int32), tf.cast(limit, tf.int32)  # far from where the counter wraps
        return tf.while_loop(lambda i, total: test(i, limit), lambda i, total: (i + step, total * 2 + i), [start, 1])

    feeds = [{"x0:0": start, "x1:0": limit} for start in (-3, 0, 4) for limit in (-4, 0, 3, 4)]
    assert "while" not in kinds(check(traced_in("functional", loop, "i16[]", "i16[]"), feeds=feeds))


@pytest.mark.parametrize("dtype", ["i32", "i64"])
@pytest.mark.parametrize(
    ("test", "step"),
    [
        (tf.less, 1),
        (tf.less, 3),
        (tf.less_equal, 1),
        (tf.less, -1),
        (tf.greater, -1),
        (tf.greater_equal, -2),
        (tf.greater, 1),
    ],
)
def test_a_counter_wraps_at_the_ends_of_its_dtype(dtype, test, step):
    def loop(start, limit):
        return [
            tf.while_loop(lambda i, end=end: test(i, end), lambda i: [i + step], [first], maximum_iterations=9)
            for first, end in [(start, limit), (tf.zeros([], start.dtype), limit), (start, -2)]
        ]

    traced = traced_in("functional", loop, f"{dtype}[]", f"{dtype}[]")
    limits = np.iinfo(traced.dtypes["x0:0"])
    values = [limits.min, limits.min + 2, -3, 4, limits.max - 2, limits.max]
    check(traced, feeds=[{"x0:0": start, "x1:0": limit} for start in values for limit in values])


def test_a_fed_limit_that_the_counter_cannot_pass_gives_a_scan():
    def loop(limit):
        return tf.while_loop(lambda i, x: i < limit, lambda i, x: (i + 1, x * 2), [np.int64(5), 1])

    feeds = [{"x0:0": limit} for limit in (np.iinfo(np.int64).min, 0, 8)]
    assert "while" not in kinds(check(traced_in("functional", loop, "i64[]"), feeds=feeds))


def test_a_dynamic_size_of_one_broadcasts_inside_a_map():
    traced = traced_in("functional", lambda x, y: tf.map_fn(lambda row: row + y, x), "f32[n,a]", "f32[b]")
    check(traced, [{"n": 2, "a": 3, "b": 1}, {"n": 2, "a": 1, "b": 4}, {"n": 1, "a": 2, "b": 2}])


SUPPRESSIONS = {
    "soft": lambda boxes, scores: tf.image.non_max_suppression_with_scores(boxes, scores, 3, 0.6, soft_nms_sigma=0.5)[
        0
    ],
    "by overlaps": lambda boxes, scores: tf.image.non_max_suppression_overlaps(
        boxes @ tf.transpose(boxes), scores, 3, 2.0
    ),
}


@pytest.mark.parametrize("name", SUPPRESSIONS)
def test_suppression_of_boxes_and_scores_that_are_counted_apart(name):
    def best(item):
        boxes, scores = item
        kept = tf.math.top_k(scores, tf.math.count_nonzero(scores > 0, dtype=tf.int32))[0]
        return tf.reduce_sum(SUPPRESSIONS[name](boxes[scores > 0], kept) + 1)

    def function(boxes, scores):
        return tf.map_fn(best, (boxes, scores), fn_output_signature=tf.int32), SUPPRESSIONS[name](boxes[0], scores[0])

    traced = traced_in("functional", function, "f32[n,a,4]", "f32[n,b]")
    check(traced, feeds=[traced.feeds({"n": 2, "a": count, "b": count}) for count in (9, 1)])


def test_a_limit_that_the_counter_leaves_only_decides_whether_the_loop_starts():
    def loop(start, flag):
        return tf.while_loop(lambda i: (i < 6) & (i >= 3) & flag, lambda i: [i + 1], [tf.cast(start, tf.int32)])

    feeds = [{"x0:0": start, "x1:0": flag} for start in (2, 3, 7) for flag in (False, True)]
    assert "while" not in kinds(check(traced_in("frames", loop, "i16[]", "bool[]"), feeds=feeds))


@pytest.mark.parametrize("form", ["frames", "functional"])
def test_a_first_iteration_that_gives_a_rank_or_a_list_its_shape(form):
    def loop(x):
        def iteration(i, total, items):
            before = tf.cond(i > 0, lambda: items.read(i - 1), lambda: x)
            return i + 1, total + x, items.write(i, before * 2)

        start = [0, 0.0, tf.TensorArray(tf.float32, 3, clear_after_read=False)]
        shapes = [tf.TensorShape([]), tf.TensorShape(None), tf.TensorShape(None)]
        _, total, items = tf.while_loop(lambda i, *_: i < 3, iteration, start, shapes)
        return total, items.stack()

    check(traced_in(form, loop, "f32[n]"), STEPS[:2])


@every_form
def test_a_tensor_that_grows_until_the_data_says_stop(form):
    def loop(x):
        grow = lambda i, rows: (i + 1, tf.concat([rows, tf.abs(rows[-1:]) + 1], 0))  # noqa: E731
        return tf.while_loop(lambda i, rows: tf.reduce_sum(rows) < 9, grow, [0, x], DYNAMIC_ROWS)

    feeds = [{"x0:0": rows} for rows in ([[0, -1]], [[9, 9], [1, 1]], [[-3, -3], [0, 0]])]
    assert "while" in kinds(check(traced_in(form, loop, "f32[n,2]"), feeds=feeds))


def test_a_size_of_one_that_an_iteration_broadcasts():
    def loop(x):
        return tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y + x), [0, tf.ones([1, 2])], DYNAMIC_ROWS)[1]

    check(traced_in("functional", loop, "f32[n,2]"), STEPS[:2])


@every_form
def test_the_results_of_one_conditional_share_one_op_and_may_differ_in_shape(form):
    def choice(x):
        return tf.cond(tf.reduce_sum(x) > 0, lambda: (x[:1] * 2, x + 1), lambda: (tf.concat([x, x], 0), -x))

    graph = check(traced_in(form, choice, "f32[n,2]"), feeds=[{"x0:0": [[1, 2], [3, 4]]}, {"x0:0": [[-1, 0]]}])
    assert kinds(graph).count("if") == 1


@every_form
def test_an_index_out_of_range_takes_the_last_branch(form):
    traced = traced_in(form, lambda k: tf.switch_case(k, [lambda: k + 10, lambda: k * 20, lambda: k - 30]), "i32[]")
    check(traced, feeds=[{"x0:0": k} for k in (-1, 0, 1, 2, 3)])


def test_a_guard_of_a_branch_holds_only_when_that_is_taken():
    traced = traced_in("frames", lambda x: tf.cond(tf.size(x) > 2, lambda: x[2], lambda: 7.0), "f32[n]")
    check(traced, STEPS)


def test_two_conditionals_with_one_condition_and_one_name_scope():
    def twice(x):
        flag = x[0] > 0
        for _ in range(2):
            off, on = tf.raw_ops.Switch(data=x, pred=flag)
            x, index = tf.raw_ops.Merge(inputs=[off - 1, on * 3])
        return x, index

    check(traced_in("frames", twice, "f32[2]"), feeds=[{"x0:0": [1, 2]}, {"x0:0": [0, 2]}])


def test_a_variable_that_no_output_needs_may_be_unsupported():
    def loop(x):
        iteration = lambda i, y, text: (i + 1, y * 2, tf.as_string(y))  # noqa: E731
        return tf.while_loop(lambda i, *_: i < 3, iteration, [0, x, tf.constant("")])[1]

    check(traced_in("functional", loop, "f32[]"))


@every_form
def test_an_unsupported_op_in_a_body_is_named(form):
    traced = traced_in(form, lambda x: tf.map_fn(lambda row: tf.linalg.sqrtm(row, "odd"), x), "f32[n,2,2]")
    with pytest.raises(ConversionError, match=r"MatrixSquareRoot x1, as in node '.*while/.*odd'"):
        traced.convert()


@pytest.mark.parametrize("form", ["frames", "functional"])
def test_loops_that_never_end_do_not_hang_the_conversion(form):
    def endless(x):
        return tf.while_loop(lambda y: tf.constant(True), lambda y: [y + 1], [x])

    assert "never ends" in refusal(traced_in(form, endless, "f32[]").graph_def)
    stuck = traced_in(form, lambda x: x + tf.while_loop(lambda y: y < 1, lambda y: [y * 2], [0.0])[0], "f32[]")
    assert "while" in kinds(stuck.convert())


def test_nesting_up_to_the_limit():
    def nest(x, depth):
        inner = lambda i, y: (i + 1, nest(y, depth - 1) if depth > 1 else y + 1)  # noqa: E731
        return tf.while_loop(lambda i, y: i < 1, inner, [0, x])[1]

    limit = ops.control.MAX_NESTING
    assert check(traced_in("frames", lambda x: nest(x, limit), "f32[]"), STEPS[:1], onnx=False).depth == limit
    assert f"limit of {limit}" in refusal(traced_in("frames", lambda x: nest(x, limit + 1), "f32[]").graph_def)


def test_dropout_in_a_body_is_refused_unless_it_keeps_everything():
    def loop(x):
        keep = v1.placeholder_with_default(0.5, [], "keep")
        return tf.map_fn(lambda row: row / keep * tf.floor(keep + tf.random.uniform([2])), x)

    traced = traced_in("functional", loop, "f32[n,2]")
    assert "random numbers" in refusal(traced.graph_def)
    assert "scan" in kinds(traced.convert(constants={"keep": 1}, optimize=False))


@every_form
def test_the_variables_that_a_loop_leaves_over_are_no_outputs(form):
    def both(x):
        return tf.map_fn(tf.tanh, x), tf.while_loop(lambda a, b: a < x[0], lambda a, b: (a + 1, b), [0.0, x])[0]

    assert sorted(import_model(traced_in(form, both, "f32[n]").graph_def).outputs) == ["y0:0", "y1:0"]


def frame():
    traced = traced_in("frames", lambda x: tf.while_loop(lambda y: y < x, lambda y: [y * 2], [1.0]), "f32[]")
    return traced.graph_def, {node.name: node for node in traced.graph_def.node}


@pytest.mark.parametrize(
    ("name", "index", "source"),
    [
        ("while/Merge", 1, "while/Enter"),
        ("while/Merge", 0, "x0"),
        ("while/Merge", 1, "gone"),
        ("while/Exit", 0, "while/Switch:1"),
        ("while/Exit", 0, "while/Merge"),
        ("while/Switch", 1, "while/Less"),
        ("while/Switch", 0, "while/Enter"),
        ("while/Identity", 0, "while/Switch"),
        ("while/mul", 0, "while/Enter"),
        ("y0", 0, "while/mul"),
    ],
)
def test_a_malformed_frame_is_refused(name, index, source):
    graph_def, nodes = frame()
    nodes[name].input[index] = source
    assert "frame is malformed" in refusal(graph_def, outputs="y0")


def test_an_entry_into_another_frame_is_refused():
    graph_def, nodes = frame()
    nodes["while/Less/Enter"].attr["frame_name"].s = b"other"
    assert "frame is malformed" in refusal(graph_def, outputs="y0")


def test_a_body_that_calls_itself_is_refused():
    graph_def = traced_in(
        "functional", lambda x: tf.while_loop(lambda y: y < 9, lambda y: [y * 2], [x]), "f32[]"
    ).graph_def
    (loop,) = (node for node in graph_def.node if "While" in node.op)
    (body,) = (f for f in graph_def.library.function if f.signature.name == loop.attr["body"].func.name)
    body.node_def.append(loop)
    assert "calls itself" in refusal(graph_def)


@pytest.mark.parametrize("seed", range(rounds(6)))
def test_random_graphs(seed):
    assert check_seed(seed) == "right"
