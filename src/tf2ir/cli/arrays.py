"""Reads and writes NumPy's files."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError

import numpy as np

from tf2ir.export.files import replacing
from tf2ir.ir import ConversionError
from tf2ir.ir.tensor_type import Array


def read_arrays(path: str) -> Array | dict[str, Array]:
    """The array of a .npy file, or the arrays of a .npz file by name."""
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except OSError as error:
        raise ConversionError(f"cannot read {path}: {error.strerror or error}; check the path") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, TokenError):
        advice = "save an array of numbers with numpy.save"
        raise ConversionError(
            f"{path} is damaged, holds Python objects, or is no .npy or .npz file; {advice}"
        ) from None


def read_array(path: str, name: str) -> Array:
    """The array for the tensor `name`: the file's only one, or the one of that name."""
    arrays = read_arrays(path)
    if isinstance(arrays, np.ndarray):
        return arrays
    for key, array in arrays.items():
        if len(arrays) == 1 or key.removesuffix(":0") == name.removesuffix(":0"):
            return array
    raise ConversionError(f"{path} holds {list(arrays)}, but no array {name!r}; save it under that name")


def write_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    with replacing(path) as file:
        if Path(path).suffix.lower() == ".npy":
            np.save(file, next(iter(arrays.values())))
            return
        # numpy.savez would take an output named "file" for its own argument.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
