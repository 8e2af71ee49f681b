"""From a graph in any layout to an ONNX model, in memory or in a file."""

import io
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tf2ir.export.files import Written, replacing
from tf2ir.export.onnx_format.encoding import encode
from tf2ir.export.onnx_format.records import GraphRecord, to_records
from tf2ir.export.onnx_format.signed_weights import with_signed_weights
from tf2ir.export.onnx_format.targets import DEFAULT_OPSET, onnx_target
from tf2ir.export.onnx_format.workarounds.tensorrt_limits import refuse_for_tensorrt
from tf2ir.ir import ConversionError, Graph
from tf2ir.ir.pieces import byte_count, write_pieces
from tf2ir.passes import move_boundary
from tf2ir.passes.decompose import lower
from tf2ir.wire.protobuf import MAX_MESSAGE_BYTES

if TYPE_CHECKING:
    import onnx


def to_onnx(
    graph: Graph,
    opset: int = DEFAULT_OPSET,
    inputs_as_nchw: Sequence[str] = (),
    outputs_as_nchw: Sequence[str] = (),
    qdq: bool = False,
    inputs_as_nhwc: Sequence[str] = (),
    outputs_as_nhwc: Sequence[str] = (),
    target: str | None = None,
) -> "onnx.ModelProto":
    """The graph as an ONNX model.

    The named inputs and outputs become channels first, or last. `qdq` writes 8-bit fake quantization as
    QuantizeLinear and DequantizeLinear pairs. `target` names the one engine that is to run the model, or is
    "standard" for no engine's workarounds. Without it the model is portable.
    """
    moved = move_boundary(graph, inputs_as_nchw, outputs_as_nchw, inputs_as_nhwc, outputs_as_nhwc)
    pieces, _ = encode(_model(moved, opset, qdq, target), opset)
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
    path: Path,
    opset: int = DEFAULT_OPSET,
    qdq: bool = False,
    target: str | None = None,
    without: Collection[str] = (),
) -> Written:
    """Write what `to_onnx` gives to a file. Past 2 GB the weights go to the same name with `.data` added."""
    model = _model(graph, opset, qdq, target, without)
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
    return Written.of(graph, files, (node.op_type for node in model.all_nodes()))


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


def _model(graph: Graph, opset: int, qdq: bool, target: str | None, without: Collection[str] = ()) -> GraphRecord:
    chosen = onnx_target(opset, qdq, target).without(without)
    lowered = lower(graph, chosen)
    if "refuse_for_tensorrt" in chosen.switches:
        refuse_for_tensorrt(lowered, opset)
    model = to_records(lowered, {name: node.type for name, node in graph.outputs.items()}, chosen.switches)
    return with_signed_weights(model) if "signed_weights_where_exact" in chosen.switches else model
