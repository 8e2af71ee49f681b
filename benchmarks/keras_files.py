"""The time and peak memory of converting a .keras file, the whole process, beside those of its frozen graph."""

import tempfile
from pathlib import Path

from benchmarks import networks, processes, report


def measure(network, rounds):
    """The median usage for the .keras file, and for the frozen graph."""
    with tempfile.TemporaryDirectory() as folder:
        sources = {network.keras: Path(folder) / "keras.onnx", network.frozen: Path(folder) / "frozen.onnx"}
        commands = [[*processes.TF2IR, "convert", source, "-o", export] for source, export in sources.items()]
        return processes.medians(commands, rounds)


def main():
    parser = networks.argument_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns that the two files take, after one to warm up")
    options = parser.parse_args()
    chosen = networks.prepare(options)
    processes.compile_package()
    report.print_machine()
    usages = {network.name: measure(network, options.rounds) for network in chosen}
    rows = [
        [name, *(f"{x.seconds:.2f}" for x in pair), *(round(x.megabytes) for x in pair)]
        for name, pair in usages.items()
    ]
    report.print_table("Keras files", ["Network", ".keras, s", "Frozen, s", ".keras, MB", "Frozen, MB"], rows)
    found = usages.values()
    report.finish(
        [
            ("Time / the frozen graph's, worst", max(ours.seconds / frozen.seconds for ours, frozen in found), 2),
            ("Memory / the frozen graph's, worst", max(ours.megabytes / frozen.megabytes for ours, frozen in found), 2),
        ]
    )


if __name__ == "__main__":
    main()
