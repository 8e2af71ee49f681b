""".keras files of Keras 2 and 3, zipped or as a folder: the config, and the weights in a tree of attributes."""

import re
import shutil
import zipfile
import zlib
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tf2ir.frontend.keras.config import VOCABULARY, parse_layer
from tf2ir.frontend.keras.files.hdf5 import Hdf5, open_hdf5
from tf2ir.frontend.keras.files.saved import MAX_CONFIG_BYTES, Allowance, Saved, parse_json
from tf2ir.frontend.keras.weights import Binder
from tf2ir.frontend.keras.writer import Writer
from tf2ir.ir import ConversionError

CONFIG, METADATA, WEIGHTS = MEMBERS = "config.json", "metadata.json", "model.weights.h5"
_ONLY_FOR_TRAINING = re.compile(r"_?(optimizer|compile_metrics|compiled_loss|metrics)\b")


def read_archive(path: Path, custom: Container[str]) -> Saved:
    with unpacked(path) as folder:
        writer = Writer(str(_read_json(folder / METADATA)["keras_version"]))
        model = parse_layer(_read_json(folder / CONFIG), writer)
        size = (folder / WEIGHTS if path.is_dir() else path).stat().st_size
        with open_hdf5(folder / WEIGHTS, Allowance(size)) as file:
            tree = _tree(file)
    for name, text in _vocabularies(path):
        _branch(tree, name.split("/")[:-1])[VOCABULARY] = text
    Binder(writer, custom).from_tree(model, tree)
    return Saved(path, "archive", writer, model)


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A folder that holds the members. HDF5 seeks all over its file, which is slow inside an archive."""
    if path.is_dir():
        _require_members([file.name for file in path.iterdir()])
        yield path
        return
    with TemporaryDirectory() as folder:
        with _opened(path) as archive:
            _extract(archive, Path(folder), Allowance(path.stat().st_size))
        yield Path(folder)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ConversionError(f"it is not a Keras file, or is cut short or damaged: {error}") from None


def _extract(archive: zipfile.ZipFile, folder: Path, allowance: Allowance) -> None:
    """The members may lie in a folder, if that was zipped by hand. None gives more bytes than it declares."""
    outermost_last = sorted(archive.infolist(), key=lambda member: -len(member.filename))
    members = {re.split(r"[/\\]", member.filename)[-1]: member for member in outermost_last}
    _require_members(members)
    allowance.take(sum(members[name].file_size for name in MEMBERS))
    for name in MEMBERS:
        with archive.open(members[name]) as source, (folder / name).open("wb") as target:
            shutil.copyfileobj(source, target, 1 << 20)


def _require_members(names: Container[str]) -> None:
    for name in MEMBERS:
        if name not in names:
            raise ConversionError(f"it holds no {name}; save the model again with model.save('model.keras')")


def _read_json(path: Path) -> Any:
    with path.open("rb") as file:
        return parse_json(file.read(min(path.stat().st_size, MAX_CONFIG_BYTES + 1)))


def _vocabularies(path: Path) -> Iterator[tuple[str, bytes]]:
    """A lookup layer that was adapted keeps its vocabulary in `assets`, under the path of its weights."""
    if path.is_dir():
        for file in (path / "assets").rglob(VOCABULARY):
            if not file.resolve().is_relative_to(path.resolve()):
                raise ConversionError(f"its {VOCABULARY} lies outside the model's folder; copy it in")
            yield file.relative_to(path / "assets").as_posix(), file.read_bytes()
        return
    allowance = Allowance(path.stat().st_size)
    with _opened(path) as archive:
        for member in archive.infolist():
            name = member.filename.replace("\\", "/").partition("assets/")[2]
            if name.endswith(f"/{VOCABULARY}"):
                allowance.take(member.file_size)
                yield name, archive.read(member)


def _branch(tree: dict[str, Any], folders: list[str]) -> dict[str, Any]:
    for folder in folders:
        tree = tree.setdefault(folder, {})
    return tree


def _tree(file: Hdf5) -> dict[str, Any]:
    """On Windows, Keras has joined the names with backslashes."""
    tree: dict[str, Any] = {}
    for path in file.paths:
        if _ONLY_FOR_TRAINING.match(path):
            continue
        *folders, name = re.split(r"[/\\]", path)
        branch = _branch(tree, folders)
        array = file.array(path) if folders[-1:] == ["vars"] else None
        branch.setdefault(name, {} if array is None else array)
    return tree
