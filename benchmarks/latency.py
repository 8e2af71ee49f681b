"""The NumPy runtime beside TensorFlow and ONNX Runtime: latency, batches of 16, peak memory, and use of the cores."""

import math
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import tf2ir
from benchmarks import networks, processes, report
from benchmarks.engines import Engine, take_turns
from tf2ir.ir import ops

OURS, BATCHED = "tf2ir", f"tf2ir, batch {networks.RECORDED_BATCH}"
STOCK, ONEDNN, ORT = "TensorFlow", "TensorFlow, oneDNN", "ONNX Runtime"


def measure_latency(network, options):
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder) / "model.onnx"
        processes.measure(*processes.TF2IR, "convert", network.frozen, "-o", export)
        engines = {
            OURS: Engine("tf2ir", network.saved_model, network),
            STOCK: Engine("tensorflow", network.saved_model, network),
            ORT: Engine("onnxruntime", export, network),
        }
        if options.onednn:
            engines[ONEDNN] = Engine("tensorflow-onednn", network.saved_model, network)
        contenders = {name: (engine, 1) for name, engine in engines.items()}
        seconds = take_turns(contenders | {BATCHED: (engines[OURS], networks.RECORDED_BATCH)}, options.rounds)
        for engine in engines.values():
            engine.close()
    return seconds


def measure_memory(kind, network):
    """The peak of a process that loads the SavedModel and runs it at batch 1."""
    engine = Engine(kind, network.saved_model, network)
    engine.times(1)
    return engine.close()


def matmul_peak():
    """The best rate of NumPy's product of large float32 matrices, in operations per second."""
    a, b = np.random.default_rng(0).random((2, 2048, 2048), np.float32)
    times = []
    for _ in range(20):
        start = time.perf_counter()
        a @ b
        times.append(time.perf_counter() - start)
    return 2 * len(a) ** 3 / min(times)


def operations(network):
    """Multiplies and adds of one image's convs and dense layers, counted as if all were done directly."""
    graph = tf2ir.convert(network.frozen, {networks.FROZEN_INPUT: [1, networks.SIDE, networks.SIDE, 3]}, layout="NHWC")
    layers = [node for node in graph.nodes if isinstance(node.op, ops.Conv | ops.Dot)]
    return sum(2 * math.prod(node.shape[:-1]) * node.operands[1].type.size for node in layers)


def plot(seconds, path):
    from matplotlib.figure import Figure

    colours = {OURS: "#1f6fd0", STOCK: "#5c5c5c", ONEDNN: "#b5b5b5", ORT: "#e69f00"}
    colours = {name: colour for name, colour in colours.items() if all(name in times for times in seconds.values())}
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    for axes, (network, times) in zip(figure.subplots(2, 3, sharey=True).flat, seconds.items(), strict=False):
        bars = axes.barh(list(colours), [times[name] * 1e3 for name in colours], color=list(colours.values()))
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.set(title=network, xticks=[], ylim=(len(colours) - 0.4, -0.6))
        axes.margins(x=0.2)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Milliseconds for one 224 x 224 image (shorter is faster; each network has its own scale)")
    figure.savefig(path, dpi=110)


def main():
    parser = networks.argument_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="turns that each engine takes")
    parser.add_argument("--plot", type=Path, help="write a chart of the latencies to this file")
    parser.add_argument("--onednn", action="store_true", help="also TensorFlow with oneDNN, which can take minutes")
    options = parser.parse_args()
    chosen = networks.prepare(options)
    report.print_machine()
    seconds = {network.name: measure_latency(network, options) for network in chosen}
    peers = (STOCK, ONEDNN, ORT) if options.onednn else (STOCK, ORT)
    ratios = {peer: [times[OURS] / times[peer] for times in seconds.values()] for peer in peers}
    rows = [
        [name, *(f"{times[x] * 1e3:.1f}" for x in (OURS, *ratios)), *(f"{times[OURS] / times[x]:.2f}" for x in ratios)]
        for name, times in seconds.items()
    ]
    rows.append(
        ["Geometric mean", *[""] * (1 + len(peers)), *(f"{geometric_mean(values):.2f}" for values in ratios.values())]
    )
    report.print_table("Batch 1, in ms", ["Network", OURS, *ratios, *(f"Ours / {peer}" for peer in ratios)], rows)
    targets = [
        ("Latency / TensorFlow's, geometric mean", geometric_mean(ratios[STOCK]), 0.5),
        ("Latency / TensorFlow's, worst", max(ratios[STOCK]), 1.1),
        ("Latency / ONNX Runtime's, geometric mean", geometric_mean(ratios[ORT]), 1.5),
        ("Time per image, batch 16 / batch 1, worst", max(t[BATCHED] / t[OURS] for t in seconds.values()), 1),
    ]
    for network in chosen:
        if network.name == "ResNet50":
            ours, theirs = (measure_memory(kind, network) for kind in ("tf2ir", "tensorflow"))
            report.print_table(
                "Peak memory, in MB", ["Network", OURS, STOCK], [[network.name, round(ours), round(theirs)]]
            )
            targets.append(("Peak memory of ResNet50 / TensorFlow's", ours / theirs, 0.4))
    peak, rows = matmul_peak(), []
    for network in chosen:
        work, times = operations(network), [seconds[network.name][name] for name in (OURS, BATCHED)]
        shares = (f"{work / each / peak:.0%}" for each in times)
        rows.append([network.name, f"{work / 1e9:.2f}", f"{times[1] * 1e3:.1f}", f"{times[1] / times[0]:.2f}", *shares])
    header = ["Network", "GFLOP", "ms per image at batch 16", "Batch 16 / batch 1", "Share at 1", "Share at 16"]
    report.print_table(f"Batches, and the share of the matmul peak of {peak / 1e9:.0f} GFLOP/s", header, rows)
    if options.plot:
        plot(seconds, options.plot)
    report.finish(targets)


if __name__ == "__main__":
    main()
