"""GraphDefs on TensorFlow's stock CPU kernels, and read back. `tests/back_ends/` has every op in every dtype."""

import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from tests.back_ends.cases import CASES
from tests.back_ends.trials import graph_of, trials_of
from tests.export.graph_def.running import Written
from tests.export.mlir.cases import Cases
from tests.support.control_graphs import CELLS, GRAPHS, recurrent, whole_number_feeds
from tests.support.core_ops import SIZES, core_ops_graph
from tests.support.effort import rounds
from tests.support.graphs import assert_same_outputs, random_feeds
from tf2ir.export.graph_def.tensorflow_ops import result_in_function
from tf2ir.ir import Window, ops, same_pads
from tf2ir.ir.window import data_layout
from tf2ir.runtime.reference import interpret

SEEDS = range(rounds(2))


def test_the_core_ops_in_both_layouts(tmp_path):
    graph = core_ops_graph()
    feeds = random_feeds(graph, **SIZES)
    Written(graph, tmp_path).check(feeds)
    first = Written(graph, tmp_path, "NCHW")
    assert {node.attr["data_format"].s for node in first.nodes.values() if "Conv" in node.op} == {b"NCHW"}
    assert_same_outputs(first.read_back(feeds), interpret(graph, feeds))


def test_a_function_names_each_result_as_tensorflow_does(tmp_path):
    families = ("elementwise", "movement", "reductions")
    trials = [trial for name, case in CASES.items() if case.family in families for trial in trials_of(name)]
    written = Written(graph_of([trial for trial in trials if trial.dtype in ("f32", "i8", "bool")])[0], tmp_path)
    for op in written.summary.op_counts.keys() - {"Assert", "NoOp"}:  # They have no result.
        assert [result_in_function(op, 0)] == [f"{x.name}:0" for x in op_def_registry.get(op).output_arg[:1]]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_convs_and_pools(tmp_path, seed):
    b = Cases(seed)
    for index in range(25):
        count, groups, is_transposed = b.pick([1, 2, 2, 2, 3]), b.pick([1, 1, 2]), b.pick([0, 0, 1])
        lengths = [b.pick(["h", 7, 8]), *b.ints(7, 9, count - 1)]
        x = b.fed("float32", ["n", *lengths, groups * b.pick([1, 2])])
        size, strides = b.ints(1, 3, count), b.pick([(1,) * count, (2,) * count, b.ints(1, 3, count)])
        dilations = b.pick([(1,) * count, (1,) * count, b.ints(1, 2, count)])
        same = [same_pads(*axis) for axis in zip(x.shape[1:], size, strides, dilations, strict=False)]
        pads = b.pick([None, same, [b.ints(-1, 3, 2) for _ in size]])
        window = Window.of(count, strides, pads, dilations)
        if is_transposed:
            pads = [b.pick([b.ints(0, 3, 2), (k - 1, k - 1), (k - 1 - (k - 1) // 2, k // 2 + 1)]) for k in size]
            window = Window.of(count, b.pick([None, None, strides]), pads, dilations, b.pick([(2,) * count, strides]))
        kernel = b.constant(b.random("float32", [*size, x.shape[-1] // groups, 2 * groups]))
        b.case(
            f"conv{index}",
            b.elementwise("relu", b.add(b.conv(x, kernel, window, groups=groups), b.constant([1, 2] * groups, "f"))),
        )
        same = [same_pads(*axis) for axis in zip(x.shape[1:], size, strides, strict=False)]
        window = Window.of(count, strides, b.pick([None, same, [b.ints(0, k - 1, 2) for k in size]]))
        b.case(f"pool{index}", b.apply(ops.Pool(b.pick(["max", "mean"]), size, window, data_layout(count, False)), x))
    Written(b.graph(), tmp_path).check(b.feeds(n=2, h=9 + seed % 3))


@pytest.mark.parametrize("make", GRAPHS)
def test_loops_branches_and_sizes_from_the_data(tmp_path, make):
    graph = make()[0]
    written = Written(graph, tmp_path)
    for steps in (4, 1):
        written.check(whole_number_feeds(graph, steps))


def test_a_recurrent_layer_with_and_without_steps(tmp_path):
    graph = recurrent(CELLS[1][0], **CELLS[1][1])
    written = Written(graph, tmp_path)
    for steps in (3, 0):
        written.check(random_feeds(graph, t=steps, n=2))


@pytest.mark.parametrize(("images", "classes"), [(1, 1), ("n", 3)])
def test_suppression(tmp_path, images, classes):
    b = Cases()
    limits = b.constant(3, "int64"), b.constant(0.2, "f"), b.constant(-0.5, "f")
    operands = b.fed("float32", [images, 9, 4]), b.fed("float32", [images, classes, 9])
    b.case("rows", b.apply(ops.NonMaxSuppression(b.fresh_size()), *operands, *limits))
    Written(b.graph(), tmp_path).check(b.feeds(n=2))


def test_a_broken_guard_fails_and_says_why(tmp_path):
    b = Cases()
    b.case("y", b.add(b.fed("float32", ["n"]), b.fed("float32", ["m"])))
    with pytest.raises(tf.errors.InvalidArgumentError, match="the model needs n == m"):
        Written(b.graph(), tmp_path).run(b.feeds(n=3, m=1))
