"""Run TensorFlow and the conversion on the same input, and compare the outputs and every layer."""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tf2ir.cli.feed_options import add_feed_options, read_feeds
from tf2ir.cli.model_options import add_model_options, model_options, model_path
from tf2ir.cli.terminal import printable, progress
from tf2ir.export.exporters import EXPORTERS
from tf2ir.export.files import check_output
from tf2ir.ir import ConversionError, Graph
from tf2ir.verification.backends import Export, usual_exports
from tf2ir.verification.verifier import DEFAULT_TOLERANCE, Verifier

EXAMPLES = """\
  tf2ir verify model.pb
  tf2ir verify saved_model --feed cat.jpg --pixel-range -1 1 --resize
  tf2ir verify model.pb --feed image.npy --html report.html
  tf2ir verify model.meta --inputs 'x:0[1,h,w,3]' --outputs logits:0 --const keep_prob=1 --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--tolerance",
        type=float,
        default=DEFAULT_TOLERANCE,
        metavar="T",
        help="the error allowed, as a share of a tensor's largest magnitude (default: %(default)s)",
    )
    add("--dialect", choices=["stablehlo", "linalg"], help="also run the MLIR of this dialect on IREE")
    add("--target", metavar="ENGINE", help="write the ONNX for this target, and run it on that engine")
    add("--json", action="store_true", help="print the report as JSON, with every layer")
    add("--html", metavar="FILE", help="write a page that draws the graph, with its nodes coloured by error")
    add_feed_options(parser)
    add_model_options(parser)


def main(args: argparse.Namespace) -> int:
    path = model_path(args)
    if args.html:
        check_output(args.html)
    with _steps(path, args.verbose) as announce:
        verifier = Verifier(path, **model_options(args))
        graph = verifier.converted()
        exports = usual_exports(args.dialect, args.target)
        report = verifier.check(graph, read_feeds(args, graph), args.tolerance, exports, announce)
    if args.html:
        from tf2ir.inspection.page import write_verified_page

        write_verified_page(args.html, path, report, verifier.attempt)
    print(json.dumps(report.to_dict(), indent=2) if args.json else printable(str(report)))
    return 0 if report.ok else 1


def check(
    path: str, options: Mapping[str, Any], graph: Graph, files: Sequence[tuple[str, Mapping[str, Any]]], verbose: object
) -> bool:
    """Verify a graph that was converted from `path` with `options`, and `files`: each a suffix and `save`'s options."""
    exports = [Export(suffix[1:], export) for suffix, export in files if EXPORTERS[suffix].run]
    with _steps(path, verbose) as announce:
        report = Verifier(path, **options).check(graph, exports=exports, announce=announce)
    print(printable(str(report)))
    if not report.ok and not report.first_fault:
        raise ConversionError(
            "random inputs cannot show that the conversion is right, so nothing was written; run tf2ir verify with "
            "--feed, then convert without --verify"
        )
    return report.ok


@contextlib.contextmanager
def _steps(path: str, verbose: object) -> Iterator[Callable[[str], object]]:
    """Progress, on a copy of the terminal's descriptor, since the original is silenced while TensorFlow runs."""
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # TensorFlow's default kernels depend on the CPU
    with contextlib.ExitStack() as stack:
        if sys.stderr.isatty():
            stack.enter_context(contextlib.redirect_stderr(stack.enter_context(open(os.dup(sys.stderr.fileno()), "w"))))
        shown = stack.enter_context(progress(f"verifying {path}", verbose))
        yield lambda step: setattr(shown, "detail", step)
