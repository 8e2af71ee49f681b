"""Writes a GraphDef as a TensorFlow.js model."""

import json

import tensorflow as tf
from google.protobuf.json_format import MessageToDict

SIGNATURE = {"inputs": {"photo": {"name": "x:0"}, "gone": {"name": "gone:0"}}, "outputs": {"edges": {"name": "y:0"}}}


def write_model(folder, graph_def, stored=None, shard_size=50):
    """What TensorFlow.js's converter writes. `stored` gives the quantisation and the stored values of some weights."""
    entries, data = [], b""
    for node in [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]:
        if node.op == "Const":
            tensor = node.attr["value"].tensor
            value = tf.make_ndarray(tensor)
            tensor.CopyFrom(type(tensor)(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape))
            dtype = {"f": "float32", "i": "int32", "b": "bool", "O": "string"}[value.dtype.kind]
            entries.append({"name": node.name, "shape": value.shape, "dtype": dtype})
            if node.name in (stored or {}):
                entries[-1]["quantization"], value = stored[node.name]
                data += value.tobytes()
            elif dtype == "string":
                data += b"".join(len(text).to_bytes(4, "little") + text for text in value.flat)
            else:
                data += value.astype(dtype).tobytes()
    shards = {
        f"shard{k}.bin": data[start : start + shard_size] for k, start in enumerate(range(0, len(data), shard_size))
    }
    for name, content in shards.items():
        (folder / name).write_bytes(content)
    manifest = [{"paths": list(shards), "weights": entries}]
    model = {"modelTopology": MessageToDict(graph_def), "weightsManifest": manifest, "signature": SIGNATURE}
    (folder / "model.json").write_text(json.dumps(model))
    return folder / "model.json"
