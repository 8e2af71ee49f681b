"""Whole detectors: converting them beside ovc, and running our ONNX file beside tf2onnx's and the NumPy runtime."""

import contextlib
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benchmarks import cases, conversion, engines, peers, processes, report


def measure_latency(options, case, folder):
    """The seconds of NumPy, of our file, and of tf2onnx's if it gives the same results."""
    import onnxruntime

    import tf2ir

    def loaded(path, feeds):
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        return partial(session.run, case.outputs, feeds)

    def is_right(run):
        errors = (report.relative_error(got, wanted[name]) for name, got in zip(case.outputs, run(), strict=True))
        return all(error <= report.TOLERANCE for error in errors)

    onnxruntime.set_default_logger_severity(4)
    feeds = case.feeds() | case.constants
    shapes = dict.fromkeys(case.inputs) | {name: x.shape for name, x in case.constants.items()}
    graph = tf2ir.convert(case.model, shapes, case.outputs)
    tf2ir.save(graph, ours := folder / "ours.onnx")
    runs = {"NumPy": partial(tf2ir.compile(graph), feeds), "Our ONNX": loaded(ours, feeds)}
    wanted = runs["NumPy"]()
    if not is_right(runs["Our ONNX"]):
        raise SystemExit(f"NumPy and ONNX Runtime disagree on {case.name}")
    theirs = options.keep / f"{case.name}.onnx"
    if theirs.exists() or processes.succeeds(*peers.tf2onnx(options, case.model, feeds, case.outputs, theirs)):
        with contextlib.suppress(Exception):  # ONNX Runtime's errors share no other base
            if is_right(run := loaded(theirs, feeds)):
                runs["tf2onnx's"] = run
    return engines.take_turns_here(runs, options.rounds)


def main():
    parser = cases.argument_parser(__doc__)
    peers.add_option(parser)
    parser.add_argument("--keep", type=Path, default=Path("build/detectors"), help="where tf2onnx's files are kept")
    options = parser.parse_args()
    options.keep.mkdir(parents=True, exist_ok=True)
    processes.compile_package()
    report.print_machine()
    with tempfile.TemporaryDirectory() as folder:
        # First, since a child's peak memory starts from this process's.
        usages = {case.name: found for case in options.cases if (found := conversion.measure_case(options, case))}
        seconds = {case.name: measure_latency(options, case, Path(folder)) for case in options.cases}
    rows = [
        [name, *(f"{x.seconds:.2f}" for x in tools), *(round(x.megabytes) for x in tools)]
        for name, tools in usages.items()
    ]
    report.print_table("Conversion", ["Model", "tf2ir, s", "ovc, s", "tf2ir, MB", "ovc, MB"], rows)
    columns = ("NumPy", "Our ONNX", "tf2onnx's")
    rows = [[name, *(f"{t[x] * 1e3:.1f}" if x in t else "fails" for x in columns)] for name, t in seconds.items()]
    report.print_table("One image, in ms", ["Model", *columns], rows)
    targets = [
        (f"{name}: our ONNX / tf2onnx's", times["Our ONNX"] / times["tf2onnx's"], 1)
        for name, times in seconds.items()
        if "tf2onnx's" in times
    ]
    if found := usages.values():
        targets.append(("Time / ovc's, geometric mean", geometric_mean(a.seconds / b.seconds for a, b in found), 0.6))
        targets.append(("Peak memory / ovc's, worst", max(a.megabytes / b.megabytes for a, b in found), 0.75))
    report.finish(targets)


if __name__ == "__main__":
    main()
