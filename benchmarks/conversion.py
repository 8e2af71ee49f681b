"""The time and peak memory of converting a frozen graph, the whole process, beside OpenVINO's ovc and tf2onnx."""

import compileall
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

import tf2ir
from benchmarks import networks, peers, processes, report
from benchmarks.engines import Engine

TOOLS = ("tf2ir", "ovc", "tf2onnx")


def measure(options, network):
    """Each tool's median usage. tf2onnx takes so long that it runs once; its file is kept for other benchmarks."""
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder) / "model.onnx"
        ours = [*processes.TF2IR, "convert", network.frozen, "--inputs-as-nchw", networks.FROZEN_INPUT, "-o", export]
        commands = [ours, peers.ovc(options, network, Path(folder) / "model.xml")]
        _, *rounds = ([processes.measure(*command) for command in commands] for _ in range(1 + options.rounds))
        engine = Engine("onnxruntime", export, network)
        engine.times(1, 0)  # which checks the values
        engine.close()
    medians = [processes.Usage(*map(median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]
    return [*medians, processes.measure(*peers.tf2onnx(options, network, network.tf2onnx))]


def main():
    parser = networks.argument_parser(__doc__)
    peers.add_option(parser)
    parser.add_argument("--rounds", type=int, default=5, help="turns that tf2ir and ovc take, after one to warm up")
    options = parser.parse_args()
    chosen = networks.prepare(options)
    # An installed package has its byte code, but a checkout may not.
    package = Path(tf2ir.__file__).parent
    for folder in (package, *filter(Path.is_symlink, package.iterdir())):
        compileall.compile_dir(folder, quiet=2)
    report.print_machine()
    usages = {network.name: measure(options, network) for network in chosen}
    rows = [
        [name, *(f"{x.seconds:.2f}" for x in tools), *(round(x.megabytes) for x in tools)]
        for name, tools in usages.items()
    ]
    report.print_table("Conversion", ["Network", *(f"{tool}, {unit}" for unit in ("s", "MB") for tool in TOOLS)], rows)
    found = usages.values()
    report.finish(
        [
            ("Time / ovc's, geometric mean", geometric_mean(ours.seconds / ovc.seconds for ours, ovc, _ in found), 0.8),
            ("Time / tf2onnx's, worst", max(ours.seconds / tf2onnx.seconds for ours, _, tf2onnx in found), 0.15),
            ("Peak memory / ovc's, worst", max(ours.megabytes / ovc.megabytes for ours, ovc, _ in found), 1),
        ]
    )


if __name__ == "__main__":
    main()
