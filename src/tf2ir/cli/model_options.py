"""The flags that name a model and say which part of it to take. They have tf2onnx's names."""

import argparse
import re
from typing import Any

from tf2ir.cli.flags import ObjectsOfFile
from tf2ir.frontend.options import PRECISIONS, Options
from tf2ir.ir.errors import UsageError

_MODEL_FLAGS = ("--graphdef", "--input", "--checkpoint", "--keras", "--tflite", "--tfjs")
_LIBRARIES = ("keras", "tf_keras", "tensorflow", "numpy")
_INPUT = re.compile(r"\s*([^,\[\]]+?)\s*(?:\[([^\[\]]*)\])?\s*(?:,|\Z)")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        help="a GraphDef, a SavedModel, a checkpoint's .meta, model.json, or a .tflite, .keras, .h5 or .tfir file",
    )
    group = parser.add_argument_group("the model")
    add = group.add_argument
    add(*_MODEL_FLAGS, dest="named_models", action="append", default=[], metavar="MODEL", help="the same as MODEL")
    add("--saved-model", action="append", default=[], metavar="MODEL", help="the same, with tf2onnx's order of keys")
    add("--inputs", type=_inputs, action="extend", metavar="'x:0[1,h,w,3]',...", help="inputs; -1 is an unknown size")
    add("--outputs", type=names, action="extend", metavar="NAMES", help="outputs: any tensors, inner ones too")
    add(
        "--const",
        type=_assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="pin a tensor to a number, true, false, a [list] or a .npy file",
    )
    add("--signature_def", metavar="KEY", help="the signature of a SavedModel (default: serving_default)")
    add("--tag", help="the tag of a SavedModel's graph")
    add(
        "--use_default",
        type=names,
        default=[],
        metavar="NAMES",
        help="PlaceholderWithDefault nodes to fix at their default",
    )
    add("--ignore_default", type=names, default=[], metavar="NAMES", help="PlaceholderWithDefault nodes to make inputs")
    add("--dequantize", action="store_true", help="make a float model of a quantised TFLite one")
    add("--precision", choices=PRECISIONS, help="compute in this dtype; inputs and outputs keep theirs")
    add("--expose-state", action="store_true", help="make inputs and outputs of the state that a call updates")
    add("--fresh-state", action="store_true", help="start each call from the stored state, and keep no update")
    add("--use-graph-names", action="store_true", help="name a signature's inputs and outputs as the graph does")
    add("--custom-objects", metavar="FILE.py", help="your code for a Keras file's custom and Lambda layers; it is run")


def model_path(args: argparse.Namespace) -> str:
    paths: list[str] = [*([] if args.model is None else [args.model]), *args.named_models, *args.saved_model]
    if len(paths) != 1:
        raise UsageError(f"name one model, not {' and '.join(paths)}" if paths else "name a model; --help shows how")
    return paths[0]


def model_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments of `tf2ir.convert` that the flags give."""
    for flag, pairs in (("--inputs", args.inputs or []), ("--const", args.const)):
        if len(dict(pairs)) < len(pairs):
            raise UsageError(f"{flag} names a tensor twice; keep one")
    parsed = {
        "inputs": dict(args.inputs) if args.inputs else None,
        "constants": {name: _constant(name, text) for name, text in args.const} or None,
        "signature": args.signature_def,
        "custom_objects": args.custom_objects and _custom_objects(args.custom_objects),
    }
    return Options.among(vars(args) | parsed)


def _custom_objects(path: str) -> ObjectsOfFile:
    """A file's classes and functions, apart from those that it imports from Keras, and its dict `custom_objects`."""
    import runpy

    try:
        found = runpy.run_path(path, run_name="custom_objects")
    except Exception as error:  # The user's own code can raise anything.
        raise UsageError(f"--custom-objects {path}: {type(error).__name__}: {error}") from None
    own = {
        name: value
        for name, value in found.items()
        if callable(value) and str(getattr(value, "__module__", "")).partition(".")[0] not in _LIBRARIES
    }
    if not isinstance(stated := found.get("custom_objects", {}), dict):
        raise UsageError(f"--custom-objects {path}: custom_objects must be a dict from names to classes or functions")
    return ObjectsOfFile(path, own | stated)


def names(text: str) -> list[str]:
    found = [name.strip() for name in text.split(",") if name.strip()]
    if not found:
        raise argparse.ArgumentTypeError("expected names with commas between them")
    return found


def _inputs(text: str) -> list[tuple[str, list[int | str | None] | None]]:
    found: list[tuple[str, list[int | str | None] | None]] = []
    position = 0
    while position < len(text) or not found:
        match = _INPUT.match(text, position)
        if match is None:
            raise argparse.ArgumentTypeError(f"cannot read {text!r}; write it as 'x:0[1,h,w,3],y:0'")
        name, shape = match.groups()
        sizes = shape.split(",") if shape and shape.strip() else []
        found.append((name, None if shape is None else [_size(size.strip()) for size in sizes]))
        position = match.end()
    return found


def _size(text: str) -> int | str | None:
    if text in ("-1", "?", "None"):
        return None
    if text.isdecimal():
        return int(text)
    if not text.isidentifier():
        raise argparse.ArgumentTypeError(f"the size {text!r} must be a whole number, a name, or -1 for unknown")
    return text


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"cannot read {text!r}; write it as keep_prob=1 or training=false")
    return name.strip(), value.strip()


def _constant(name: str, text: str) -> object:
    if text.lower().endswith(".npy"):
        from tf2ir.cli.arrays import read_array

        return read_array(text, name)
    import json

    for read in (json.loads, float):
        try:
            return read(text.lower())
        except (ValueError, RecursionError):
            continue
    raise UsageError(f"--const {name}={text}: the value must be a number, true, false, a [list] or a .npy file")
