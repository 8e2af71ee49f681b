"""The flags that give a model its input arrays."""

import argparse
import os
from pathlib import Path

import numpy as np

from tf2ir.cli.arrays import read_array, read_arrays
from tf2ir.cli.images import add_image_options, read_image
from tf2ir.ir import Graph
from tf2ir.ir.errors import UsageError
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.reference.feeds import input_key

_ARRAY_SUFFIXES = (".npy", ".npz")
_IMAGE_FLAGS = {"pixel_range": None, "mean": [0], "std": [1], "bgr": False, "resize": False}


def add_feed_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--feed",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy, .npz or image file for an input; a .npz without a name feeds each input that it names",
    )
    add_image_options(parser)


def read_feeds(args: argparse.Namespace, graph: Graph) -> dict[str, Array]:
    """The arrays that --feed gives, under the graph's input names."""
    feeds: dict[str, Array] = {}
    for text in args.feed:
        for name, array in _read_feed(text, args, graph).items():
            if name in feeds:
                raise UsageError(f"--feed gives the input {name!r} twice; keep one")
            feeds[name] = array
    flags = [name for name, unset in _IMAGE_FLAGS.items() if vars(args)[name] != unset]
    if flags and all(Path(text).suffix.lower() in _ARRAY_SUFFIXES for text in args.feed):
        raise UsageError(
            f"--{flags[0].replace('_', '-')} applies only to an image, and --feed gives none; leave it out"
        )
    return feeds


def _read_feed(text: str, args: argparse.Namespace, graph: Graph) -> dict[str, Array]:
    name, _, path = ("", "", text) if "=" not in text or os.path.exists(text) else text.partition("=")
    is_array = Path(path).suffix.lower() in _ARRAY_SUFFIXES
    if not name and len(graph.inputs) != 1:
        arrays = read_arrays(path) if is_array else None
        if arrays is None or isinstance(arrays, np.ndarray):
            raise UsageError(f"--feed {text}: say which of {list(graph.inputs)} it feeds, as --feed NAME={text}")
        return {input_key(graph, key): array for key, array in arrays.items()}
    key = input_key(graph, name) if name else next(iter(graph.inputs))
    return {key: read_array(path, key) if is_array else read_image(path, key, graph.inputs[key].type, args)}
