"""Recurrent networks at batch 1: the NumPy runtime beside TensorFlow, and our ONNX file beside tf2onnx's."""

import tempfile
from pathlib import Path
from statistics import geometric_mean

from benchmarks import networks, peers, processes, report
from benchmarks.engines import Engine, take_turns

COLUMNS = ("NumPy", "TensorFlow", "Our ONNX", "tf2onnx's")


def measure(options, network):
    if not network.tf2onnx.exists():
        processes.measure(*peers.tf2onnx(options, network.saved_model, [], [], network.tf2onnx))
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder) / "model.onnx"
        processes.measure(*processes.TF2IR, "convert", network.saved_model, "-o", export)
        kinds = ("tf2ir", "tensorflow", "onnxruntime", "onnxruntime")
        models = (network.saved_model, network.saved_model, export, network.tf2onnx)
        engines = [Engine(kind, model, network) for kind, model in zip(kinds, models, strict=True)]
        seconds = take_turns({name: (engine, 1) for name, engine in zip(COLUMNS, engines, strict=True)}, options.rounds)
        for engine in engines:
            engine.close()
    return list(seconds.values())


def main():
    parser = networks.argument_parser(__doc__, networks.RECURRENT_NAMES)
    peers.add_option(parser)
    parser.add_argument("--rounds", type=int, default=7, help="turns that each engine takes")
    options = parser.parse_args()
    chosen = networks.prepare(options)
    report.print_machine()
    found = {network.name: measure(options, network) for network in chosen}
    rows = [[name, *(f"{x * 1e3:.1f}" for x in times)] for name, times in found.items()]
    report.print_table("Batch 1, in ms", ["Network", *COLUMNS], rows)
    targets = [(f"{name}: NumPy / TensorFlow", times[0] / times[1], 0.5) for name, times in found.items()]
    ratio = geometric_mean(ours / theirs for *_, ours, theirs in found.values())
    report.finish([*targets, ("Our ONNX / tf2onnx's, geometric mean", ratio, 0.75)])


if __name__ == "__main__":
    main()
