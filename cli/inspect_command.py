"""Show a model's inputs, outputs, ops and costs, and a command that converts it. The model need not be convertible."""

import argparse
import json
import os
from dataclasses import asdict

from tf2ir.cli.model_options import add_model_options, model_options, model_path
from tf2ir.cli.terminal import printable, progress
from tf2ir.export.files import check_output
from tf2ir.inspection.inspector import inspect_model
from tf2ir.inspection.page import write_page
from tf2ir.inspection.request import Request
from tf2ir.inspection.text import report
from tf2ir.ir.errors import UsageError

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
    path = model_path(args)
    request = Request(path, constant_texts=dict(args.const), **model_options(args))
    if args.html:
        check_output(args.html)
        if os.path.exists(path) and os.path.exists(args.html) and os.path.samefile(path, args.html):
            raise UsageError(f"the page would replace the model {path}; give it another name")
    with progress(f"inspecting {path}", args.verbose):
        inspection = inspect_model(request)
        if args.html:
            write_page(args.html, inspection)
    findings = inspection.findings
    print(json.dumps(asdict(findings), indent=2) if args.json else printable(report(findings, args.all)))
    return 0
