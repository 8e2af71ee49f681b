"""Run passes on a graph: IR text in, IR text out."""

import argparse
import os
import sys
from pathlib import Path

from tf2ir import passes
from tf2ir.api import convert, save
from tf2ir.cli.model_options import names
from tf2ir.cli.terminal import progress
from tf2ir.export.exporters import EXPORTERS
from tf2ir.export.files import replacing
from tf2ir.ir import ConversionError, Graph
from tf2ir.ir.errors import UsageError
from tf2ir.ir.parser import parse
from tf2ir.ir.printer import to_text
from tf2ir.passes.layout.kernels import checked_kernel_layout, with_kernel_layout
from tf2ir.passes.pipeline import PASSES, resolve

EXAMPLES = """\
  tf2ir opt --list
  tf2ir opt model.pb -o model.ir
  tf2ir opt model.ir --passes fold_affine,normalize_layout --print-after-all
  tf2ir opt model.tfir --no-weights"""

_MODEL_SUFFIXES = (".tfir", ".pb", ".pbtxt", ".meta", ".keras", ".h5", ".hdf5", ".tflite", ".json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "input", nargs="?", metavar="IN", help="IR text, - for standard input, or a .tfir file or model, taken as it is"
    )
    add("--passes", type=names, action="extend", default=[], metavar="A,B,C", help="the passes to run, in order")
    add("-o", "--output", metavar="OUT", help="a file for the text, or a .tfir, .onnx, .mlir, .tflite or .pb file")
    add("--kernel-layout", metavar="ORDER", help="after the passes, put the kernels in this order, such as OHWI")
    add("--list", action="store_true", help="list the passes")
    add("--print-after-all", action="store_true", help="print the graph to standard error after each pass")
    add("--no-weights", action="store_true", help="leave large constants out; such text cannot be read back")


def main(args: argparse.Namespace) -> int:
    if args.list:
        for name, step in PASSES.items():
            print(f"{name:22} {(step.__doc__ or '').strip().partition(chr(10))[0]}")
        return 0
    if args.input is None:
        raise UsageError("name the input, or - for standard input; --help shows how")
    steps = [resolve(name) for name in args.passes]
    with progress(f"reading {args.input}", args.verbose):
        graph = _read(args.input)
    graph = passes.run(graph, steps, _print_after if args.print_after_all else None)
    if args.kernel_layout:
        graph = with_kernel_layout(graph, checked_kernel_layout(args.kernel_layout))
    if args.output is None:
        sys.stdout.write(to_text(graph, not args.no_weights))
    elif Path(args.output).suffix.lower() in EXPORTERS:
        save(graph, args.output)
    else:
        with replacing(args.output) as file:
            file.write(to_text(graph, not args.no_weights).encode())
    return 0


def _read(path: str) -> Graph:
    if os.path.isdir(path) or Path(path).suffix.lower() in _MODEL_SUFFIXES:
        return convert(path, optimize=False)
    try:
        text = (sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()).decode("utf-8-sig")
    except OSError as error:
        raise ConversionError(f"cannot read {path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise ConversionError(f"{path} is not UTF-8 text; save IR text as UTF-8, or give a model its suffix") from None
    return parse(text, "standard input" if path == "-" else path)


def _print_after(name: str, graph: Graph) -> None:
    print(f"# after {name}\n{to_text(graph, weights=False)}", file=sys.stderr)
