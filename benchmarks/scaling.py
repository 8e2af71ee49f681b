"""Time and memory at ten times the nodes, the weights, the iterations of a loop, and the boxes of a suppression."""

import argparse
import multiprocessing
import tempfile
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import tf2ir
from benchmarks import engines, report


def chain(tf, rng, count):
    """Residual blocks, no two of which have the same weights."""

    def conv_and_norm(x, gain):
        kernel = rng.normal(0, 72**-0.5, (3, 3, 8, 8)).astype(np.float32)
        scale, offset, mean, variance = rng.uniform(0.5, 1, (4, 8)).astype(np.float32)
        x = tf.nn.conv2d(x, kernel, 1, "SAME")
        return tf.compat.v1.nn.fused_batch_norm(x, scale * gain, offset * gain, mean, variance, is_training=False)[0]

    x = tf.compat.v1.placeholder(tf.float32, (None, 16, 16, 8), "x")
    for _ in range(count):
        x = tf.nn.relu(x + conv_and_norm(tf.nn.relu(conv_and_norm(x, 1)), 2 / count))
    return x, rng.normal(size=(1, 16, 16, 8))


def branches(tf, rng, count):
    """Convs side by side, which one op joins."""
    x = tf.compat.v1.placeholder(tf.float32, (None, 4, 4, 8), "x")
    kernels = rng.normal(size=(count, 1, 1, 8, 2)).astype(np.float32)
    return tf.concat([tf.nn.relu(tf.nn.conv2d(x, k, 1, "SAME")) for k in kernels], 3), rng.normal(size=(1, 4, 4, 8))


def conditionals(tf, rng, count):
    x = tf.compat.v1.placeholder(tf.float32, (None, 4), "x")
    for _ in range(count):
        x = tf.cond(tf.reduce_sum(x) > 0, partial(tf.cos, x), partial(tf.sin, x))
    return x, rng.normal(size=(2, 4))


def wide_layer(tf, rng, count):
    x = tf.compat.v1.placeholder(tf.float32, (None, 4, 4, 256), "x")
    kernel, scale = rng.normal(0, 0.02, (3, 3, 256, count)).astype(np.float32), rng.uniform(0.5, 1, count)
    return tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME") * scale), rng.normal(size=(1, 4, 4, 256))


def loop(tf, rng, count):
    """A cell that is no standard one, so that it stays a loop."""
    weights = rng.normal(0, 0.1, (32, 32)).astype(np.float32)
    x = tf.compat.v1.placeholder(tf.float32, (None, 1, 32), "x")
    return tf.scan(lambda state, item: tf.sin(state @ weights) + item, x), rng.normal(size=(count, 1, 32))


def growing_list(tf, rng, count):
    """A branch decides which items are kept, so the list's length is data."""
    x = tf.compat.v1.placeholder(tf.float32, (None, 256), "x")

    def iteration(index, kept):
        return index + 1, tf.cond(x[index, 0] > 0, lambda: kept.write(kept.size(), tf.sin(x[index])), lambda: kept)

    empty = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=(256,))
    _, kept = tf.while_loop(lambda index, _: index < tf.shape(x)[0], iteration, (0, empty))
    return kept.stack(), rng.normal(size=(count, 256))


def suppression(tf, rng, count):
    x = tf.compat.v1.placeholder(tf.float32, (None, 5), "x")
    kept = tf.boolean_mask(x, x[:, 4] > 0.2)
    boxes = tf.concat([kept[:, :2], kept[:, :2] + kept[:, 2:4] / 4], 1)
    return tf.gather(boxes, tf.image.non_max_suppression(boxes, kept[:, 4], 100)), rng.random((count, 5))


JOBS = {
    "Converting residual blocks": (chain, 200),
    "Converting parallel branches": (branches, 200),
    "Converting conditionals": (conditionals, 50),
    "Converting a layer with more channels": (wide_layer, 1000),
    "Running the iterations of a loop": (loop, 2000),
    "Filling a list that grows": (growing_list, 500),
    "Suppressing boxes": (suppression, 20_000),
}


def write(build, count, path):
    """Write a frozen graph, and give its output's name, its input and TensorFlow's result."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        y, x = build(tf, np.random.default_rng(0), count)
    path.write_bytes(graph.as_graph_def().SerializeToString())
    unoptimized = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
    with tf.compat.v1.Session(graph=graph, config=unoptimized) as session:
        return y.name, x.astype(np.float32), session.run(y, {"x:0": x})


def conversion(model, output, x):
    """The work to measure, and a function that gives its result."""
    path = model.with_suffix(".onnx")
    return (
        lambda: tf2ir.save(tf2ir.convert(model, outputs=[output]), path),
        lambda: engines.load_onnxruntime(path)[1](x),
    )


def execution(model, output, x):
    run = partial(tf2ir.compile(tf2ir.convert(model, outputs=[output])), {"x:0": x})
    return run, lambda: run()[output]


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure(prepare, samples, rounds):
    """Each size's seconds and peak of allocated bytes, in a warm process: starting Python would flatter the ratio."""
    works, results = {}, {}
    for model, (output, x, _) in samples.items():
        works[model], results[model] = prepare(model, output, x)
    seconds = engines.take_turns_here(works, rounds)
    found = [(seconds[model], peak_bytes(work)) for model, work in works.items()]
    # Checked last, so that a call which spoils the next one shows.
    for model, (_, _, expected) in samples.items():
        report.require_match(results[model](), expected, model.stem)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each size takes")
    options = parser.parse_args()
    report.print_machine()
    rows, targets = [], []
    # TensorFlow's objects would slow every collection of garbage, so a new process does the timing.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for job, (build, base) in JOBS.items():
            models = {count: Path(folder) / f"{build.__name__}_{count}.pb" for count in (base, 10 * base)}
            samples = {model: write(build, count, model) for count, model in models.items()}
            prepare = conversion if job.startswith("Converting") else execution
            found = pool.submit(measure, prepare, samples, options.rounds).result()
            for count, (seconds, peak) in zip(models, found, strict=True):
                rows.append([job, f"{count:,}", f"{seconds:.3g}", f"{peak / 1e6:.3g}"])
            for what, small, large in zip(("time", "memory"), *found, strict=True):
                targets.append((f"{job}: {what} at ten times the count", large / small, 12))
    report.print_table("Scaling", ["Job", "Count", "Seconds", "MB"], rows)
    report.finish(targets)


if __name__ == "__main__":
    main()
