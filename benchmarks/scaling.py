"""Converts chains of 200 and of 2,000 residual blocks to ONNX, to show that time grows in step with the graph."""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import tf2ir
from benchmarks import engines, report

DEPTHS = (200, 2000)
SHAPE = (1, 16, 16, 8)


def write_chain(depth, path, images):
    """Write a frozen graph, and give TensorFlow's result. No two blocks have the same weights."""
    import tensorflow as tf

    rng, channels = np.random.default_rng(0), SHAPE[-1]

    def conv_and_norm(x, gain):
        kernel = rng.normal(0, (9 * channels) ** -0.5, (3, 3, channels, channels)).astype(np.float32)
        scale, offset, mean, variance = rng.uniform(0.5, 1, (4, channels)).astype(np.float32)
        x = tf.nn.conv2d(x, kernel, 1, "SAME")
        return tf.compat.v1.nn.fused_batch_norm(x, scale * gain, offset * gain, mean, variance, is_training=False)[0]

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, (None, *SHAPE[1:]), "image")
        for _ in range(depth):
            x = tf.nn.relu(x + conv_and_norm(tf.nn.relu(conv_and_norm(x, 1)), 2 / depth))
    path.write_bytes(graph.as_graph_def().SerializeToString())
    unoptimized = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
    with tf.compat.v1.Session(graph=graph, config=unoptimized) as session:
        return session.run(x, {"image:0": images})


def convert(model):
    """The seconds that a conversion takes in a warm process: starting Python would flatter the ratio."""
    start = time.perf_counter()
    tf2ir.save(tf2ir.convert(model), model.with_suffix(".onnx"))
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each depth takes")
    options = parser.parse_args()
    report.print_machine()
    images = np.random.default_rng(1).normal(size=SHAPE).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        models = [Path(folder) / f"{depth}.pb" for depth in DEPTHS]
        expected = [write_chain(depth, model, images) for depth, model in zip(DEPTHS, models, strict=True)]
        # TensorFlow's objects would slow every collection of garbage, so a new process does the timing.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            _, *times = pool.map(convert, models[:1] + models * options.rounds)
        for model, want in zip(models, expected, strict=True):
            _, run = engines.load_onnxruntime(model.with_suffix(".onnx"))
            report.require_match(run(images), want, f"the chain of {model.stem} blocks")
    short, long = statistics.median(times[::2]), statistics.median(times[1::2])
    report.print_table("Conversion", ["Blocks", "Seconds"], zip(DEPTHS, (f"{short:.2f}", f"{long:.2f}"), strict=True))
    report.finish([("Time of 2,000 blocks / 200 blocks", long / short, 15)])


if __name__ == "__main__":
    main()
