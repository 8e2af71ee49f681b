"""The arrays in an HDF5 file. Nothing is read that lies in another file."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tf2ir.frontend.keras.files.saved import Allowance
from tf2ir.ir import ConversionError
from tf2ir.ir.buffer_donation import DonatedBytes
from tf2ir.ir.tensor_type import Array

_SAVE_AGAIN = "which is never followed; save the model again with Keras"


class Hdf5:
    """`paths` holds every group and dataset that is reached without a link."""

    def __init__(self, file: Any, allowance: Allowance) -> None:
        self.file, self._allowance = file, allowance
        links: list[tuple[bytes, int]] = []
        file.id.links.visit(lambda name, info: links.append((name, info.type)), info=True)
        for name, kind in links:
            if kind not in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT):
                raise ConversionError(f"{text(name)!r} is an external link to another file, {_SAVE_AGAIN}")
        self.paths = {text(name): name for name, kind in links if kind == h5py.h5l.TYPE_HARD}

    def attributes(self, path: str) -> Any:
        return self.file[self.paths[path]].attrs if path in self.paths else {}

    def array(self, path: str) -> Array | None:
        """None for a group, or for a dataset that holds no numbers."""
        if path not in self.paths:
            raise ConversionError(f"its weight {path!r} is missing; save the model again")
        dataset = h5py.h5o.open(self.file.id, self.paths[path])
        if not isinstance(dataset, h5py.h5d.DatasetID):
            return None
        storage, dtype, shape = dataset.get_create_plist(), dataset.dtype, dataset.shape
        if storage.get_external_count() or storage.get_layout() == h5py.h5d.VIRTUAL:
            kind = "has external storage" if storage.get_external_count() else "is a virtual dataset"
            raise ConversionError(f"its weight {path!r} {kind}, and lies in another file, {_SAVE_AGAIN}")
        is_bfloat16 = dtype.kind == "V" and dtype.itemsize == 2
        if shape is None or (dtype.kind not in "biuf" and not is_bfloat16):
            return None
        self._allowance.take(size := math.prod(shape) * dtype.itemsize)
        array: Array = np.asarray(DonatedBytes(size, np.uint8)).view(dtype.newbyteorder("=")).reshape(shape)
        if size:
            dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, array, dataset.get_type() if is_bfloat16 else None)
        return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32) if is_bfloat16 else array


def text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


@contextmanager
def open_hdf5(path: Path, allowance: Allowance) -> Iterator[Hdf5]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield Hdf5(file, allowance)
    except (OSError, RuntimeError, KeyError) as error:
        if isinstance(error, PermissionError) or (isinstance(error, KeyError) and "nable to" not in str(error)):
            raise
        raise ConversionError(f"it is not a Keras file, or is cut short or damaged: {str(error)[:200]}") from None
