"""Run a model on NumPy, without TensorFlow."""

import argparse
from pathlib import Path

import numpy as np

from tf2ir.api import convert_with_notes
from tf2ir.cli.arrays import write_arrays
from tf2ir.cli.feed_options import add_feed_options, read_feeds
from tf2ir.cli.model_options import add_model_options, model_options, model_path
from tf2ir.cli.terminal import printable, progress
from tf2ir.export.files import check_output
from tf2ir.frontend.options import Options
from tf2ir.ir.errors import UsageError
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.fast import LayerTime, compile

EXAMPLES = """\
  tf2ir run model.pb --feed image:0=image.npy -o out.npz
  tf2ir run model.tfir --feed cat.jpg --pixel-range -1 1 --resize
  tf2ir run saved_model --feed inputs.npz --profile"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="OUT", help="a .npz file for the outputs, or .npy for a single one")
    parser.add_argument("--profile", action="store_true", help="show the time of each layer")
    parser.add_argument("--reference", action="store_true", help="run it as imported: no pass and no fast kernel")
    add_feed_options(parser)
    add_model_options(parser)


def main(args: argparse.Namespace) -> int:
    path, suffix = model_path(args), Path(args.output or "").suffix.lower()
    if args.output:
        if suffix not in (".npz", ".npy"):
            raise UsageError(f"cannot tell which format {args.output} should have; end its name in .npz or .npy")
        check_output(args.output)
    with progress(f"converting {path}", args.verbose) as shown:
        options = Options.of(**model_options(args))
        graph, _ = convert_with_notes(path, options, "NHWC", not args.reference, shown.announce)
    if suffix == ".npy" and len(graph.outputs) != 1:
        raise UsageError(f"a .npy file holds one array, but the outputs are {list(graph.outputs)}; write a .npz")
    feeds, program = read_feeds(args, graph), compile(graph, reference=args.reference)
    with progress("running", args.verbose):
        results = program(feeds)
        layers = program.profile(feeds) if args.profile else None
    if args.output:
        write_arrays(args.output, results)
    for name, array in results.items():
        print(f"{printable(name)}  {array.dtype} {list(array.shape)}  {_digest(array)}")
    if layers is not None:
        _print_profile(layers)
    return 0


def _digest(array: Array) -> str:
    if array.size <= 10:
        return np.array2string(array.ravel(), max_line_width=200, precision=4, suppress_small=True)
    peak = [int(index) for index in np.unravel_index(array.argmax(), array.shape)]
    return f"min {float(array.min()):.4g}, mean {array.mean(dtype=float):.4g}, max {float(array.max()):.4g} at {peak}"


def _print_profile(layers: list[LayerTime]) -> None:
    total = sum(layer.seconds for layer in layers)
    width = max((len(layer.kernel) for layer in layers), default=0)
    print(f"\n{'ms':>9} {'share':>6}  {'kernel':{width}}  {'result':20}  layer")
    for layer in layers:
        times = f"{layer.seconds * 1000:9.3f} {layer.seconds / (total or 1):6.1%}"
        print(f"{times}  {layer.kernel:{width}}  {list(layer.shape)!s:20}  {printable(layer.name)}")
    print(f"{total * 1000:9.3f} in all")
