"""Each engine in a process of its own, which runs a model whenever it is asked to."""

import json
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import processes, report
from benchmarks.networks import Network

TURN_SECONDS = 0.25
REST_SECONDS = 0.1
"""Between turns, so that the last engine's threads have stopped spinning."""

SLOW_SECONDS = 1
"""An engine that needs longer for one image takes one turn only. oneDNN can, where it falls back to reference code."""


class Engine:
    """`kind` is a key of `LOADERS`. Every result that is timed is also compared with TensorFlow's recorded one."""

    def __init__(self, kind, model, network):
        self._what = f"{kind} on {model}"
        command = [sys.executable, "-m", __name__, kind, model, network.folder]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def times(self, batch, seconds=TURN_SECONDS):
        """The seconds of each run in a turn, after one to warm up."""
        time.sleep(REST_SECONDS)
        print(batch, seconds, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            raise SystemExit(f"{self._what} failed")
        return json.loads(answer)

    def close(self):
        """End the process, and give its peak memory in MB."""
        self._process.stdin.close()
        return processes.wait(self._process)


def take_turns(contenders, rounds):
    """The median seconds per image of each `name: (engine, batch)`."""
    first = {name: engine.times(batch, 0)[0] / batch for name, (engine, batch) in contenders.items()}
    samples = {name: [seconds] if seconds > SLOW_SECONDS else [] for name, seconds in first.items()}
    for _ in range(rounds):
        for name, (engine, batch) in contenders.items():
            if first[name] <= SLOW_SECONDS:
                samples[name] += [seconds / batch for seconds in engine.times(batch)]
    return {name: statistics.median(times) for name, times in samples.items()}


def take_turns_here(functions, rounds):
    """The median seconds of each `name: function`, for engines that can share this process."""
    samples = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            time.sleep(REST_SECONDS)
            samples[name] += [seconds for seconds, _ in turn(function, TURN_SECONDS)]
    return {name: statistics.median(times) for name, times in samples.items()}


def turn(function, seconds):
    """The time and the result of each call, after one to warm up."""
    function()
    total = 0
    while not total or total < seconds:
        start = time.perf_counter()
        result = function()
        elapsed = time.perf_counter() - start
        total += elapsed
        yield elapsed, result


def load_tf2ir(path):
    import tf2ir

    program = tf2ir.compile(tf2ir.convert(path))
    (name,) = program.graph.inputs
    return lambda images: images, lambda images: next(iter(program({name: images}).values()))


def load_onnxruntime(path):
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (image,) = session.get_inputs()
    order = (0, 3, 1, 2) if image.shape[1] == 3 else range(len(image.shape))
    return lambda images: images.transpose(order).copy(), lambda images: session.run(None, {image.name: images})[0]


def load_tensorflow(path, onednn="0"):
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = onednn
    import tensorflow as tf

    model = tf.saved_model.load(path)
    return tf.constant, lambda images: model.signatures["serving_default"](image=images)["output_0"].numpy()


LOADERS = {
    "tf2ir": load_tf2ir,
    "onnxruntime": load_onnxruntime,
    "tensorflow": load_tensorflow,
    "tensorflow-onednn": lambda path: load_tensorflow(path, onednn="1"),
}
"""Each gives two functions: one that puts images in the engine's own form, which is not timed, and one that runs."""


def serve(kind, model, folder):
    network = Network(Path(folder))
    adapt, run = LOADERS[kind](model)
    for request in sys.stdin:
        batch, seconds = int(request.split()[0]), float(request.split()[1])
        images, expected = adapt(np.array(np.load(network.input, "r")[:batch])), np.load(network.expected)[:batch]
        times = []
        for elapsed, result in turn(partial(run, images), seconds):
            times.append(elapsed)
            report.require_match(result, expected, f"{kind} on {model}")
        print(json.dumps(times), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
