"""TensorFlow.js graph models: a GraphDef as JSON, whose constants are in shards beside it."""

import base64
import json
import math
from pathlib import Path
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError

from tf2ir.frontend.tf_graph.sources.model import DEFAULT_SIGNATURE, Endpoint, Model, Signature, Tensor
from tf2ir.frontend.tf_graph.sources.stored import OLD_TFJS_GRAPH
from tf2ir.frontend.tf_graph.sources.structure import PLACEHOLDER_OPS
from tf2ir.frontend.tf_graph.sources.tensors import decode_shape, dtype_name, weight_dtype
from tf2ir.frontend.tf_graph.sources.tfjs_semantics import rewrite_ops, widen_dtypes
from tf2ir.frontend.tf_graph.sources.tfjs_weights import read_weights, unpacked
from tf2ir.ir.errors import ConversionError, blaming, damage
from tf2ir.wire.tensorflow_schema import Proto, message_class

FORMAT = "TensorFlow.js"
MAX_JSON_BYTES = 256 << 20
_LARGEST_FLOAT = 3.4028235e38, 3.4028234663852886e38
OLD_MANIFEST = "weights_manifest.json"


def read_tfjs(path: Path, label: str) -> Model:
    graph_def = message_class("GraphDef")()
    stated = fill_graph_def(path, graph_def)
    model = Model(label, FORMAT, graph_def)
    with damage("its signature", json_format.Error):
        signature = stated.get("signature") or (stated.get("userDefinedMetadata") or {}).get("signature") or {}
        inputs, outputs = (_endpoints(model, signature.get(side) or {}) for side in ("inputs", "outputs"))
    # The converter leaves in the signature what it has frozen or taken out of the graph.
    nodes = model.nodes
    inputs = {k: e for k, e in inputs.items() if e.tensor.node in nodes and nodes[e.tensor.node].op in PLACEHOLDER_OPS}
    if outputs:
        model.signatures = {DEFAULT_SIGNATURE: Signature(inputs, outputs)}
    return model


def fill_graph_def(path: Path, graph_def: Proto) -> Any:
    """Read the graph with its weights into an empty message, ours or TensorFlow's, and give the rest of the JSON.

    Its ops then mean what they do in TensorFlow.
    """
    if path.name == OLD_TFJS_GRAPH:
        stated = {"weightsManifest": _read_json(path.with_name(OLD_MANIFEST))}
        with damage("its graph", json_format.Error, DecodeError):
            graph_def.ParseFromString(path.read_bytes())
    else:
        stated = _read_json(path)
        topology = _topology(stated)
        with damage("its graph", json_format.Error, DecodeError):
            json_format.ParseDict(topology, graph_def, ignore_unknown_fields=True)
    widen_dtypes(graph_def)
    weights = read_weights(path, stated.get("weightsManifest") or [])
    scopes = [("", graph_def.node), *((f"{f.signature.name}/", f.node_def) for f in graph_def.library.function)]
    for prefix, nodes in scopes:
        for node in nodes:
            if node.op == "Const":
                with blaming(f"node {node.name!r}"):
                    _fill(node.attr["value"].tensor, weights.get(prefix + node.name, weights.get(node.name)))
        rewrite_ops(nodes, is_function=bool(prefix))
    return stated


def _read_json(path: Path) -> Any:
    data = unpacked(path, MAX_JSON_BYTES + 1)
    if len(data) > MAX_JSON_BYTES:
        raise ConversionError(f"the limit for a JSON file is {MAX_JSON_BYTES >> 20} MiB")
    try:
        return json.loads(data, object_hook=_for_protobuf, parse_constant=str)
    except RecursionError:
        raise ConversionError("its JSON is nested too deeply to be a TensorFlow.js model") from None
    except ValueError as error:
        raise ConversionError(f"it is not JSON, or is cut short or damaged: {error}") from None


def _for_protobuf(item: dict[str, Any]) -> dict[str, Any]:
    """Early converters wrote a string as the list of its bytes. Protobuf refuses its own text for the largest float."""

    def encoded(value: Any) -> Any:
        is_bytes = isinstance(value, list) and value and all(type(byte) is int for byte in value)
        return base64.b64encode(bytes(value)).decode() if is_bytes else value

    if isinstance(item.get("s"), list):
        item["s"] = encoded([encoded(entry) for entry in item["s"]])
    if isinstance(item.get("f"), float) and abs(item["f"]) == _LARGEST_FLOAT[0]:
        item["f"] = math.copysign(_LARGEST_FLOAT[1], item["f"])
    return item


def _topology(stated: Any) -> Any:
    topology = stated.get("modelTopology") if isinstance(stated, dict) else None
    if not isinstance(topology, dict):
        raise ConversionError("it has no modelTopology; give the model.json of a TensorFlow.js graph model")
    return topology


def _fill(tensor: Proto, weight: Any) -> None:
    """The shards hold only 32-bit numbers and bools, whatever the graph's dtypes."""
    shape = decode_shape(tensor.tensor_shape)
    if weight is None:
        has_values = any(field.name.endswith(("_val", "_content")) for field, _ in tensor.ListFields())
        if not has_values and 0 not in (shape or ()):
            raise ConversionError("the weightsManifest has no value for it; convert the model to TensorFlow.js again")
    elif isinstance(weight, list):
        tensor.string_val[:] = weight
    elif shape != weight.shape and (weight.size != 1 or set(shape or ()) - {1}):
        raise ConversionError(f"its shape is {list(shape or ())}, but the weightsManifest says {list(weight.shape)}")
    else:
        dtype = weight_dtype(tensor.dtype)
        if dtype.kind != weight.dtype.kind and {dtype.kind, weight.dtype.kind} & {"f", "c"}:
            raise ConversionError(f"it is {dtype}, but the weightsManifest says {weight.dtype}")
        if dtype_name(tensor.dtype) == "bfloat16":
            raise ConversionError("TensorFlow.js has no bfloat16; convert the model that this one was made from")
        tensor.tensor_content = weight.astype(dtype, copy=False).tobytes()


def _endpoints(model: Model, infos: dict[str, Any]) -> dict[str, Endpoint]:
    found = {}
    for key, stated in infos.items():
        info = json_format.ParseDict(stated, message_class("TensorInfo")(), ignore_unknown_fields=True)
        tensor = Tensor.parse(info.name or key)
        shape = decode_shape(info.tensor_shape) if info.HasField("tensor_shape") else None
        # TensorFlow.js goes by the placeholder, and signatures are often edited by hand.
        if (node := model.nodes.get(tensor.node)) and node.op in PLACEHOLDER_OPS and "shape" in node.attr:
            shape = decode_shape(node.attr["shape"].shape) or shape
        dtype = node.attr["dtype"].type if node and "dtype" in node.attr else info.dtype
        found[key] = Endpoint(tensor, dtype, shape)
    return found
