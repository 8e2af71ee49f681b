"""The weights of a TensorFlow.js model: groups of tensors, each packed without gaps and then cut into shards."""

import gzip
import math
import zlib
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from tf2ir.frontend.tf_graph.sources.stored import read_head
from tf2ir.frontend.tf_graph.sources.tensors import Array
from tf2ir.ir.errors import ConversionError, damage

_DTYPES = {"float32": "<f4", "int32": "<i4", "bool": "u1", "complex64": "<c8"}
_QUANTIZED_DTYPES = {"uint8": "u1", "uint16": "<u2", "float16": "<f2"}
_GZIP = b"\x1f\x8b\x08"
_MAX_STRING_BYTES = 256 << 20


def unpacked(path: Path, limit: int, may_be_packed: bool = True) -> bytes:
    """Up to `limit` bytes of a file. TensorFlow Hub serves these files gzipped, with no suffix for it."""
    if not (read_head(path).startswith(_GZIP) and may_be_packed):
        with path.open("rb") as file:
            return file.read(min(limit, path.stat().st_size))
    try:
        with gzip.open(path) as file:
            return file.read(min(limit, path.stat().st_size * 1100))  # deflate cannot do better
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise ConversionError(f"{path.name} is a gzip file that is cut short or damaged; copy it again") from None


def read_weights(model: Path, manifest: Any) -> dict[str, Array | list[bytes]]:
    weights: dict[str, Array | list[bytes]] = {}
    seen: set[Path] = set()
    with damage("its weightsManifest"):
        for group in manifest:
            shards = [_shard(model, name, seen) for name in group["paths"]]
            data, position = _joined(shards, group["weights"]), 0
            for entry in group["weights"]:
                if entry["name"] in weights:
                    raise ConversionError(f"the weightsManifest lists {entry['name']!r} twice")
                weights[entry["name"]], position = _read(entry, data, position)
            if position != len(data):
                raise _misfit(shards, len(data), position)
    return weights


def _shard(model: Path, name: str, seen: set[Path]) -> Path:
    relative = PureWindowsPath(name)  # which knows both kinds of slash
    path = model.parent.joinpath(*relative.parts)
    # In a download cache, the model and its shards are all links into one other folder.
    folders = model.parent.resolve(), model.resolve().parent
    if (
        relative.anchor
        or ".." in relative.parts
        or "://" in name
        or not any(map(path.resolve().is_relative_to, folders))
    ):
        raise ConversionError(f"the shard {name!r} lies outside the model's folder; put it beside {model.name}")
    if not path.is_file():
        raise ConversionError(f"the shard {name!r} is missing; copy all the shards into the folder of {model.name}")
    if path in seen:
        raise ConversionError(f"the weightsManifest lists the shard {name!r} twice")
    seen.add(path)
    return path


def _joined(shards: list[Path], entries: list[Any]) -> bytes:
    has_strings = any(entry["dtype"] == "string" for entry in entries)
    needed = sum(_count(entry) * _stored_dtype(entry).itemsize for entry in entries if entry["dtype"] != "string")
    sizes = [path.stat().st_size for path in shards]
    room, parts = needed + 1 + (_MAX_STRING_BYTES if has_strings else 0), []
    for path, size in zip(shards, sizes, strict=True):
        if size:
            parts.append(unpacked(path, room, may_be_packed=sum(sizes) != needed))
            room -= len(parts[-1])
    found = sum(map(len, parts))
    if found < needed or (found > needed and not has_strings):
        raise _misfit(shards, max(found, sum(sizes)), needed)
    return b"".join(parts)


def _misfit(shards: list[Path], found: int, needed: int) -> ConversionError:
    names = ", ".join(path.name for path in shards[:8]) + (", ..." if len(shards) > 8 else "")
    return ConversionError(
        f"the weights take {needed:,} bytes, but their shards ({names}) hold {found:,}: one is cut short, damaged or "
        "of another model; copy them again"
    )


def _count(entry: Any) -> int:
    if (
        not all(type(size) in (int, float) and size >= 0 and size % 1 == 0 for size in entry["shape"])
        or len(entry["shape"]) > 32
    ):
        raise ConversionError(f"the weight {entry['name']!r} has the impossible shape {str(entry['shape'])[:100]}")
    return math.prod(map(int, entry["shape"]))


def _stored_dtype(entry: Any) -> np.dtype[Any]:
    quantization = entry.get("quantization")
    known, name = (_QUANTIZED_DTYPES, quantization["dtype"]) if quantization else (_DTYPES, entry["dtype"])
    if name not in known or (quantization and entry["dtype"] not in ("float32", "int32")):
        raise ConversionError(f"the weight {entry['name']!r} is stored as {name!r}, which TensorFlow.js does not read")
    return np.dtype(known[name])


def _read(entry: Any, data: bytes, position: int) -> tuple[Array | list[bytes], int]:
    """A weight, and the position after it."""
    if entry["dtype"] == "string":
        strings = []
        for _ in range(_count(entry)):
            start = position + 4
            position = start + int.from_bytes(data[position:start], "little")
            if position > len(data):
                raise ConversionError(f"the strings of {entry['name']!r} end past their shards; copy those again")
            strings.append(data[start:position])
        return strings, position
    stored = np.frombuffer(data, _stored_dtype(entry), _count(entry), position).reshape([*map(int, entry["shape"])])
    values, parameters = stored, entry.get("quantization")
    if parameters and parameters["dtype"] != "float16":
        values = stored * np.float64(float(parameters["scale"])) + float(
            parameters["min"]
        )  # in double, as JavaScript does
        values = np.floor(values + 0.5) if entry["dtype"] == "int32" else values
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(entry["dtype"], copy=False), position + stored.nbytes
