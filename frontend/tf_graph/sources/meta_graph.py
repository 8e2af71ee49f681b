"""MetaGraphs, as SavedModels and checkpoints hold them: their signatures, and the value of each variable."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from google.protobuf.message import DecodeError

from tf2ir.frontend.tf_graph.sources.bundle import Bundle
from tf2ir.frontend.tf_graph.sources.model import PIN_IT, Endpoint, Model, NodeDef, Signature, Tensor, in_natural_order
from tf2ir.frontend.tf_graph.sources.structure import ASSIGNMENT_OPS, CALL_OPS, VARIABLE_OPS, is_state_update
from tf2ir.frontend.tf_graph.sources.tensors import Array, decode_shape
from tf2ir.ir.errors import ConversionError, Option, Remedy
from tf2ir.ir.reachability import closure
from tf2ir.wire.tensorflow_schema import Proto, message_class

_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


def choose_meta_graph(saved_model: Proto, tag: str | None) -> Proto:
    """The graph whose tags are these, separated by commas; without any, the one tagged `serve` or the only one."""
    graphs = saved_model.meta_graphs
    if not graphs:
        raise ConversionError("the SavedModel holds no graph")
    wanted = set(filter(None, ("serve" if tag is None else tag).split(",")))
    for graph in graphs:
        if set(graph.meta_info_def.tags) == wanted or (tag is None and len(graphs) == 1):
            return graph
    listed = ", ".join(repr(",".join(graph.meta_info_def.tags)) for graph in graphs)
    raise ConversionError(
        f"no graph is tagged {tag or 'serve'!r}", remedy=Remedy(f"choose from {listed} with ", Option("tag"))
    )


def describe(model: Model, meta_graph: Proto, bundle: Bundle) -> None:
    """Give a model the op definitions, signatures, variables and assets of its MetaGraph."""
    model.op_defs = {op.name: op for op in meta_graph.meta_info_def.stripped_op_list.op}
    signatures = meta_graph.signature_def
    model.has_objects = has_objects = meta_graph.HasField("object_graph_def")
    make = Signature.of_function if has_objects else Signature
    model.signatures = {
        key: make(_endpoints(signatures[key].inputs), _endpoints(signatures[key].outputs))
        for key in sorted(signatures)
        if not key.startswith("__saved_model_")
    }
    model.checkpoint, model.assets = bundle.read, dict(_assets(meta_graph))
    # A checkpoint has no init op, so its user runs the tables' own.
    initializers = [*_init_ops(meta_graph)] or _collection(meta_graph, "table_initializer").node_list.value
    roots = [*initializers, meta_graph.saver_def.restore_op_name]
    model.loading_ops = [Tensor.parse(name).node for name in roots if name]
    if has_objects:
        objects = dict(_bind_by_position(model, meta_graph.object_graph_def.concrete_functions))
        model.variables = {name: partial(bundle.read_object, node_id) for name, node_id in objects.items()}
        bundle.read_objects_ahead(objects.values())
        return
    for name, key, part, reshapes in _checkpoint_keys(model, meta_graph):
        model.variables[name] = partial(_restore, bundle, key, part, model.nodes.get(name) if reshapes else None)
    updated = set()
    for node in _ancestors(model, _init_ops(meta_graph)):
        if is_state_update(node.op) and node.inputs:
            variable = node.inputs[0].node
            if node.op in ASSIGNMENT_OPS and variable not in updated:
                model.initial_values[variable] = node.inputs[-1]
            else:
                model.initial_values.pop(variable, None)
                model.variables[variable] = partial(_refuse_updated, node.name)
            updated.add(variable)


def _endpoints(infos: Mapping[str, Proto]) -> dict[str, Endpoint]:
    return in_natural_order({key: _endpoint(infos[key]) for key in infos})


def _endpoint(info: Proto) -> Endpoint:
    shape = decode_shape(info.tensor_shape) if info.HasField("tensor_shape") else None
    return Endpoint(Tensor.parse(info.name), info.dtype, shape)


def _bind_by_position(model: Model, functions: Proto) -> Iterator[tuple[str, int]]:
    """TensorFlow 2: a signature's call ends with the objects that its function captured. Names prove nothing."""
    for call in model.nodes.values():
        if call.op in CALL_OPS and "f" in call.attr and call.attr["f"].func.name in functions:
            captured = functions[call.attr["f"].func.name].bound_inputs
            for tensor, node_id in zip(reversed(call.inputs), reversed(captured), strict=False):
                if tensor.node in model.nodes and model.nodes[tensor.node].op in VARIABLE_OPS:
                    yield tensor.node, node_id


def _checkpoint_keys(model: Model, meta_graph: Proto) -> Iterator[tuple[str, bytes, bytes, bool]]:
    """TensorFlow 1: the saver says which key fills which variable. With no saver, keys are the variables' names."""
    nodes, restore_op = model.nodes, meta_graph.saver_def.restore_op_name
    if not restore_op:
        yield from ((node.name, node.name.encode(), b"", False) for node in nodes.values() if node.op in VARIABLE_OPS)
        return
    for node in _ancestors(model, [restore_op]):
        if node.op not in ASSIGNMENT_OPS or len(node.inputs) != 2:
            continue
        (variable, restored), reshapes = node.inputs, False
        for _ in range(5):  # the saver puts an Identity or two in between, and with `reshape=True` a Reshape
            if (between := nodes.get(restored.node)) and between.op in ("Identity", "Reshape") and between.inputs:
                restored, reshapes = between.inputs[0], reshapes or between.op == "Reshape"
        restore = nodes.get(restored.node)
        if restore and restore.op in ("RestoreV2", "RestoreSlice", "Restore") and len(restore.inputs) in (2, 3):
            key, part, *_ = *(_string_at(nodes.get(tensor.node), restored.port) for tensor in restore.inputs[1:]), b""
            yield variable.node, key, part, reshapes


def _restore(bundle: Bundle, key: bytes, part: bytes, reshaped_for: NodeDef | None) -> Array:
    value = _part_of(bundle.read(key), part) if part else bundle.read(key)
    if reshaped_for is None:
        return value
    shape = decode_shape(reshaped_for.required("shape").shape)
    sizes = [size for size in shape or () if size is not None]
    if tuple(sizes) != shape or math.prod(sizes) != value.size:
        raise ConversionError(f"the saver cannot reshape the stored {list(value.shape)} to its shape {shape}")
    return value.reshape(sizes)


def _part_of(whole: Array, part: bytes) -> Array:
    """For a partition of a variable, `part` is the whole shape and then a slice: `8 4 0,2:-`."""
    extents = [re.fullmatch(rb"-|(\d{1,18}),(\d{1,18})", extent) for extent in part.split(b" ")[-1].split(b":")]
    region = [slice(int(e[1]), int(e[1]) + int(e[2])) if e[1] else slice(None) for e in extents if e]
    if not len(region) == len(extents) == whole.ndim:
        raise ConversionError(f"the saver's slice {part!r} does not fit the stored shape {list(whole.shape)}")
    return whole[tuple(region)]


def _string_at(node: NodeDef | None, index: int) -> bytes:
    listed = node.attr["value"].tensor.string_val if node and "value" in node.attr else []
    return listed[min(index, len(listed) - 1)] if listed else b""


def _init_ops(meta_graph: Proto) -> Iterator[str]:
    if _INIT_SIGNATURE in meta_graph.signature_def:
        yield from (info.name for info in meta_graph.signature_def[_INIT_SIGNATURE].outputs.values())
    for name in _INIT_COLLECTIONS:
        yield from _collection(meta_graph, name).node_list.value


def _collection(meta_graph: Proto, name: str) -> Proto:
    return meta_graph.collection_def.get(name) or message_class("Collection")()


def _assets(meta_graph: Proto) -> Iterator[tuple[str, str]]:
    """TensorFlow 1 lists its assets in a collection."""
    packed = _collection(meta_graph, "saved_model_assets").any_list.value
    try:
        listed = [*meta_graph.asset_file_def, *(message_class("AssetFile").FromString(item.value) for item in packed)]
    except DecodeError:
        raise ConversionError("its list of assets is damaged") from None
    return ((Tensor.parse(asset.tensor_info.name).node, asset.filename) for asset in listed)


def _refuse_updated(assignment: str) -> Array:
    raise ConversionError(f"it is updated by {assignment!r} when the SavedModel is loaded", remedy=PIN_IT)


def _ancestors(model: Model, names: Iterable[str]) -> Iterator[NodeDef]:
    def before(name: str) -> list[str]:
        node = model.nodes.get(name)
        return [*node.controls, *(tensor.node for tensor in node.inputs)] if node else []

    found = closure((Tensor.parse(name).node for name in names), before)
    return (model.nodes[name] for name in found if name in model.nodes)
