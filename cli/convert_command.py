"""Convert a TensorFlow model to ONNX, MLIR or .tfir. The suffix of OUT decides which."""

import argparse
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tf2ir.api import EXPORT_OPTIONS, convert_with_notes, output_format, save
from tf2ir.cli.model_options import add_model_options, model_options, model_path, names
from tf2ir.cli.spelling import spell
from tf2ir.cli.terminal import file_size, print_lines, print_types, printable, progress
from tf2ir.cli.tf2onnx_flags import add_tf2onnx_flags
from tf2ir.frontend.options import Options, loaded_names
from tf2ir.ir import ConversionError, Graph, Node, TensorType
from tf2ir.ir.errors import UsageError
from tf2ir.ir.graph import find_name
from tf2ir.ir.rewriting import all_nodes
from tf2ir.passes.signature import renamed, with_sorted_keys

EXAMPLES = """\
  tf2ir convert model.pb -o model.onnx
  tf2ir convert saved_model -o model.onnx --inputs-as-nchw image --verify
  tf2ir convert model.meta -o model.tfir --inputs 'x:0[1,h,w,3]' --outputs logits:0 --const keep_prob=1
  tf2ir convert model.pb -o model.mlir --dialect linalg"""

_ONNX_ROUNDING = "ONNX does not round as TFLite does, so integers can be some steps off; `tf2ir verify` says how many"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="OUT", help="the file to write: .onnx, .mlir or .tfir")
    add("--verify", action="store_true", help="first compare with TensorFlow, and write nothing if that fails")
    add_model_options(parser)
    add = parser.add_argument_group("the result").add_argument
    add("--opset", type=int, metavar="N", help="the ONNX opset, 13 or more (default: 18)")
    add("--qdq", action="store_true", default=None, help="write 8-bit FakeQuant as QuantizeLinear and DequantizeLinear")
    add("--dialect", choices=["stablehlo", "linalg"], help="the MLIR dialect (default: stablehlo)")
    add("--layout", type=str.lower, choices=["nchw", "nhwc"], default="nchw", help="of the convs in a .tfir file")
    for side in ("inputs", "outputs"):
        add(f"--{side}-as-nchw", type=names, action="extend", metavar="NAMES", help=f"{side} to make channels first")
        add(f"--rename-{side}", type=names, metavar="NAMES", help=f"new names for the {side}, in order")
    add_tf2onnx_flags(parser)


def main(args: argparse.Namespace) -> int:
    path, options = model_path(args), model_options(args)
    if args.output is None:
        raise UsageError("say where the result goes, as in -o model.onnx")
    export = {
        name: value for flags in EXPORT_OPTIONS.values() for name in flags if (value := vars(args)[name]) is not None
    }
    suffix = output_format(args.output, export)
    if os.path.exists(path) and os.path.exists(args.output) and os.path.samefile(path, args.output):
        raise UsageError(f"the result would replace the model {path}; give it another name")
    with progress(f"converting {path}", args.verbose):
        graph, notes = convert_with_notes(path, Options.of(**options), args.layout)
    if args.saved_model and not args.use_graph_names:  # as tf2onnx does, which has dense_10 before dense_9
        graph = with_sorted_keys(graph, inputs=not args.inputs, outputs=not args.outputs)
    if not args.outputs and (option := export.get("outputs_as_nchw")) and os.path.isdir(path):
        keys = loaded_names(graph.outputs) | {name: name for name in (*graph.outputs, *(args.rename_outputs or ()))}
        export["outputs_as_nchw"] = [keys.get(name) or keys.get(name.removesuffix(":0"), name) for name in option]
    result = renamed(graph, args.rename_inputs, args.rename_outputs)
    if args.verify:
        from tf2ir.cli.verify_command import check

        if not check(path, options, graph, _respelled(export, result, graph), args.verbose, suffix):
            raise ConversionError(f"the conversion does not match TensorFlow, so {args.output} was not written")
    with progress(f"writing {args.output}", args.verbose):
        export = _respelled(export, graph, result)
        if suffix == ".onnx":
            from tf2ir.export.onnx_format import write_onnx

            written = write_onnx(result, args.output, **export)
            summary = written.inputs, written.outputs, written.op_counts, written.files
        else:
            save(result, args.output, **export)
            counts = Counter(node.kind for node in result.nodes if node.operands)
            summary = _types(result.inputs), _types(result.outputs), dict(counts.most_common()), (Path(args.output),)
    for side in ("inputs", "outputs"):
        if vars(args)[f"rename_{side}"]:
            pairs = zip(getattr(graph, side), getattr(result, side), strict=True)
            print_lines("renamed", (f"{old} -> {new}" for old, new in pairs))
    _print_summary(*summary)
    if suffix == ".onnx" and any(node.kind == "requantize" for node in all_nodes(result)):
        notes = [*notes, _ONNX_ROUNDING]
    print_lines("note", (note if isinstance(note, str) else note.worded(spell) for note in notes))
    return 0


def _respelled(export: dict[str, Any], source: Graph, target: Graph) -> dict[str, Any]:
    """The export options in the target's names: the channels-first flags take a name from before or after a rename."""
    export = dict(export)
    for side in ("inputs", "outputs"):
        if option := export.get(f"{side}_as_nchw"):
            old, new = getattr(source, side), getattr(target, side)
            spelling = dict(zip(old, new, strict=True))
            export[f"{side}_as_nchw"] = [spelling.get(find_name(name, old), name) for name in option]
    return export


def _types(ends: Mapping[str, Node]) -> Mapping[str, TensorType]:
    return {name: node.type for name, node in ends.items()}


def _print_summary(
    inputs: Mapping[str, TensorType], outputs: Mapping[str, TensorType], ops: Mapping[str, int], files: tuple[Path, ...]
) -> None:
    print_types("inputs", inputs)
    print_types("outputs", outputs)
    print(f"{'ops':8} {', '.join(f'{count} {op}' for op, count in ops.items()) or 'none'}")
    for file in files:
        print(f"{'wrote':8} {printable(str(file))}, {file_size(file.stat().st_size)}")
