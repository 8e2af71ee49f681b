"""Show a model's inputs, outputs, ops and costs, and a command that converts it. The model need not be convertible."""

import argparse
import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from tf2ir.cli.flags import as_flag, quoted
from tf2ir.cli.model_options import add_model_options, model_options, model_path
from tf2ir.cli.terminal import printable, progress
from tf2ir.export.files import check_output
from tf2ir.frontend.options import Options
from tf2ir.inspection.inspector import inspect_model
from tf2ir.inspection.page import write_page
from tf2ir.inspection.text import report
from tf2ir.ir.errors import ConversionError, Option, UsageError

EXAMPLES = """\
  tf2ir inspect model.pb
  tf2ir inspect saved_model --html model.html
  tf2ir inspect model.pb --inputs 'image:0[1,224,224,3]' --all
  tf2ir inspect model.meta --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--all", action="store_true", help="list every layer, transpose and condition")
    add("--json", action="store_true", help="print all the findings as JSON")
    add("--html", metavar="FILE", help="write a page that draws the graph")
    add_model_options(parser)


def main(args: argparse.Namespace) -> int:
    path, keywords = model_path(args), model_options(args)
    if args.html:
        check_output(args.html)
        if os.path.exists(path) and os.path.exists(args.html) and os.path.samefile(path, args.html):
            raise UsageError(f"the page would replace the model {path}; give it another name")
    with progress(f"inspecting {path}", args.verbose):
        inspection = inspect_model(path, keywords, partial(_command, path, dict(args.const)), as_flag)
        if args.html:
            write_page(args.html, inspection)
    findings = inspection.findings
    print(
        json.dumps(asdict(findings, dict_factory=_stated), indent=2)
        if args.json
        else printable(report(findings, args.all))
    )
    return 0


def _stated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in pairs if value or key != "levels"}


def _command(path: str, typed_constants: Mapping[str, str], options: Options) -> str:
    """The line to paste into a POSIX shell. A constant that the user gave stays as it was typed."""
    for separators, names in {",[]": options.inputs, ",": options.outputs, "=": options.constants}.items():
        for name in names or ():
            if name != name.strip() or not set(name).isdisjoint(f"{separators}\0"):
                raise ConversionError(
                    f"the command line cannot express the name {name!r}; pass it to tf2ir.convert in Python"
                )
    constants = {name: x if isinstance(x, int) else typed_constants[name] for name, x in options.constants.items()}
    values = {"output": f"{Path(path).absolute().stem or 'model'}.onnx"} | vars(options) | {"constants": constants}
    flags = " ".join(as_flag(Option(name, value)) for name, value in values.items() if value)
    return f"tf2ir convert {quoted(f'./{path}' if path.startswith('-') else path)} -o{flags.removeprefix('--output')}"
