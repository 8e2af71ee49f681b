import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.framework import op_def_pb2, tensor_pb2, types_pb2
from tensorflow.python.framework import op_def_registry

from tf2ir import ConversionError
from tf2ir.frontend.tf_graph.evaluation.functions import RESULT_NAMES
from tf2ir.frontend.tf_graph.sources.tensors import decode_dtype, decode_tensor
from tf2ir.frontend.tf_graph.translators import built_in_translators
from tf2ir.ir.tensor_type import DTYPES
from tf2ir.wire.tensorflow_schema import DATA_TYPES, message_class


def decoded(proto):
    return decode_tensor(message_class("TensorProto").FromString(proto.SerializeToString()))


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_every_way_to_store_a_tensor(dtype):
    low, high = (
        (False, True)
        if dtype.kind == "b"
        else (-1.5, 0.1)
        if dtype.kind == "f"
        else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    values = np.array([[low, high, low], [high, high, low]], dtype)
    protos = [tf.make_tensor_proto(value) for value in (values, values[0, 1], values[:0])]
    protos.append(tf.make_tensor_proto(values[0, :2], dtype, [2, 3]))
    protos.append(tensor_pb2.TensorProto(dtype=protos[0].dtype, tensor_shape=protos[0].tensor_shape))
    for proto in protos:
        array = decoded(proto)
        np.testing.assert_array_equal(array, tf.make_ndarray(proto), strict=True)
        assert not array.flags.writeable


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dtype: DT_FLOAT tensor_shape { dim { size: 2 } } tensor_content: 'abcd'", "4 bytes do not make"),
        ("dtype: DT_FLOAT float_val: [1, 2]", "lists 2 values"),
        ("dtype: DT_FLOAT tensor_shape { dim { size: -1 } }", "unknown shape"),
        ("dtype: DT_FLOAT tensor_shape {" + " dim { size: 1 }" * 70 + "}", "limit is 32"),
        ("dtype: DT_FLOAT tensor_shape { dim { }" + " dim { size: 4000000000 }" * 3 + "}", "impossible shape"),
        ("dtype: DT_STRING", "string"),
    ],
)
def test_a_bad_tensor_is_refused(text, cause):
    with pytest.raises(ConversionError, match=cause):
        decoded(text_format.Parse(text, tensor_pb2.TensorProto()))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_constants(dtype):
    values = np.array([1 + 2j, -3j, -3j], dtype)
    for proto in (tf.make_tensor_proto(values), tf.make_tensor_proto(values[:2], shape=[3])):
        np.testing.assert_array_equal(decoded(proto), values, strict=True)


def test_data_types_have_tensorflows_numbers():
    assert [types_pb2.DataType.Value(f"DT_{name}") for name in DATA_TYPES] == list(range(len(DATA_TYPES)))
    assert decode_dtype(types_pb2.DT_QUINT8) == np.uint8
    assert decode_dtype(types_pb2.DT_HALF_REF) == np.float16


def test_the_order_of_results_is_known_for_every_op_that_has_several():
    for op in {*built_in_translators(), *RESULT_NAMES}:
        results = (op_def_registry.get(op) or op_def_pb2.OpDef()).output_arg
        if op in RESULT_NAMES or len(results) > 1 or any(r.number_attr or r.type_list_attr for r in results):
            assert tuple(result.name for result in results) == RESULT_NAMES.get(op, ())[: len(results)], op
