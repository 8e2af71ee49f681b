"""The time and peak memory of a conversion, the whole process, beside OpenVINO's ovc and tf2onnx.

It converts the networks' frozen graphs, or else the cases in the given folders, such as the transformers.
"""

import tempfile
from pathlib import Path
from statistics import geometric_mean

from benchmarks import cases, networks, peers, processes, report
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


def measure_case(options, case):
    """Our usage and ovc's, or None if either needs options for the model or refuses it."""
    with tempfile.TemporaryDirectory() as folder:
        ours = [*processes.TF2IR, "convert", case.model, "-o", Path(folder) / "model.onnx"]
        commands = [ours, peers.ovc(options, case.model, Path(folder) / "model.xml")]
        return processes.medians(commands, options.rounds) if all(processes.succeeds(*x) for x in commands) else None


def main():
    parser = networks.argument_parser(__doc__)
    parser.epilog = cases.__doc__
    parser.add_argument("cases", nargs="*", type=Path, action=cases.FindCases, metavar="FOLDER")
    peers.add_option(parser)
    parser.add_argument("--rounds", type=int, default=5, help="turns that tf2ir and ovc take, after one to warm up")
    parser.add_argument("--tf2onnx", action="store_true", help="also run tf2onnx, which takes minutes and 7 GB")
    options = parser.parse_args()
    if options.cases and options.tf2onnx:
        parser.error("--tf2onnx applies only to the networks")
    chosen = options.cases or networks.prepare(options)
    processes.compile_package()
    report.print_machine()
    usages = {x.name: found for x in chosen if (found := (measure_case if options.cases else measure)(options, x))}
    if not usages:
        raise SystemExit("tf2ir and ovc do not both convert any of these as it is")
    ratios = {name: ours.seconds / ovc.seconds for name, (ours, ovc, *_) in usages.items()}
    rows = [
        [name, *(f"{x.seconds:.2f}" for x in usages[name]), *(round(x.megabytes) for x in usages[name]), f"{ratio:.2f}"]
        for name, ratio in sorted(ratios.items(), key=lambda item: -item[1])
    ]
    header = [f"{tool}, {unit}" for unit in ("s", "MB") for tool in TOOLS[: 2 + options.tf2onnx]]
    report.print_table("Conversion", ["Model", *header, "Time / ovc's"], rows)
    if left_out := [x.name for x in chosen if x.name not in usages]:
        print("\nNot converted by both:", ", ".join(left_out))
    found = usages.values()
    targets = [
        ("Time / ovc's, geometric mean", geometric_mean(ratios.values()), 0.5),
        ("Peak memory / ovc's, worst", max(ours.megabytes / ovc.megabytes for ours, ovc, *_ in found), 0.75),
    ]
    if options.tf2onnx:
        targets.append(("Time / tf2onnx's, worst", max(ours.seconds / other.seconds for ours, _, other in found), 0.15))
    report.finish(targets)


if __name__ == "__main__":
    main()
