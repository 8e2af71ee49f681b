"""Preprocessing layers for images and for numeric features."""

import numpy as np

from tf2ir.frontend.building import gather, selecting
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.lookup import Table
from tf2ir.frontend.building.operands import expanded, squeezed, where
from tf2ir.frontend.keras import images
from tf2ir.frontend.keras.config import VOCABULARY, Layer
from tf2ir.frontend.keras.layers.call import Call, Tensor, dtype_named, policy_name
from tf2ir.frontend.keras.layers.table import translates
from tf2ir.frontend.keras.writer import Writer
from tf2ir.ir import Node, Symbolic
from tf2ir.ir.builder import axis_in
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import DType, static_shape
from tf2ir.ir.terms import Term

_EPSILON = 1e-7
_ENCODES_AS_INTEGERS = (3, 1)
"""From this version on, IntegerLookup is known to give its encodings as int64."""
_RANDOM_EFFECTS = (
    "Brightness ColorDegeneration ColorJitter Contrast ElasticTransform Erasing Flip GaussianBlur Grayscale Height Hue "
    "Invert Perspective Posterization Rotation Saturation Sharpness Shear Translation Width Zoom"
)
_AUGMENTATIONS = ("AugMix", "CutMix", "Equalization", "MixUp", "Mosaic", "RandAugment", "Solarization")


@translates(*_AUGMENTATIONS, *(f"Random{name}" for name in _RANDOM_EFFECTS.split()), since=(2, 2, 4))
def augmentation(b: FoldingBuilder, call: Call, x: Node) -> Node | Tensor:
    """All their arguments steer only training."""
    call.ignore(*call.layer.config)
    call.refuse_training()
    return call.inputs[0] if x.dtype == call.dtype else call.floats(x)


def _keeping_mask(call: Call, y: Node) -> Tensor:
    """Only Keras 3 passes a mask through these layers."""
    return Tensor(y, call.inputs[0].mask if call.writer.major == 3 else None)


@translates("Rescaling")
def rescaling(b: FoldingBuilder, call: Call, x: Node) -> Tensor:
    scale, offset = call.constant(call.get("scale")), call.constant(call.get("offset", 0))
    return _keeping_mask(call, b.add(b.mul(call.floats(x), scale), offset))


def _statistics(layer: Layer, writer: Writer) -> list[str]:
    return ["mean", "variance", "count"] if layer.config.get("mean") is None else []


@translates("Normalization", weights=_statistics, since=(2, 2, 4))
def normalization(b: FoldingBuilder, call: Call, x: Node) -> Tensor:
    if x.rank == 1 and call.writer.version < (2, 6):
        x = expanded(b, x, 1)
    axes = {axis_in(x.rank, axis) for axis in call.integers("axis", default=())}
    shape = static_shape(tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape)), "a normalised axis")
    kept = [shape[axis] for axis in sorted(axes)]

    def statistic(name: str) -> Node:
        values = call.array(name, kept) if call.layer.weights else np.asarray(call.get(name)) * np.ones(kept)
        return call.constant(values.reshape(shape))

    x, mean = call.floats(x), statistic("mean")
    deviation = b.elementwise("max", b.elementwise("sqrt", statistic("variance")), _EPSILON)
    y = b.add(mean, b.mul(x, deviation)) if call.flag("invert", False) else b.div(b.sub(x, mean), deviation)
    return _keeping_mask(call, y)


def _target(call: Call) -> tuple[list[int], bool]:
    require(not call.writer.is_tfjs, "TensorFlow.js's own resizing and cropping layers are not supported")
    call.ignore("bounding_box_format")
    sizes = [call.integer("height"), call.integer("width")]
    require(min(sizes) >= 1, f"the height and width must be positive, not {sizes}")
    return sizes, call.is_channels_first()


@translates("Resizing")
def resizing(b: FoldingBuilder, call: Call, x: Node) -> Node:
    (sizes, channels_first), method = _target(call), call.get("interpolation", "bilinear")
    crops, fill = call.flag("crop_to_aspect_ratio", False), call.number("fill_value", 0)
    call.choice("fill_mode", ["constant"], "constant")
    if crops:
        x = images.cropped_to_aspect_ratio(b, x, sizes, channels_first)
    if call.flag("pad_to_aspect_ratio", False):
        x = images.padded_to_aspect_ratio(b, x, sizes, channels_first, fill)
    y = images.resize(b, x, sizes, method, channels_first, call.flag("antialias", False))
    if call.writer.major < 3 or x.dtype.kind == "f":
        return b.cast(y, call.dtype)
    if y.dtype == x.dtype or not call.writer.since(3, 6):
        return y
    limits = np.iinfo(x.dtype)
    return b.cast(b.elementwise("clip", b.elementwise("round", y), limits.min, limits.max), x.dtype)


def _resized_to_fit(call: Call, x: Node, sizes: list[int], channels_first: bool) -> Node:
    cropped = images.cropped_to_aspect_ratio(call.b, x, sizes, channels_first)
    return call.b.cast(images.resize(call.b, cropped, sizes, "bilinear", channels_first), call.dtype)


@translates("CenterCrop")
def center_crop(b: FoldingBuilder, call: Call, x: Node) -> Node:
    """A smaller image is resized. An image of unknown size must be large enough."""
    (sizes, channels_first), x = _target(call), call.floats(x)
    lengths = [x.shape[axis] for axis in images.image_axes(x, channels_first)]
    if any(not isinstance(length, Symbolic) and length < size for length, size in zip(lengths, sizes, strict=True)):
        return _resized_to_fit(call, x, sizes, channels_first)
    for length, size in zip(lengths, sizes, strict=True):
        b.guards.at_least(length, size, "the image must hold the crop")
    return images.center_cropped(b, x, sizes, channels_first)


@translates("RandomCrop")
def random_crop(b: FoldingBuilder, call: Call, x: Node) -> Node | Tensor:
    """At inference, Keras 3.8 and later leave the image as it is."""
    call.refuse_training()
    sizes, channels_first = _target(call)
    if call.writer.since(3, 8):
        return call.inputs[0]
    require((2, 7) <= call.writer.version < (3, 6), "it is not read in this version; leave it out")
    return _resized_to_fit(call, call.floats(x), sizes, channels_first)


@translates("AutoContrast", since=(3,))
def auto_contrast(b: FoldingBuilder, call: Call, x: Node) -> Node:
    call.ignore("data_format", "bounding_box_format")
    (low, high), x = call.get("value_range"), call.floats(x)
    lowest, highest = b.reduce("min", x, [1, 2]), b.reduce("max", x, [1, 2])
    stretched = b.elementwise("clip", b.div(b.sub(x, lowest), b.sub(highest, lowest)), 0, 1)
    return where(b, "equal", lowest, highest, x, b.add(b.mul(stretched, high - low), low))


def _encoded(call: Call, indices: Node, depth: int, dtype: DType) -> Node:
    b, mode = call.b, call.choice("output_mode", ("int", "one_hot", "multi_hot", "binary", "count"), "int")
    require(not call.flag("sparse", False), "a sparse result is not supported")
    if mode == "int":
        return b.cast(indices, dtype)
    if mode == "one_hot" and indices.shape[-1:] == (1,) and (indices.rank > 1 or call.writer.major < 3):
        indices = squeezed(b, indices, [-1])
    indices = indices if indices.dtype.kind in "iu" else b.cast(indices, np.int64)
    hot = gather.one_hot(b, indices, b.dims(depth), b.constant(1, dtype), b.constant(0, dtype), -1)
    if mode == "one_hot":
        return hot
    return b.reduce("sum" if mode == "count" else "max", hot, [min(indices.rank - 1, 1)], keep_dims=False)


@translates("CategoryEncoding", since=(2, 5))
def category_encoding(b: FoldingBuilder, call: Call, x: Node) -> Node:
    return _encoded(call, x, call.integer("num_tokens"), call.dtype)


def _summary(layer: Layer, writer: Writer) -> list[str] | None:
    """Boundaries that were learnt are in the config only since Keras 3."""
    return [] if layer.config.get("bin_boundaries") is not None else None


@translates("Discretization", weights=_summary, autocasts=False, since=(2, 6))
def discretization(b: FoldingBuilder, call: Call, x: Node) -> Node:
    call.ignore("num_bins", "epsilon")
    boundaries = np.ravel(call.get("bin_boundaries")).astype(np.float32).tolist()
    is_int = call.get("output_mode", "int") == "int"
    stated = policy_name(call.layer.config) or ""
    dtype = dtype_named(stated if "int" in stated else "int64") if is_int else call.dtype
    if call.writer.major == 3 and is_int:
        dtype = dtype_named("int32")
    return _encoded(call, selecting.bucketize(b, x, boundaries), len(boundaries) + 1, dtype)


def _vocabulary(layer: Layer) -> list[int | bytes] | None:
    """A vocabulary that was given is in the config, and one that was adapted is an asset."""
    if isinstance(given := layer.config.get("vocabulary"), list):
        return given
    asset = layer.stored.get(VOCABULARY) if isinstance(layer.stored, dict) and given is None else None
    return None if asset is None else list(asset.split())


def _lookup_weights(layer: Layer, writer: Writer) -> list[str] | None:
    """Inverse, weighted and hashing lookups are left to Keras, as is one that fails on an unknown key."""
    config = layer.config
    is_usual = not config.get("invert") and config.get("num_oov_indices") and config.get("oov_method") != "farmhash"
    modes = ("int",) if (3,) <= writer.version < _ENCODES_AS_INTEGERS else ("int", "one_hot", "multi_hot", "count")
    return [] if is_usual and config.get("output_mode") in modes and _vocabulary(layer) else None


@translates("IntegerLookup", weights=_lookup_weights, autocasts=False, since=(2, 7))
def integer_lookup(b: FoldingBuilder, call: Call, x: Node) -> Node:
    """The indices are the mask's, then the buckets for unknown keys, then the vocabulary's."""
    call.ignore("vocabulary", "vocabulary_size", "has_input_vocabulary", "invert", "oov_method", "salt")
    call.choice("vocabulary_dtype", ["int64"], "int64")
    is_int, buckets = call.get("output_mode") == "int", call.integer("num_oov_indices")
    mask, most = call.get("mask_token", None), call.get("max_tokens", None)
    masks = [mask] if is_int and mask is not None else []
    special = masks + [call.get("oov_token", None)] * buckets
    tokens = list(map(int, _vocabulary(call.layer) or ()))
    tokens = tokens[len(special) :] if tokens[: len(special)] == special else tokens
    size = len(special) + len(tokens)
    keys = Term(b, b.cast(x, np.int64))
    table = Table(np.array(tokens, np.int64), np.arange(len(special), size, dtype=np.int64))
    unknown = (keys % buckets + len(masks)).node if buckets > 1 else b.constant(len(masks), np.int64)
    indices = table.find(b, keys.node, unknown)
    if mask is not None:
        indices = (keys == mask).choose(0 if is_int else -1, indices).node
    depth = most if call.flag("pad_to_max_tokens", False) else size
    return _encoded(call, indices, depth, indices.dtype if is_int or call.writer.major == 3 else call.dtype)
