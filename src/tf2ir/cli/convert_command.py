"""Convert a model to ONNX, MLIR, .tfir or a frozen GraphDef. The suffix of OUT decides which."""

import argparse
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tf2ir.api import convert_with_notes, output_format, write
from tf2ir.cli.flags import as_flag
from tf2ir.cli.model_options import add_model_options, model_options, model_path, names
from tf2ir.cli.terminal import file_size, print_lines, print_types, progress
from tf2ir.cli.tf2onnx_flags import add_tf2onnx_flags, notes_on_needless_flags
from tf2ir.export.exporters import BOUNDARY_OPTIONS, EXPORTERS
from tf2ir.export.files import Written
from tf2ir.frontend.options import Options, loaded_names
from tf2ir.ir import ConversionError, Graph
from tf2ir.ir.errors import UsageError
from tf2ir.ir.graph import find_name
from tf2ir.ir.rewriting import all_nodes
from tf2ir.passes.layout.kernels import checked_kernel_layout
from tf2ir.passes.signature import renamed, with_sorted_keys

EXAMPLES = """\
  tf2ir convert model.pb -o model.onnx
  tf2ir convert saved_model -o model.onnx --inputs-as-nchw image --verify
  tf2ir convert model.meta -o model.tfir --inputs 'x:0[1,h,w,3]' --outputs logits:0 --const keep_prob=1
  tf2ir convert model.tflite -o model.mlir --dialect linalg
  tf2ir convert channels_first.pb -o channels_last.pb --inputs-as-nhwc image"""

_TARGETS = "onnxruntime, openvino, opencv, tract, tensorrt or the standard"
_ONNX_ROUNDING = "ONNX does not round as TFLite does, so integers can be some steps off; `tf2ir verify` says how many"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="OUT", help="the file to write: .onnx, .tflite, .mlir, .tfir or .pb")
    add("--verify", action="store_true", help="first compare with the source's runtime; write nothing if that fails")
    add_model_options(parser)
    add = parser.add_argument_group("the result").add_argument
    add("--opset", type=int, metavar="N", help="the ONNX opset, 11 or more (default: 18)")
    add("--target", metavar="ENGINE", help=f"write ONNX for {_TARGETS} alone (default: a portable file)")
    add("--qdq", action="store_true", default=None, help="write 8-bit FakeQuant as QDQ in ONNX, or as int8 in TFLite")
    add("--dialect", choices=["stablehlo", "linalg"], help="the MLIR dialect (default: stablehlo)")
    add("--layout", type=str.lower, choices=["nchw", "nhwc"], help="of the convs in a .tfir, .mlir or .pb file")
    add("--kernel-layout", metavar="ORDER", help="of the kernels in a .tfir or .mlir file, such as OHWI")
    for side in ("inputs", "outputs"):
        for layout, position in (("nchw", "first"), ("nhwc", "last")):
            summary = f"{side} to make channels {position}"
            add(f"--{side}-as-{layout}", type=names, action="extend", metavar="NAMES", help=summary)
        add(f"--rename-{side}", type=names, metavar="NAMES", help=f"new names for the {side}, in order")
    add("--output_frozen_graph", metavar="FILE", help="also write the converted model as a .pb file")
    add_tf2onnx_flags(parser)


def main(args: argparse.Namespace) -> int:
    path, options = model_path(args), model_options(args)
    export = _export_options(args)
    suffix = output_format(args.output, export)
    if args.output_frozen_graph and output_format(args.output_frozen_graph, ()) != ".pb":
        raise UsageError("--output_frozen_graph writes a GraphDef; end its name in .pb")
    for target in filter(None, (args.output, args.output_frozen_graph)):
        sources = filter(os.path.exists, (path, os.path.join(path, "saved_model.pb")))
        if os.path.exists(target) and any(os.path.samefile(source, target) for source in sources):
            raise UsageError(f"the result would replace the model {path}; give it another name")
    with progress(f"converting {path}", args.verbose) as shown:
        layout = args.layout or EXPORTERS[suffix].layout
        graph, notes = convert_with_notes(path, Options.of(**options), layout, announce=shown.announce)
    if args.saved_model and not args.use_graph_names:  # as tf2onnx does, which has dense_10 before dense_9
        graph = with_sorted_keys(graph, inputs=not args.inputs, outputs=not args.outputs)
    result = renamed(graph, args.rename_inputs, args.rename_outputs)
    is_signature = not args.outputs and (os.path.isdir(path) or Path(path).stem == "saved_model")
    export = _with_new_names(export, graph, result, loaded_names(graph.outputs) if is_signature else {})
    if args.verify:
        from tf2ir.cli.verify_command import check

        files = [(suffix, _with_new_names(export, result, graph, {}))]
        if args.output_frozen_graph:
            files.append((".pb", {}))
        if not check(path, options, graph, files, args.verbose):
            raise ConversionError(f"the conversion does not match its source, so {args.output} was not written")
    with progress(f"writing {args.output}", args.verbose):
        frozen = write(graph, args.output_frozen_graph, {}).files if args.output_frozen_graph else ()
        written = write(result, args.output, export)
    for side in ("inputs", "outputs"):
        pairs = list(zip(getattr(graph, side), getattr(written, side), strict=False))
        if vars(args)[f"rename_{side}"] or any(new not in (old, f"{old}:0") for old, new in pairs):
            print_lines("renamed", (f"{old} -> {new}" for old, new in pairs))
    _print_summary(written._replace(files=[*written.files, *frozen]))
    if suffix == ".onnx" and any(node.kind == "requantize" for node in all_nodes(result)):
        notes = [*notes, _ONNX_ROUNDING]
    notes = [*notes, *notes_on_needless_flags(args)]
    print_lines("note", (note if isinstance(note, str) else note.worded(as_flag) for note in notes))
    return 0


def _export_options(args: argparse.Namespace) -> dict[str, Any]:
    if args.output is None:
        raise UsageError("say where the result goes, as in -o model.onnx")
    export = {name: vars(args).get(name) for row in EXPORTERS.values() for name in (*row.options, *BOUNDARY_OPTIONS)}
    export["layout"] = args.layout and args.layout.upper()
    export["kernel_layout"] = args.kernel_layout and checked_kernel_layout(args.kernel_layout)
    return {name: value for name, value in export.items() if value is not None}


def _with_new_names(export: dict[str, Any], source: Graph, target: Graph, aliases: Mapping[str, str]) -> dict[str, Any]:
    """The options in the target's names. They may hold names from before or after a rename, and aliases."""
    export = dict(export)
    for option in export.keys() & BOUNDARY_OPTIONS:
        old, new = (getattr(graph, option.partition("_")[0]) for graph in (source, target))
        new_names = dict(zip(old, new, strict=True))
        keys = (
            find_name(name, old) or (name not in new and aliases.get(name.removesuffix(":0")))
            for name in export[option]
        )
        export[option] = [new_names.get(key, name) for key, name in zip(keys, export[option], strict=True)]
    return export


def _print_summary(written: Written) -> None:
    print_types("inputs", written.inputs)
    print_types("outputs", written.outputs)
    print_lines("ops", [", ".join(f"{count} {op}" for op, count in written.op_counts.items()) or "none"])
    for file in written.files:
        print_lines("wrote", [f"{file}, {file_size(file.stat().st_size)}"])
