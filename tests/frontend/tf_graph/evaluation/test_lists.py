"""TensorArrays and TensorLists give TensorFlow's values, and leave only tensors."""

import pytest
import tensorflow as tf

from tests.frontend.tf_graph.evaluation.forms import check, every_form, traced_in
from tests.frontend.tf_graph.models import refusal

SIZES = [{"n": 4}, {"n": 2}]
raw = tf.raw_ops


def filled(items, x, index=lambda i: i, item=lambda i, items: None):
    def iteration(i, items):
        own = item(i, items)
        return i + 1, items.write(index(i), tf.gather(x, i) if own is None else own)

    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], iteration, [0, items])[1]


def gaps_in_an_array_that_grows(x):
    return filled(tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[2]), x, lambda i: 2 * i).stack()


def each_item_from_the_last(x):
    items = tf.TensorArray(tf.float32, tf.shape(x)[0] + 1, clear_after_read=False).write(0, x[0])
    return filled(items, x, lambda i: i + 1, lambda i, items: items.read(i) * 2 - tf.gather(x, i)).stack()


def items_of_different_lengths(x):
    items = tf.TensorArray(
        tf.float32, tf.shape(x)[0], infer_shape=False, element_shape=[None, 2], clear_after_read=False
    )
    items = filled(
        items, x, lambda i: tf.shape(x)[0] - 1 - i, lambda i, _: tf.cond(i > 0, lambda: x * 2, lambda: x[1:])
    )
    return items.concat(), items.read(0), items.size()


def outside_any_loop(x):
    items = (
        tf.TensorArray(tf.float32, 5, element_shape=[2], clear_after_read=False).scatter([3, 0], x[:2]).write(1, x[-1])
    )
    runs = tf.TensorArray(tf.float32, 2, infer_shape=False, clear_after_read=False).split(x, [1, tf.shape(x)[0] - 1])
    return items.gather([1, 3, 4]), items.read(2), runs.read(1), runs.concat()


@every_form
@pytest.mark.parametrize(
    "function", [gaps_in_an_array_that_grows, each_item_from_the_last, items_of_different_lengths, outside_any_loop]
)
def test_arrays(form, function):
    check(traced_in(form, function, "f32[n,2]"), SIZES)


def test_a_list_as_a_stack():
    def pushed(x):
        start = raw.EmptyTensorList(element_shape=[2], max_num_elements=-1, element_dtype=tf.float32)
        iteration = lambda i, items: (i + 1, raw.TensorListPushBack(input_handle=items, tensor=tf.gather(x, i)))  # noqa: E731
        items = tf.while_loop(lambda i, _: i < tf.shape(x)[0], iteration, [0, start])[1]
        items, top = raw.TensorListPopBack(input_handle=items, element_shape=[2], element_dtype=tf.float32)
        resized = raw.TensorListResize(input_handle=items, size=2)
        stacked = raw.TensorListStack(input_handle=resized, element_shape=[2], element_dtype=tf.float32)
        return top, raw.TensorListLength(input_handle=items), stacked

    check(traced_in("functional", pushed, "f32[n,2]"), SIZES)


def test_a_list_of_one_that_each_iteration_overwrites_keeps_its_zeros_without_an_iteration():
    def last(x):
        def iteration(i, h, items):
            h = h + tf.gather(x, i)
            return i + 1, h, items.write(0, h)

        start = [0, tf.ones([2]), tf.TensorArray(tf.float32, 1, element_shape=[2])]
        return tf.while_loop(lambda i, *_: i < tf.shape(x)[0], iteration, start)[2].stack()

    check(traced_in("functional", last, "f32[n,2]"), [{"n": 3}, {"n": 0}])


def test_a_list_is_no_output_and_an_unset_item_needs_a_shape():
    blank = lambda: raw.TensorListReserve(element_shape=-1, num_elements=2, element_dtype=tf.float32)  # noqa: E731
    assert "it is a list" in refusal(traced_in("functional", blank).graph_def, outputs="y0")
    read = lambda: raw.TensorListGetItem(input_handle=blank(), index=0, element_shape=-1, element_dtype=tf.float32)  # noqa: E731
    assert "does not give their shape" in refusal(traced_in("functional", read).graph_def, outputs="y0")
