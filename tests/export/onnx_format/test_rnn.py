"""Recurrent layers."""

import numpy as np
import pytest

from tests.export.onnx_format.harness import attributes, build, check, load_in_openvino, op_types, weights
from tests.support.control_graphs import CELLS, recurrent
from tests.support.graphs import assert_same_outputs, random_feeds
from tf2ir.export.onnx_format import to_onnx
from tf2ir.ir import ops
from tf2ir.ir.ops.sequences import ACTIVATIONS, GATES
from tf2ir.ir.rewriting import specialize
from tf2ir.runtime.reference import interpret

SIZES = [{"t": t, "n": n} for t, n in [(6, 5), (1, 4), (3, 1), (0, 2), (2, 0)]]
USUAL = {"lstm": ("sigmoid", "tanh", "tanh"), "gru": ("sigmoid", "tanh"), "rnn": ("tanh",)}


def layer(b, x, cell, mask=None, start=None, seed=0, **options):
    """Two units. The state starts at `start`, or at zero."""
    op, width = ops.Recurrent(cell, **{"activations": USUAL[cell], **options}, masked=bool(mask)), 2 * GATES[cell]
    shapes = [(x.shape[2], width), (2, width), (width,)]
    given = [b.constant(np.random.default_rng([seed, *shape]).normal(size=shape) / 2, x.dtype) for shape in shapes]
    state = start or b.broadcast(b.constant(0, x.dtype), (x.shape[1], 2))
    return b.results(b.apply(op, x, *given, *[state] * (1 + (cell == "lstm")), *filter(None, [mask])))


@pytest.mark.parametrize("opset", [11, 18, 28])
@pytest.mark.parametrize(("cell", "options"), CELLS)
def test_a_cell_is_one_node(cell, options, opset):
    written = op_types(check(recurrent(cell, **options), *SIZES[: 3 if opset < 14 else None], opset=opset))
    assert (written.count(cell.upper()), written.count("Loop")) == (1, 0)


@pytest.mark.parametrize("cell", GATES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_in_each_place(cell, activation):
    def make(b, x):
        usual = USUAL[cell]
        choices = [(*usual[:place], activation, *usual[place + 1 :]) for place in range(len(usual))]
        return [y for chosen in choices for y in layer(b, b.mul(x, 3), cell, activations=chosen)]

    check(build(make, [4, 3, 3]))


def test_a_layer_of_known_sizes_needs_no_other_work():
    model = check(build(lambda b, x: layer(b, x, "lstm")[0], [5, 2, 3]), target="onnxruntime")
    assert op_types(model) == ["LSTM", "Squeeze"]
    assert [len(model.graph.node[0].input), *model.graph.node[0].output[1:]] == [4, "", ""]


@pytest.mark.parametrize("cell", GATES)
@pytest.mark.parametrize("masking", ["none", "holes", "lengths"])
@pytest.mark.parametrize("backward_first", [False, True])
def test_two_directions_are_one_node(cell, masking, backward_first):
    def make(b, x, holes, lengths, start):
        beyond = b.elementwise(
            "greater_equal", b.positions(x.shape[0], 0, 3), b.reshape(lengths, (lengths.shape[0], 1))
        )
        mask = {"none": None, "holes": holes, "lengths": b.reshape(b.elementwise("not", beyond), holes.shape)}[masking]
        first = [b.elementwise("neg", y) for y in layer(b, x, cell, mask, reverse=backward_first)]
        hard = ("hard_sigmoid", "linear", "hard_sigmoid_fifth")[: len(USUAL[cell])]
        return first + layer(b, x, cell, mask, b.mul(start, 2), 1, reverse=not backward_first, activations=hard)

    graph = build(make, ["t", "n", 3], (bool, ["t", "n"]), ("int64", ["n"]), ["n", 2])
    model = check(graph, *SIZES, target="onnxruntime")
    (node,) = (node for node in model.graph.node if node.op_type == cell.upper())
    assert attributes(node)["direction"] == b"bidirectional"
    assert ("TopK" in op_types(model)) == (masking == "holes")


def test_openvino_gets_a_mask_with_holes_right():
    graph = specialize(recurrent("lstm", masked=True, reverse=True), {"t": 40, "n": 3})
    feeds = random_feeds(graph)
    assert_same_outputs(load_in_openvino(to_onnx(graph))(feeds), interpret(graph, feeds), 1e-4)


def test_a_mask_that_starts_late_is_no_length():
    def make(b, x, starts):
        return layer(b, x, "gru", b.elementwise("greater_equal", b.positions(x.shape[0], 0, 2), starts))

    check(build(make, [9, 6, 3], ("int64", [6])))


def test_a_direction_that_starts_from_the_other_is_a_node_of_its_own():
    def make(b, x):
        return layer(b, x, "gru", start=b.dot(layer(b, x, "gru")[1], weights(b, 2, 2)), reverse=True)

    assert op_types(check(build(make, [4, 3, 3]))).count("GRU") == 2


@pytest.mark.parametrize(("dtype", "written", "tolerance"), [("float16", "LSTM", 2e-3), ("float64", "Loop", 1e-12)])
def test_other_dtypes(dtype, written, tolerance):
    graph = build(lambda b, x: layer(b, x, "lstm"), (dtype, ["t", "n", 3]))
    assert written in op_types(check(graph, *SIZES, tolerance=tolerance))
