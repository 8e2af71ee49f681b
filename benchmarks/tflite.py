"""Writing TFLite, beside TensorFlow's own converter: the whole process, and then each file's latency on LiteRT.

Both read the SavedModel. Times are processor times, which other work on the machine disturbs least.
"""

import resource
import sys
import time
from statistics import geometric_mean, median

import numpy as np

from benchmarks import networks, processes, report

TENSORFLOW = """
import pathlib, sys, tensorflow as tf
pathlib.Path(sys.argv[2]).write_bytes(tf.lite.TFLiteConverter.from_saved_model(sys.argv[1]).convert())
"""
NOISE = 0.05


def files(network):
    return network.folder / "tf2ir.tflite", network.folder / "tensorflow.tflite"


def processor_seconds(*command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    processes.measure(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def conversion_seconds(network, rounds):
    ours, theirs = files(network)
    commands = [
        (*processes.TF2IR, "convert", network.saved_model, "-o", ours),
        (sys.executable, "-c", TENSORFLOW, network.saved_model, theirs),
    ]
    turns = [[processor_seconds(*command) for command in commands] for _ in range(rounds)]
    return list(map(median, zip(*turns, strict=True)))


def timed(path, network):
    """A function that gives the seconds for one image, on one thread of the default kernels, and checks the values."""
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(str(path), num_threads=1).get_signature_runner()
    image, expected = np.array(np.load(network.input, "r")[:1]), np.load(network.expected)[:1]

    def seconds():
        start = time.process_time()
        (result,) = run(image=image).values()
        elapsed = time.process_time() - start
        report.require_match(result, expected, path)
        return elapsed

    seconds()
    return seconds


def latencies(network, turns):
    """Of our file, of TensorFlow's, and of TensorFlow's again, which shows the noise."""
    contenders = [timed(path, network) for path in (*files(network), files(network)[1])]
    return list(map(median, zip(*([seconds() for seconds in contenders] for _ in range(turns)), strict=True)))


def main():
    parser = networks.argument_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="conversions by each tool; 0 times the last files again")
    parser.add_argument("--turns", type=int, default=30, help="images that each file gets, in turns")
    options = parser.parse_args()
    chosen, targets = networks.prepare(options), []
    processes.compile_package()
    report.print_machine()
    if options.rounds:
        seconds = {network.name: conversion_seconds(network, options.rounds) for network in chosen}
        rows = [
            [name, f"{ours:.2f}", f"{theirs:.1f}", f"{ours / theirs:.3f}"] for name, (ours, theirs) in seconds.items()
        ]
        report.print_table("Conversion", ["Network", "tf2ir, s", "TensorFlow, s", "Ratio"], rows)
        targets.append(("Conversion / TensorFlow's, worst", max(a / b for a, b in seconds.values()), 0.15))
    found = {network.name: latencies(network, options.turns) for network in chosen}
    rows = [
        [name, f"{ours * 1e3:.1f}", f"{theirs * 1e3:.1f}", f"{ours / theirs:.2f}", f"{again / theirs:.2f}"]
        for name, (ours, theirs, again) in found.items()
    ]
    report.print_table("Latency", ["Network", "tf2ir's, ms", "TensorFlow's, ms", "Ratio", "Its own ratio"], rows)
    ratios = [ours / theirs for ours, theirs, _ in found.values()]
    targets.append(("Latency / that of TensorFlow's file, geometric mean", geometric_mean(ratios), 1 + NOISE / 2))
    report.finish([*targets, ("Latency / that of TensorFlow's file, worst", max(ratios), 1 + NOISE)])


if __name__ == "__main__":
    main()
