"""Finds the model that a path means, tells its format from its content, and reads it."""

import mmap
import re
import sys
from itertools import islice
from pathlib import Path

from google.protobuf.message import DecodeError

from tf2ir.frontend.tf_graph.sources import scanning
from tf2ir.frontend.tf_graph.sources.bundle import Bundle
from tf2ir.frontend.tf_graph.sources.meta_graph import choose_meta_graph, describe
from tf2ir.frontend.tf_graph.sources.model import Model
from tf2ir.frontend.tf_graph.sources.sorted_table import is_table
from tf2ir.frontend.tf_graph.sources.stored import OLD_TFJS_GRAPH, Span, StoredFile, any_case, read_head
from tf2ir.ir.errors import ConversionError, near_names
from tf2ir.wire.protobuf import DELIMITED, VARINT
from tf2ir.wire.tensorflow_schema import Proto, message_class

MAX_TEXT_BYTES = 512 << 20

_HEAD = 4096
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_CHECKPOINT_PART = re.compile(r"\.(index|data-\d+-of-\d+)$", re.IGNORECASE)
_ONNX = "it is an ONNX model; give the TensorFlow model that it was made from"
_OTHER_FORMATS = {
    rb"PK\x03\x04": "it is a zip archive; unpack it, or if it is a Keras model, give it the suffix .keras",
    rb"\x1f\x8b|.{257}ustar": "it is an archive; unpack it first",
    rb"\xff\xfe|\xfe\xff": "it is UTF-16 text; save it as UTF-8",
    rb"(?i)\s*<(!doctype|html)": "it is a web page; download the raw file",
}


def locate(path: Path) -> Path:
    """The file that holds the graph, given that file, its folder, or a checkpoint's prefix or other part."""
    if path.is_dir():
        return _locate_in_folder(path)
    prefix = _CHECKPOINT_PART.sub("", path.name)
    if path.is_file() and path.name == "checkpoint":
        return _locate_in_folder(path.parent)
    if path.is_file() and prefix == path.name:
        if not is_table(path):
            return path
        prefix = re.sub(r"-\d{5}-of-\d{5}$", "", prefix)  # a V1 checkpoint, or a shard of one
        if not path.with_name(f"{prefix}.meta").is_file():
            raise ConversionError(f"it is a V1 checkpoint, which holds weights but no graph: {prefix}.meta is missing")
    if (graph := any_case(path.with_name(f"{prefix}.meta"))).is_file():
        return graph
    if path.with_name(f"{prefix}.index").is_file():
        raise ConversionError(
            f"this checkpoint holds weights but no graph: {prefix}.meta is missing. Give the SavedModel's folder, or "
            "restore the weights in Python and pass the model to tf2ir.convert"
        )
    if path.exists():
        raise ConversionError("it is not a regular file")
    siblings = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
    raise ConversionError(f"there is no such file or folder{near_names(path.name, siblings)}")


def _locate_in_folder(folder: Path) -> Path:
    files = {file.name.lower(): file for file in sorted(folder.iterdir()) if file.is_file()}
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if name in files:
            return files[name]
    if "checkpoint" in files:
        # The path in this file is often that of the machine which did the training.
        latest = re.split(r"[/\\]", _parse_text(files["checkpoint"], "CheckpointState").model_checkpoint_path)[-1]
        latest = latest.lower().partition("-?????-of-")[0]
        if part := files.get(f"{latest}.index") or files.get(f"{latest}.meta"):
            return locate(part)
    if "model.json" in files and not any(name.endswith(".meta") for name in files):
        return files["model.json"]
    graphs = [file for name, file in files.items() if name.endswith(".meta")]
    if len(graphs) == 1:
        return graphs[0]
    choices = [
        file.name
        for name, file in files.items()
        if name.endswith((".meta", ".pb", ".pbtxt", ".tflite", ".keras", ".h5", ".hdf5"))
    ]
    choices += sorted(file.parent.name for file in folder.glob("*/saved_model.pb*"))
    advice = f"; name one of {', '.join(choices[:10])}" if choices else ""
    raise ConversionError(f"the folder holds no saved_model.pb, no model.json and no single checkpoint{advice}")


def read_file(path: Path, label: str, tag: str | None) -> Model:
    """Read a GraphDef, a SavedModel or a checkpoint, in binary or as text."""
    stored = StoredFile(path)
    head = read_head(path, _HEAD)
    if path.suffix.lower() == ".json" or path.name == OLD_TFJS_GRAPH or re.match(rb"(\xef\xbb\xbf)?\s*\{", head):
        from tf2ir.frontend.tf_graph.sources.tfjs import read_tfjs

        return read_tfjs(path, label)
    for pattern, message in _OTHER_FORMATS.items():
        if re.match(pattern, head, re.DOTALL):
            raise ConversionError(message)
    # A binary graph shows a control character at once: the tag of its first node's op.
    is_text = not _CONTROL_CHARACTER.search(head)
    message, spans = (_parse_text(path, _kind_of_text(head)), []) if is_text else _parse_binary(path)
    stored.read_ahead(spans)
    if message.DESCRIPTOR.name == "GraphDef":
        model = Model(label, "text GraphDef" if is_text else "GraphDef", message, stored.read)
    elif message.DESCRIPTOR.name == "SavedModel":
        meta_graph = choose_meta_graph(message, tag)
        model = Model(label, "SavedModel", meta_graph.graph_def, stored.read)
        model.tags = [list(graph.meta_info_def.tags) for graph in message.meta_graphs]
        describe(model, meta_graph, Bundle(path.parent / "variables" / "variables"))
    else:
        model = Model(label, "checkpoint", message.graph_def, stored.read)
        describe(model, message, Bundle(path.with_suffix("")))
    model.path = path
    return model


def _kind_of_text(head: bytes) -> str:
    if re.search(rb"\b(saved_model_schema_version\s*:|meta_graphs\s*:?\s*\{)", head):
        return "SavedModel"
    return "MetaGraphDef" if re.search(rb"\b(meta_info_def|graph_def)\s*:?\s*\{", head) else "GraphDef"


def _parse_text(path: Path, kind: str) -> Proto:
    from google.protobuf import text_format

    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ConversionError(f"the limit for a text file is {MAX_TEXT_BYTES >> 20} MiB; save the graph in binary")
    try:
        return text_format.Parse(path.read_text("utf-8-sig"), message_class(kind)(), allow_unknown_field=True)
    except RecursionError:
        cause = f"it is nested past the limit of Python's stack, {sys.getrecursionlimit():,} calls"
    except (text_format.ParseError, ValueError) as error:
        cause = str(error)[:200]
    raise ConversionError(f"it is not a TensorFlow graph in UTF-8 text, or is cut short or damaged: {cause}")


def _parse_binary(path: Path) -> tuple[Proto, list[Span]]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return scanning.parse_without_weights(data, _kind_of_binary(data, path))
        except (DecodeError, RecursionError, UnicodeDecodeError) as error:  # the last two, from protobuf in pure Python
            if "MaxDepth" in str(error) or isinstance(error, RecursionError):
                raise ConversionError("its messages are nested past protobuf's limit of 100 levels") from None
            raise ConversionError(f"it is not a TensorFlow model, or is cut short or damaged: {error}") from None


def _kind_of_binary(data: scanning.Bytes, path: Path) -> str:
    """A SavedModel and an ONNX model open with a version number; only ONNX has a field 7, its graph."""
    leading = [(field.number, field.wire_type) for field in islice(scanning.fields(data, 0, len(data)), 8)]
    if leading[0] == (1, VARINT):
        if (7, DELIMITED) in leading:
            raise ConversionError(_ONNX)
        return "SavedModel"
    has_saver = (3, DELIMITED) in leading
    return "MetaGraphDef" if has_saver or path.suffix.lower() == ".meta" else "GraphDef"
