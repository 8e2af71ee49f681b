"""Parses the command line, runs the command, and turns errors into one message and an exit status."""

import argparse
import contextlib
import gc
import io
import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module

import tf2ir

COMMANDS = {
    "convert": "convert a model to ONNX, MLIR or .tfir",
    "run": "run a model on NumPy",
    "inspect": "show what a model holds, and how to convert it",
    "verify": "compare a conversion with TensorFlow, layer by layer",
    "opt": "run passes on IR text",
}

EXAMPLES = """examples:
  tf2ir inspect model.pb
  tf2ir convert model.pb -o model.onnx
  tf2ir run model.pb --feed image.npy -o out.npz

`tf2ir COMMAND --help` describes each command.
Exit status: 0 done, 1 the model was refused or a check failed, 2 a wrong call."""

_LONG_LIVED = ("tf2ir", "numpy", "google.protobuf")


def run_as_process() -> int:
    """`main`, for a process that ends with it. By default, looking for cycles takes a sixth of a conversion."""
    gc.set_threshold(1_000_000)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # Its threads get no work, and would spin for 0.1 s.
    if sys.argv[1:2] != ["run"]:
        # Huge pages gain little on weights that are read once, and a virtual machine's host must often supply them.
        os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed: the next file to be opened would get its descriptor
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    status = main()
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would complain again on its way out
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    # On its way out, Python would walk every object again, and free those of each module. A frozen cycle holds them.
    held: list[object] = [dict(vars(x)) for name, x in list(sys.modules.items()) if name.startswith(_LONG_LIVED)]
    held.append(held)
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = _parser(arguments[:1]).parse_args(arguments)
    from tf2ir.cli.flags import as_flag
    from tf2ir.ir.errors import ConversionError, UsageError

    try:
        status: int = args.main(args)
        sys.stdout.flush()
        return status
    except ConversionError as error:
        return _fail(error.worded(as_flag), 2 if isinstance(error, UsageError) else 1)
    except MemoryError:
        return _fail("out of memory; use smaller input sizes, or cut the model with --outputs", 1)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:  # the reader left, as `head` does
        return 1
    except OSError as error:
        return _fail(f"cannot use {error.filename or 'standard output'}: {error.strerror or error}", 1)
    except Exception as error:
        if args.verbose:
            raise
        return _fail(f"a fault in tf2ir itself: {error!r}; please report it with the output of --verbose", 1)


def _fail(message: str, status: int) -> int:
    from tf2ir.cli.terminal import printable

    with contextlib.suppress(OSError):
        print(f"tf2ir: error: {printable(message)}", file=sys.stderr)
    return status


def _parser(chosen: list[str]) -> argparse.ArgumentParser:
    """The parser, with the flags of the chosen command only: the others' modules stay unimported."""
    # Each new flag makes a formatter, which would import `shutil` to measure the terminal. Only help needs that.
    raw = partial(argparse.RawDescriptionHelpFormatter, width=80)
    parser = argparse.ArgumentParser("tf2ir", description=tf2ir.__doc__, epilog=EXAMPLES, formatter_class=raw)
    parser.add_argument("--version", action="version", version=f"tf2ir {tf2ir.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, formatter_class=raw, allow_abbrev=False)
        if name in chosen:
            module = import_module(f"tf2ir.cli.{name}_command")
            command.description, command.epilog = module.__doc__, f"examples:\n{module.EXAMPLES}"
            module.add_arguments(command)
            command.add_argument("-v", "--verbose", action="count", help="report each step and its time")
            command.set_defaults(main=module.main)
    for each in (parser, *commands.choices.values()):
        each.formatter_class = argparse.RawDescriptionHelpFormatter
    return parser
