"""The flags of tf2onnx that tf2ir has no use for. Each is refused by name, with what to do instead."""

import argparse
from typing import NoReturn

REFUSED = {
    "--concrete_function": "choose a signature with --signature_def, or pass the function to tf2ir.convert in Python",
    "--custom-ops": "translate the op with tf2ir.register_op in Python",
    "--extra_opset": "only standard ONNX ops are written; leave it out",
    "--load_op_libraries": "no op library is loaded; translate the op with tf2ir.register_op in Python",
    "--continue_on_error": "a partial model could be silently wrong; cut before the unsupported ops with --outputs",
    "--debug": "use --verbose, or tf2ir verify",
}


class _Refuse(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: object, **named: object) -> NoReturn:
        flag = self.option_strings[0]
        parser.exit(2, f"tf2ir: error: {flag} is not supported: {REFUSED[flag]}\n")


def add_tf2onnx_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--large_model", action="store_true", help="needless: weights past 2 GB get a file of their own"
    )
    parser.add_argument("--fold_const", action="store_true", help="needless: constants are always folded")
    for flag in REFUSED:
        parser.add_argument(flag, nargs="?", action=_Refuse, help=argparse.SUPPRESS)
