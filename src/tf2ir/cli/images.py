"""Turns an image file into an input array, scaled only as the caller says."""

import argparse
from typing import Any

import numpy as np

from tf2ir.ir import ConversionError, TensorType
from tf2ir.ir.errors import UsageError
from tf2ir.ir.tensor_type import Array

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def add_image_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("image feeds").add_argument
    add("--pixel-range", type=float, nargs=2, metavar=("LOW", "HIGH"), help="what the pixels 0 and 255 become")
    add("--mean", type=float, nargs="+", default=[0], metavar="M", help="then subtract this, per channel")
    add("--std", type=float, nargs="+", default=[1], metavar="S", help="then divide by this, per channel")
    add("--bgr", action="store_true", help="first put the channels in the order blue, green, red")
    add("--resize", action="store_true", help="resize the image to the input's size, bilinearly")


def read_image(path: str, name: str, expected: TensorType, args: argparse.Namespace) -> Array:
    shape = expected.shape[-3:]
    if expected.rank not in (3, 4) or not (shape[-1] in _MODES or shape[0] in _MODES):
        raise ConversionError(f"the input {name!r} is {expected}, which is no image; feed it a .npy file")
    channels_last = shape[-1] in _MODES
    height, width, channels = shape if channels_last else (*shape[1:], shape[0])
    image = _open(path).convert(next(mode for count, mode in _MODES.items() if count == channels))
    size = [old if not isinstance(new, int) else new for old, new in zip(image.size, (width, height), strict=True)]
    if size != list(image.size):
        if not args.resize:
            found = "x".join(map(str, image.size))
            raise ConversionError(f"{path} is {found} pixels, but {name!r} takes {width}x{height}; add --resize")
        from PIL import Image

        image = image.resize(size, Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(image)
    if args.bgr and channels != 1:
        pixels = pixels[..., [2, 1, 0, 3][: pixels.shape[-1]]]
    pixels = _scaled(pixels, name, expected, args)
    pixels = pixels if channels_last else np.moveaxis(pixels, -1, 0)
    return pixels[None] if expected.rank == 4 else pixels


def _open(path: str) -> Any:
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise ConversionError(f"reading {path} as an image needs Pillow: pip install pillow") from None
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ConversionError(f"cannot read {path}: {error}; feed a .npy, .npz or image file") from None
    if image.mode[0] in "IF":
        raise ConversionError(f"{path} has more than 8 bits a channel, which would be cut; save it as a .npy file")
    return image


def _scaled(pixels: Array, name: str, expected: TensorType, args: argparse.Namespace) -> Array:
    if args.pixel_range is None and expected.dtype.kind == "f":
        raise UsageError(
            f"the input {name!r} is {expected.dtype}, and the model does not say how pixels were scaled in training; "
            "state it, as --pixel-range 0 1, --pixel-range -1 1 or --pixel-range 0 255"
        )
    if not {len(args.mean), len(args.std)} <= {1, pixels.shape[-1]} or 0 in args.std:
        raise UsageError(f"--mean and --std take one number or {pixels.shape[-1]}, and --std no zero")
    low, high = args.pixel_range or (0, 255)
    values: Array = (pixels * ((high - low) / 255) + low - args.mean) / args.std
    scaled = values.astype(expected.dtype)
    if expected.dtype.kind != "f" and not np.array_equal(scaled, values):
        raise UsageError(f"the scaled pixels do not fit the {expected.dtype} of {name!r}; change --pixel-range")
    return scaled
