"""From a graph in any layout to an ONNX model, in memory or in a file."""

import io
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tf2ir.export.files import replacing
from tf2ir.export.onnx_format.encoding import encode
from tf2ir.export.onnx_format.naming import to_records
from tf2ir.export.onnx_format.records import IR_VERSIONS, GraphRecord
from tf2ir.export.onnx_format.rules import lower
from tf2ir.ir import ConversionError, Graph, TensorType
from tf2ir.ir.errors import Option, Remedy, UsageError
from tf2ir.passes import move_boundary, normalize_layout
from tf2ir.wire.protobuf import byte_count, write_pieces

if TYPE_CHECKING:
    import onnx

DEFAULT_OPSET = 18
MAX_MESSAGE_BYTES = 2**31 - 1024
"""Protobuf's readers stop just short of 2 GB."""


@dataclass(frozen=True)
class OnnxSummary:
    """What was written: the boundary's types, each ONNX op's count from the commonest, and the model's file first."""

    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    op_counts: Mapping[str, int]
    files: tuple[Path, ...]


def to_onnx(
    graph: Graph,
    opset: int = DEFAULT_OPSET,
    inputs_as_nchw: Sequence[str] = (),
    outputs_as_nchw: Sequence[str] = (),
    qdq: bool = False,
    inputs_as_nhwc: Sequence[str] = (),
    outputs_as_nhwc: Sequence[str] = (),
) -> "onnx.ModelProto":
    """The graph as an ONNX model.

    The named inputs and outputs become channels first, or last. `qdq` writes 8-bit fake quantization as
    QuantizeLinear and DequantizeLinear pairs.
    """
    pieces, _ = encode(
        _model(graph, opset, qdq, inputs_as_nchw, outputs_as_nchw, inputs_as_nhwc, outputs_as_nhwc), opset
    )
    if (size := byte_count(pieces)) > MAX_MESSAGE_BYTES:
        raise ConversionError(
            f"the model takes {size:,} bytes, and one ONNX message holds at most 2 GB; "
            "tf2ir.save(graph, 'model.onnx') writes the weights to a file beside it"
        )
    import onnx

    buffer = io.BytesIO()
    write_pieces(buffer, pieces)
    return onnx.ModelProto.FromString(buffer.getvalue())


def write_onnx(
    graph: Graph,
    path: str | os.PathLike[str],
    opset: int = DEFAULT_OPSET,
    inputs_as_nchw: Sequence[str] = (),
    outputs_as_nchw: Sequence[str] = (),
    qdq: bool = False,
    inputs_as_nhwc: Sequence[str] = (),
    outputs_as_nhwc: Sequence[str] = (),
) -> OnnxSummary:
    """Write what `to_onnx` gives to a file. Past 2 GB the weights go to the same name with `.data` added."""
    model = _model(graph, opset, qdq, inputs_as_nchw, outputs_as_nchw, inputs_as_nhwc, outputs_as_nhwc)
    path = Path(path)
    files: tuple[Path, ...] = (path,)
    pieces, data = encode(model, opset)
    if byte_count(pieces) > MAX_MESSAGE_BYTES:
        files += _data_paths(path)
        pieces, data = encode(model, opset, files[1].name)
    with replacing(path) as file:
        write_pieces(file, pieces)
        file.flush()  # a full disk must show before the old weights are replaced
        for data_path in files[1:2]:
            with replacing(data_path, like=path) as data_file:
                write_pieces(data_file, data)
        for link in files[2:]:
            link.unlink(missing_ok=True)
            link.symlink_to(os.path.relpath(files[1], link.parent.resolve()))
    op_counts = dict(Counter(node.op_type for node in model.all_nodes()).most_common())
    return OnnxSummary(model.inputs, model.outputs, op_counts, files)


def _data_paths(path: Path) -> tuple[Path, ...]:
    """The weights belong beside the file itself. Runtimes seek them beside the path that they get, so a link that
    is in another folder needs a link to them too."""
    target = Path(os.path.realpath(path)) if path.is_symlink() else path
    data = target.with_name(f"{target.name}.data")
    if data.parent.resolve() == path.parent.resolve():
        return (data,)
    link = path.with_name(data.name)
    if target.name != path.name and link.exists() and link.resolve() != data:
        raise ConversionError(f"cannot write {path}: {link} would be taken for its weights; write to {target} instead")
    return data, link


def _model(graph: Graph, opset: int, qdq: bool, *moved_ends: Sequence[str]) -> GraphRecord:
    if not isinstance(opset, int) or opset not in IR_VERSIONS:
        oldest, newest = min(IR_VERSIONS), max(IR_VERSIONS)
        nearest = min(max(opset, oldest), newest) if isinstance(opset, int) else DEFAULT_OPSET
        remedy = Remedy("use ", Option("opset", nearest))
        raise UsageError(f"opset {opset!r} cannot be written, only {oldest} to {newest}", remedy=remedy)
    graph = normalize_layout(move_boundary(graph, *moved_ends), "NCHW")
    return to_records(lower(graph, opset, qdq), {name: node.type for name, node in graph.outputs.items()})
