"""Random TensorFlow graphs, compared with every way in which tf2ir can run them.

    python -m tests.frontend.tf_graph.translators.random_graphs START STOP

checks the seeds from START up to STOP, every 200th on IREE too, and prints the shortest start of each graph that fails.
TensorFlow has run every input, so a refusal or a broken guard is a failure, as a wrong value is.
"""

import re
import sys
import tempfile
import traceback
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import tests.conftest  # noqa: F401  (sets TensorFlow's options before it is imported)

# isort: split
import tensorflow as tf

import tf2ir
from tests.export.mlir.running import DIALECTS, compiled
from tests.frontend.tf_graph.translators import random_detection_steps  # noqa: F401
from tests.frontend.tf_graph.translators.random_steps import STEPS, Draw, broadcast_and_reshape
from tests.support.tensorflow_graphs import Traced, assert_all_give, onnx_runner, runners
from tf2ir.ir.errors import UnknownSizeError

TOLERANCE = 2e-4
MAX_ELEMENTS = 100_000
MAX_VALUE = 200
IREE_EVERY = 200
ENOUGH_FOR_EVERY_STEP = 1000


@dataclass
class Value:
    samples: list
    """TensorFlow's eager result at each choice of sizes."""
    is_exact: bool
    name: str = "input"
    function: object = None
    operands: tuple = ()
    tolerance: float = 0

    @cached_property
    def largest(self):
        return [np.abs(x).max() for x in self.samples]

    @cached_property
    def is_whole(self):
        return max(self.largest) < 2048 and all(np.array_equal(x, np.floor(x)) for x in self.samples)

    @cached_property
    def shape(self):
        return [
            sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(x.shape for x in self.samples), strict=True)
        ]


def draw_inputs(draw):
    """The types of the inputs, and their values. Several inputs have sizes of their own, which broadcast."""
    names = draw.one("nhw", "nhw", "nhw", "nhw", "nhw", "nw", "ndhw")
    count = draw.one(1, 1, 1, 2, 3)
    unknown = names if count > 1 else draw.one("", "n", names, names)
    # The last choice is not run by tf2ir: it is large, so that no size that varies looks fixed.
    choices = [
        {name: draw.ints(1, 3) if name == "n" else draw.ints(4, 22 - 3 * len(names)) for name in names}
        for _ in range(2)
    ]
    choices.append({"n": 5, "d": 11, "h": 23, "w": 29})
    channels = draw.one(1, 3, 4, 4, 6, 8)
    style = draw.one("noise", "noise", "whole", "whole", "zeros", "ties", "outlier")
    specs, values = [], []
    for index in range(count):
        last = draw.one(channels, 1) if index else channels
        shapes = [[(sizes if name in unknown else choices[0])[name] for name in names] + [last] for sizes in choices]
        if count > 1:
            shapes[1][:-1] = [draw.one(size, size, 1) for size in shapes[1][:-1]]
        specs.append(f"f32{[f'{name}{index}' if name in unknown else choices[0][name] for name in names] + [last]}")
        samples = [tf.constant(draw.data(style, shape)) for shape in shapes[: 3 if unknown else 1]]
        values.append(Value(samples, is_exact=True))
    return specs, values


def draw_graph(seed):
    """The types of the inputs, and the values of the graph in order. The first are the inputs."""
    draw = Draw(seed)
    specs, values = draw_inputs(draw)
    for index in range(1, len(specs)):
        values += filter(None, [apply_step(draw, broadcast_and_reshape, values, [draw.ints(0, index - 1), index])])
    length = draw.ints(4, 16)
    for _ in range(40 * length):
        if len(values) < len(specs) + length and (value := draw_value(draw, draw.one(*STEPS), values)):
            values.append(value)
    return specs, values


def draw_value(draw, step, values):
    indices = [draw.one(-1, -1, -1, draw.ints(0, len(values) - 1)) % len(values), draw.ints(0, len(values) - 1)]
    return apply_step(draw, step, values, draw.rng.permutation(indices[: step.operands]).tolist())


def apply_step(draw, step, values, indices):
    """None if the step does not suit these operands."""
    operands = [values[index] for index in indices]
    is_exact = all(x.is_exact for x in operands)
    if any(len(x.shape) not in step.ranks for x in operands) or (step.needs_exact and not is_exact):
        return None
    has_outlier = any(max(x.largest) >= MAX_VALUE for x in operands)
    if any(x.tolerance for x in operands) or (has_outlier and not (step.tames or step.keeps_exact)):
        return None
    if step.needs_whole and not all(x.is_whole for x in operands):
        return None
    try:
        function = step(draw, *(x.shape for x in operands))
        samples = [function(*tensors) for tensors in zip(*(x.samples for x in operands), strict=True)]
    except (TypeError, ValueError, IndexError, ZeroDivisionError, tf.errors.OpError):
        return None
    if not all(0 < x.shape.num_elements() < MAX_ELEMENTS for x in samples):
        return None
    value = Value(samples, is_exact and step.keeps_exact, step.__name__, function, tuple(indices), step.tolerance)
    # A result that is tiny or huge beside its operands would show rounding as a fault.
    return value if all(0.05 < x < (np.inf if value.is_exact else MAX_VALUE) for x in value.largest) else None


def trace(specs, values):
    """The graph and its outputs, which are the values that nothing reads and one that is read."""
    read = {index for value in values for index in value.operands}
    outputs = [index for index in range(len(specs), len(values)) if index not in read or index == 7]

    def function(*inputs):
        tensors = list(inputs)
        for value in values[len(inputs) :]:
            with tf.name_scope(f"{value.name}{len(tensors)}"):
                tensors.append(value.function(*(tensors[index] for index in value.operands)))
            tensors[-1].set_shape(value.shape)  # steps read sizes from it
        return [tensors[index] for index in outputs]

    return Traced(function, *specs), [values[index] for index in outputs]


def with_channels_first_ports(graph):
    images = [name for name, node in graph.outputs.items() if node.rank == 4]
    run = onnx_runner(graph, inputs_as_nchw=["x0:0"], outputs_as_nchw=images)

    def channels_last(feeds):
        results = run(feeds | {"x0:0": np.ascontiguousarray(np.moveaxis(feeds["x0:0"], -1, 1))})
        return {name: np.moveaxis(y, 1, -1) if name in images else y for name, y in results.items()}

    return channels_last


def reloaded(graph):
    with tempfile.TemporaryDirectory() as folder:
        tf2ir.save(graph, f"{folder}/graph.tfir")
        return tf2ir.load(f"{folder}/graph.tfir")


def check(specs, values, dialect=None):
    traced, outputs = trace(specs, values)
    imported = traced.convert(strip=True, optimize=False)
    channels_last = tf2ir.passes.optimize(imported, "NHWC")
    ways = runners(imported)
    ways["optimized for NHWC, from .tfir"] = tf2ir.compile(reloaded(channels_last), reference=True)
    if dialect and not any(node.op.binds or node.op.bodies for node in channels_last.nodes):  # MLIR may refuse those
        with suppress(UnknownSizeError):  # and some ops at dynamic dimensions
            ways["IREE"] = compiled(channels_last, "linalg" if channels_last.dynamic_dims else dialect)
    try:
        if len(values) % 3 == 0:
            ways["onnx with NCHW inputs and outputs"] = with_channels_first_ports(channels_last)
    except tf2ir.ConversionError as error:  # an end that is no NHWC image
        if not re.search("as.nchw", str(error)):
            raise
    tolerances = [0 if y.is_exact else y.tolerance or TOLERANCE for y in outputs]
    for choice in range(len(values[0].samples[:2])):
        feeds = {f"x{index}:0": values[index].samples[choice].numpy() for index in range(len(specs))}
        assert_all_give(ways, feeds, [y.samples[choice] for y in outputs], tolerances)


def fault(specs, values, dialect):
    try:
        check(specs, values, dialect)
    except Exception as error:
        return error
    return None


def main(start, stop):
    warnings.simplefilter("ignore", UserWarning)  # TensorFlow's, about steps that it then refuses
    failed, undrawn = [], {step.__name__ for step in STEPS}
    for seed in range(start, stop):
        specs, values = draw_graph(seed)
        undrawn -= {value.name for value in values}
        dialect = None if seed % IREE_EVERY else list(DIALECTS)[seed // IREE_EVERY % 2]
        if fault(specs, values, dialect):
            failed.append(seed)
            faults = ((n, fault(specs, values[:n], dialect)) for n in range(len(specs) + 1, len(values) + 1))
            length, error = next(pair for pair in faults if pair[1])
            print(
                f"=== seed {seed}: {specs}",
                *(f"{v.name}{list(v.operands)} -> {v.shape}" for v in values[len(specs) : length]),
                sep="\n",
            )
            print(*traceback.format_exception(error, limit=-3, chain=False), sep="", flush=True)
    print(f"{stop - start} graphs, {len(failed)} failing: {failed}; steps never drawn: {sorted(undrawn)}")
    return bool(failed or (undrawn and stop - start >= ENOUGH_FOR_EVERY_STEP))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
