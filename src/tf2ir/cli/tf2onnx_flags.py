"""The flags of tf2onnx that tf2ir has no use for. Each gets a note, or is refused with what to do instead."""

import argparse
from typing import NoReturn

NEEDLESS = {"large_model": "weights past 2 GB get a file of their own", "fold_const": "constants are always folded"}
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
    for name, reason in NEEDLESS.items():
        parser.add_argument(f"--{name}", action="store_true", help=f"needless: {reason}")
    for flag in REFUSED:
        parser.add_argument(flag, nargs="?", action=_Refuse, help=argparse.SUPPRESS)


def notes_on_needless_flags(args: argparse.Namespace) -> list[str]:
    return [f"--{name} has no effect: {reason}" for name, reason in NEEDLESS.items() if vars(args)[name]]
