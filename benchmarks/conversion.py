"""The time and peak memory of converting a frozen graph, the whole process, beside OpenVINO's ovc and tf2onnx."""

import tempfile
from pathlib import Path
from statistics import geometric_mean

from benchmarks import networks, peers, processes, report
from benchmarks.engines import Engine

TOOLS = ("tf2ir", "ovc", "tf2onnx")


def measure(options, network):
    """Each tool's median usage. tf2onnx takes so long that it runs once; its file is kept for other benchmarks."""
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder) / "model.onnx"
        ours = [*processes.TF2IR, "convert", network.frozen, "--inputs-as-nchw", networks.FROZEN_INPUT, "-o", export]
        ovc = peers.ovc(options, network.frozen, Path(folder) / "model.xml")
        medians = processes.medians([ours, ovc], options.rounds)
        engine = Engine("onnxruntime", export, network)
        engine.times(1, 0)  # which checks the values
        engine.close()
    if options.tf2onnx:
        medians.append(processes.measure(*peers.tf2onnx_channels_first(options, network)))
    return medians


def main():
    parser = networks.argument_parser(__doc__)
    peers.add_option(parser)
    parser.add_argument("--rounds", type=int, default=5, help="turns that tf2ir and ovc take, after one to warm up")
    parser.add_argument("--tf2onnx", action="store_true", help="also run tf2onnx, which takes minutes and 7 GB")
    options = parser.parse_args()
    chosen = networks.prepare(options)
    processes.compile_package()
    report.print_machine()
    usages = {network.name: measure(options, network) for network in chosen}
    rows = [
        [name, *(f"{x.seconds:.2f}" for x in tools), *(round(x.megabytes) for x in tools)]
        for name, tools in usages.items()
    ]
    header = [f"{tool}, {unit}" for unit in ("s", "MB") for tool in TOOLS[: 2 + options.tf2onnx]]
    report.print_table("Conversion", ["Network", *header], rows)
    found = usages.values()
    targets = [
        ("Time / ovc's, geometric mean", geometric_mean(ours.seconds / ovc.seconds for ours, ovc, *_ in found), 0.5),
        ("Peak memory / ovc's, worst", max(ours.megabytes / ovc.megabytes for ours, ovc, *_ in found), 0.75),
    ]
    if options.tf2onnx:
        targets.append(("Time / tf2onnx's, worst", max(ours.seconds / other.seconds for ours, _, other in found), 0.15))
    report.finish(targets)


if __name__ == "__main__":
    main()
