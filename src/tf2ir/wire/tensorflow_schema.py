"""The parts of TensorFlow's protobuf messages that a converter reads.

They live in a private descriptor pool, so that they load without TensorFlow and do not clash with it. Field names
and numbers are TensorFlow's: the text format needs them, and its own messages can stand in for these.
"""

from functools import cache
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, message_factory

Proto: TypeAlias = Any
"""A message of this schema or of TensorFlow's own."""

_DATA_TYPES = """
    INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 BFLOAT16 QINT16 QUINT16
    UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2 FLOAT8_E4M3FN FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ
    FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2 FLOAT4_E2M1FN
"""
DATA_TYPES = _DATA_TYPES.split()
REFERENCE_OFFSET = 100  # DT_FLOAT_REF is DT_FLOAT plus this

# A field is name:number:type. Before the type, * marks a list, @ a map from strings, and | the oneof `value`.
_MESSAGES = {
    "GraphDef": "node:1:*NodeDef library:2:FunctionLibrary versions:4:Versions",
    "Versions": "producer:1:int32",
    "NodeDef": "name:1:string op:2:string input:3:*string attr:5:@AttrValue",
    "AttrValue": """
        list:1:|ListValue s:2:|bytes i:3:|int64 f:4:|float b:5:|bool type:6:|DataType shape:7:|Shape
        tensor:8:|TensorProto placeholder:9:|string func:10:|NameAttrList""",
    "ListValue": """
        s:2:*bytes i:3:*int64 f:4:*float b:5:*bool type:6:*DataType shape:7:*Shape tensor:8:*TensorProto
        func:9:*NameAttrList""",
    "NameAttrList": "name:1:string attr:2:@AttrValue",
    "Shape": "dim:2:*Dim unknown_rank:3:bool",
    "Dim": "size:1:int64",
    "ConvDimensionNumbers": """
        kernel_input:3:int64 kernel_output:4:int64 kernel_spatial:6:*int64 input_batch:7:int64 input_feature:8:int64
        output_batch:9:int64 output_feature:10:int64 input_spatial:11:*int64 output_spatial:12:*int64""",
    # `span` is not TensorFlow's: it stands for a `tensor_content` that was left in the file.
    "TensorProto": """
        dtype:1:DataType tensor_shape:2:Shape tensor_content:4:bytes float_val:5:*float double_val:6:*double
        int_val:7:*int32 string_val:8:*bytes int64_val:10:*int64 bool_val:11:*bool half_val:13:*int32
        scomplex_val:9:*float dcomplex_val:12:*double uint32_val:16:*uint32 uint64_val:17:*uint64
        span:1000:Extent""",
    "Extent": "start:1:int64 length:2:int64",
    "FunctionLibrary": "function:1:*FunctionDef",
    "FunctionDef": "signature:1:OpDef node_def:3:*NodeDef ret:4:@string control_ret:6:@string",
    "OpDef": "name:1:string input_arg:2:*ArgDef output_arg:3:*ArgDef",
    "ArgDef": "name:1:string number_attr:5:string type_list_attr:6:string",
    "SavedModel": "meta_graphs:2:*MetaGraphDef",
    "MetaGraphDef": """
        meta_info_def:1:MetaInfo graph_def:2:GraphDef saver_def:3:SaverDef collection_def:4:@Collection
        signature_def:5:@SignatureDef asset_file_def:6:*AssetFile object_graph_def:7:SavedObjectGraph""",
    "MetaInfo": "stripped_op_list:2:OpList tags:4:*string",
    "OpList": "op:1:*OpDef",
    "SaverDef": "restore_op_name:3:string",
    "Collection": "node_list:1:NodeList any_list:5:AnyList",
    "AnyList": "value:1:*Packed",
    "Packed": "value:2:bytes",
    "AssetFile": "tensor_info:1:TensorInfo filename:2:string",
    "NodeList": "value:1:*string",
    "SignatureDef": "inputs:1:@TensorInfo outputs:2:@TensorInfo",
    "TensorInfo": "name:1:string dtype:2:DataType tensor_shape:3:Shape",
    "SavedObjectGraph": "concrete_functions:2:@SavedFunction",
    "SavedFunction": "bound_inputs:2:*int32",
    "TrackableObjectGraph": "nodes:1:*TrackableObject",
    "TrackableObject": "attributes:2:*SerializedTensor",
    "SerializedTensor": "name:1:string checkpoint_key:3:string",
    "BundleHeader": "num_shards:1:int32 endianness:2:int32",
    "BundleEntry": """
        dtype:1:DataType shape:2:Shape shard_id:3:int32 offset:4:int64 size:5:int64 crc32c:6:fixed32 slices:7:*Slice""",
    "Slice": "extent:1:*Extent",
    "CheckpointState": "model_checkpoint_path:1:string",
}

_Field = descriptor_pb2.FieldDescriptorProto


def message_class(name: str) -> Any:
    """The class of the message with this name."""
    return _classes()[f"tf2ir.{name}"]


@cache
def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="tf2ir.proto", package="tf2ir", syntax="proto3")
    data_type = file.enum_type.add(name="DataType")
    for number, name in enumerate(DATA_TYPES):
        data_type.value.add(name=f"DT_{name}", number=number)
        data_type.value.add(name=f"DT_{name}_REF", number=number + REFERENCE_OFFSET)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in fields.split():
            _add_field(message, *field.split(":"))
    return message_factory.GetMessages([file])


def _add_field(message: descriptor_pb2.DescriptorProto, name: str, number: str, spec: str) -> None:
    mark, kind = spec[0], spec.lstrip("*@|")
    label = _Field.LABEL_REPEATED if mark in "*@" else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=int(number), label=label)
    if mark == "@":
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _add_field(entry, "key", "1", "string")
        _add_field(entry, "value", "2", kind)
        kind = f"{message.name}.{entry.name}"
    elif mark == "|":
        if not message.oneof_decl:
            message.oneof_decl.add(name="value")
        field.oneof_index = 0
    if kind.islower():
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    else:
        field.type = _Field.TYPE_ENUM if kind == "DataType" else _Field.TYPE_MESSAGE
        field.type_name = f".tf2ir.{kind}"
