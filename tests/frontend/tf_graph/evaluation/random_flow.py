"""Random graphs with nested loops and branches, compared with TensorFlow. `python -m ... FIRST STOP` runs those seeds.

Every value is a small whole number, so that all engines take the same branches. A step gets and gives `f32[n, 3]`.
"""

import random
import sys
from collections import Counter

import numpy as np
import tensorflow as tf

from tests.frontend.tf_graph.evaluation.forms import FORMS, traced_in, whole_feeds
from tests.support.tensorflow_graphs import assert_all_give, runners
from tf2ir import ConversionError


class Program:
    """Each body draws from a seed of its own, since TensorFlow may trace it more than once."""

    def __init__(self, seed, values, integers, depth):
        self.rng = random.Random(seed)
        self.values, self.integers, self.depth = list(values), list(integers), depth

    def body(self):
        """A function from further tensors to a new value, which may also read all that is around it."""
        seed, values, integers = self.rng.random(), list(self.values), list(self.integers)

        @tf.autograph.experimental.do_not_convert
        def run(*given):
            own = [x for x in given if x.dtype == tf.float32]
            inner = Program(seed, values + own, integers + [x for x in given if x.dtype == tf.int32], self.depth - 1)
            result = inner.steps(inner.rng.randint(0, 2))
            return bounded(sum(own[:1], result))

        return run

    def steps(self, count):
        for _ in range(count):
            step = self.rng.choice(CONTROL if self.depth and self.rng.random() < 0.65 else STRAIGHT)
            results = tf.nest.flatten(step(self))
            self.values += [bounded(tf.reshape(x, tf.shape(self.values[0]))) + tf.zeros([1, 3]) for x in results]
        return self.values[-1] if count else self.value()

    def value(self):
        return self.rng.choice(self.values[-3:] + self.values)

    def integer(self):
        """From -1 to 3: a constant, a size, a counter or data."""
        choices = [
            lambda: tf.constant(self.rng.randint(0, 3)),
            lambda: tf.minimum(tf.shape(self.value())[0], 3),
            lambda: self.rng.choice(self.integers) % 5 - 1,
            lambda: tf.cast(tf.reduce_sum(self.value()), tf.int32) % 5 - 1,
        ]
        return self.rng.choice(choices)()

    def flag(self):
        return self.integer() > self.rng.randint(0, 1)

    def spread(self, x):
        """Any tensor as a value, in a way that depends on its order and its length."""
        elements = tf.reshape(x, [-1])
        total = tf.reduce_sum(elements * tf.cast(tf.range(tf.size(elements)) % 4 + 1, tf.float32))
        return self.values[0] + total + tf.cast(tf.size(elements), tf.float32)


def bounded(x):
    return (x + 7) % 13 - 6


def product(p):
    return p.value() @ np.float32([[p.rng.randint(-2, 2) for _ in range(3)] for _ in range(3)])


STRAIGHT = [
    product,
    lambda p: p.value() - 2 * p.value(),
    lambda p: tf.maximum(p.value(), -p.value()[::-1]),
    lambda p: p.value() * tf.cast(p.integer(), tf.float32) + 1,
]


def branch(p):
    first, second, third, kept = p.body(), p.body(), p.body(), p.value()
    return tf.cond(p.flag(), lambda: [first(), kept], lambda: [second(), third()])


def branches_on_one_flag(p):
    flag, first, second = p.flag(), p.body(), p.body()
    value = tf.cond(flag, first, lambda: p.values[0])
    return tf.cond(flag, lambda: tf.cond(flag, lambda: -value, second), lambda: second(value))


def branch_of_two_shapes(p):
    first, second = p.body(), p.body()
    return p.spread(tf.cond(p.flag(), lambda: tf.concat([first(), p.values[0]], 0), lambda: second()[:, :2]))


def switch(p):
    return tf.switch_case(p.integer(), [p.body() for _ in range(p.rng.randint(2, 4))])


def counted(p):
    body, step, start, count = p.body(), p.rng.choice([1, 1, 2, -1]), p.rng.choice([0, 0, p.integer()]), p.integer()
    limit = start + count * step
    test = p.rng.choice([tf.less, tf.less_equal] if step > 0 else [tf.greater, tf.greater_equal])
    end, first, second = tf.while_loop(
        lambda i, a, b: test(i, limit),
        lambda i, a, b: [i + step, body(b, a, i), a],
        [start, p.value(), p.value()],
        maximum_iterations=p.rng.choice([None, None, 2]),
    )
    return first + tf.cast(end, tf.float32), second


def until(p):
    body = p.body()
    return tf.while_loop(
        lambda i, x: (i < 4) & (tf.reduce_sum(x) < 3), lambda i, x: (i + 1, body(x, i)), [0, p.value()]
    )[1]


def growing(p):
    body, count, start = p.body(), p.integer(), p.rng.choice([p.value(), tf.zeros([0, 3])])
    _, rows = tf.while_loop(
        lambda i, rows: i < count,
        lambda i, rows: (i + 1, tf.concat([rows, body(p.spread(rows), i)], 0)),
        [0, start],
        [tf.TensorShape([]), tf.TensorShape([None, 3])],
    )
    return p.spread(rows)


def mapped(p):
    body, items = p.body(), tf.stack([p.value(), p.value()])
    if p.rng.random() < 0.5:
        of_row = tf.autograph.experimental.do_not_convert(lambda row: tf.reduce_max(body(p.values[0] * row), 0))
        return tf.map_fn(of_row, p.value())
    return p.spread(tf.map_fn(body, items))


def folded(p):
    body, items = p.body(), tf.stack([p.value() for _ in range(p.rng.randint(1, 3))])
    fold = p.rng.choice([tf.scan, tf.foldl, tf.foldr, lambda *given: tf.scan(*given, reverse=True)])
    return p.spread(fold(body, items, p.value()))


def array(p):
    """Writes with gaps, which may grow the array, and may read it and stop early."""
    body, count, stride = p.body(), p.integer(), p.rng.choice([1, 1, 2])
    grows, reads, stops, skips = (p.rng.random() < 0.35 for _ in range(4))
    items = tf.TensorArray(tf.float32, 1 if grows else 7, grows, clear_after_read=False, element_shape=[3])
    items = items.write(0, p.value()[0]) if reads else items

    def iteration(i, x, items):
        x = body(x + items.read(0) if reads else x, i)
        write = lambda: items.write(i * stride + int(reads), x[0])  # noqa: E731
        return i + 1, x, tf.cond(x[0, 0] > 0, write, lambda: items) if skips else write()

    def goes_on(i, x, items):
        return (i < count) & (x[0, 1] < 3) if stops else i < count

    return p.spread(tf.while_loop(goes_on, iteration, [0, p.value(), items])[2].stack())


def ragged(p):
    body, count = p.body(), p.rng.randint(1, 3)
    items = tf.TensorArray(tf.float32, count, infer_shape=False, element_shape=[None, 3])

    def iteration(i, items):
        x = body(i)
        return i + 1, items.write(count - 1 - i, tf.cond(x[0, 0] > 0, lambda: x[1:], lambda: tf.concat([x, -x], 0)))

    return p.spread(tf.while_loop(lambda i, items: i < count, iteration, [0, items])[1].concat())


CONTROL = [branch, branches_on_one_flag, branch_of_two_shapes, switch, counted, until, growing, mapped, folded]
CONTROL += [counted, array, array, ragged]


def check_seed(seed):
    """Gives "right", or "refused" and why. A wrong answer raises."""

    def build(x, y, k):
        program = Program(seed, [x, y], [k], depth=3 if seed % 10 == 8 else 2)
        program.steps(seed % 4 // 3)
        return program.rng.choice(CONTROL)(program)

    is_pinned, traced = seed % 7 == 0, traced_in(FORMS[seed % 3], build, "f32[n,3]", "f32[n,3]", "i32[]")
    try:
        ways = runners(traced.convert({"n": 2} if is_pinned else {}, optimize=False))
    except ConversionError as error:
        return f"refused: {error}"
    for run, rows in enumerate([2, 2] if is_pinned else [3, 1]):
        feeds = whole_feeds(traced, {"n": rows}, [seed, run])
        assert_all_give(ways, feeds, traced.tensorflow(feeds))
    return "right"


if __name__ == "__main__":
    tally = Counter()
    for number in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            outcome = check_seed(number)
        except Exception as error:
            outcome = f"wrong: {type(error).__name__}: {error} {getattr(error, '__notes__', '')}"
        tally[outcome.partition(":")[0]] += 1
        if outcome != "right" or number % 100 == 99:
            print(number, " ".join(outcome.split())[:600], flush=True)
    print(dict(tally))
    sys.exit(bool(tally["wrong"]))
