"""Our ONNX files beside tf2onnx's, with the input channels first: Transposes, nodes, and latency on ONNX Runtime."""

import tempfile
from pathlib import Path

import onnx
from onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_errors

import tf2ir
from benchmarks import engines, networks, peers, processes, report

NOISE = 1.05


def counts(path):
    nodes = onnx.load(path).graph.node
    return sum(node.op_type == "Transpose" for node in nodes), len(nodes)


def loads(path):
    try:
        engines.load_onnxruntime(path)
    except (onnxruntime_errors.Fail, onnxruntime_errors.InvalidGraph):
        return False
    return True


def measure(options, network):
    """For our file and for tf2onnx's: Transposes, nodes, and seconds or None."""
    if not network.tf2onnx.exists():
        processes.measure(*peers.tf2onnx_channels_first(options, network))
    with tempfile.TemporaryDirectory() as folder:
        ours = Path(folder) / "model.onnx"
        tf2ir.save(tf2ir.convert(network.frozen), ours, inputs_as_nchw=[networks.FROZEN_INPUT])
        running = [ours, network.tf2onnx] if loads(network.tf2onnx) else [ours]
        contenders = {path: (engines.Engine("onnxruntime", path, network), 1) for path in running}
        seconds = engines.take_turns(contenders, options.rounds)
        for engine, _ in contenders.values():
            engine.close()
        return [(*counts(path), seconds.get(path)) for path in (ours, network.tf2onnx)]


def main():
    parser = networks.argument_parser(__doc__)
    peers.add_option(parser)
    parser.add_argument("--rounds", type=int, default=11, help="turns that each file takes")
    options = parser.parse_args()
    chosen = networks.prepare(options)
    report.print_machine()
    found = {network.name: measure(options, network) for network in chosen}
    rows = []
    for name, files in found.items():
        transposes, nodes, seconds = zip(*files, strict=True)
        rows.append([name, *transposes, *nodes, *(f"{x * 1e3:.1f}" if x else "does not load" for x in seconds)])
    header = [f"{what}, {tool}" for what in ("Transposes", "Nodes", "ms") for tool in ("tf2ir", "tf2onnx")]
    report.print_table("ONNX files", ["Network", *header], rows)
    both = [(ours, theirs) for ours, theirs in found.values() if theirs[2]]
    report.finish(
        [
            ("Transposes, most", max(ours[0] for ours, _ in found.values()), 0),
            ("Nodes / tf2onnx's, worst", max((ours[1] / theirs[1] for ours, theirs in both), default=0), 1),
            ("Latency / tf2onnx's, worst", max((ours[2] / theirs[2] for ours, theirs in both), default=0), NOISE),
        ]
    )


if __name__ == "__main__":
    main()
