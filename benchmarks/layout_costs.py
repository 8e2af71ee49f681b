"""What an op over an image's channels costs in each layout, on each engine. ONNX Runtime gets one thread."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from benchmarks import report
from benchmarks.models import load_onnx, median_seconds
from tf2ir.export import onnx_engines

ENGINES = ("onnxruntime", "openvino", "opencv", "tract")
SIDE, CHANNELS = 160, (4, 21, 124)
OPS = {
    "Transpose": "y = Transpose <perm = {to_other_layout}> (x)",
    "Softmax": "y = Softmax <axis = {axis}> (x)",
    "LogSoftmax": "y = LogSoftmax <axis = {axis}> (x)",
    "ArgMax": "i = ArgMax <axis = {axis}> (x) y = Cast <to = 1> (i)",
    "ReduceMax": "y = ReduceMax <axes = [{axis}]> (x)",
    "ReduceMean": "y = ReduceMean <axes = [{axis}]> (x)",
    "Concat": "y = Concat <axis = {axis}> (x, x)",
}


def seconds(engine, nodes, shape, path):
    header = '<ir_version: 8, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(f"{header} op (float{list(shape)} x) => (float[] y) {{ {nodes} }}")
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    feeds = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
    if engine == "onnxruntime":
        return median_seconds(load_onnx(path, feeds, ["y"], threads=1), time.perf_counter)
    return median_seconds(partial(getattr(onnx_engines, engine)(path, ["y"]), feeds), time.perf_counter)


def column(engine, channels, path):
    """For each op, its nanoseconds for each element, channels last and first."""
    layouts = {
        (1, SIDE, SIDE, channels): {"axis": 3, "to_other_layout": [0, 3, 1, 2]},
        (1, channels, SIDE, SIDE): {"axis": 1, "to_other_layout": [0, 2, 3, 1]},
    }
    for nodes in OPS.values():
        times = (seconds(engine, nodes.format(**fields), shape, path) for shape, fields in layouts.items())
        yield " / ".join(f"{x * 1e9 / (channels * SIDE**2):.2f}" for x in times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    options = parser.parse_args()
    report.print_machine()
    with tempfile.TemporaryDirectory() as folder:
        for engine in options.engines:
            columns = [list(column(engine, channels, Path(folder) / "op.onnx")) for channels in CHANNELS]
            header = ["Op", *(f"{channels} channels" for channels in CHANNELS)]
            report.print_table(
                f"{engine}: ns for each element, channels last / first", header, zip(OPS, *columns, strict=True)
            )


if __name__ == "__main__":
    main()
