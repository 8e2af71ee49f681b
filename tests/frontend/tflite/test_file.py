"""The forms in which files store things, and files that are damaged."""

import functools
import inspect
import itertools
import re
import subprocess
import sys

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tf2ir
from tests.frontend.tflite import control_files, custom_files, op_table, random_layers, recurrent_files
from tests.frontend.tflite.files import FLOAT, File, Spec, assert_close, check, options
from tests.support.effort import rounds
from tf2ir.wire.tflite_schema import BUILTIN_OPS, DTYPES, OPTIONS, SECOND_UNION

X = np.float32([[1, -2, 3, 0.5]])


def numbered(enum):
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


def test_the_schema_is_literts():
    assert dict(enumerate(BUILTIN_OPS)).items() <= numbered(schema.BuiltinOperator).items()
    assert dict(enumerate(map(str.upper, DTYPES))).items() <= numbered(schema.TensorType).items()
    kinds = numbered(schema.BuiltinOptions) | {SECOND_UNION + k: v for k, v in numbered(schema.BuiltinOptions2).items()}
    codes = {
        "Int8": "b",
        "Int32": "i",
        "Uint32": "I",
        "Int64": "q",
        "Float32": "f",
        "Bool": "?",
        "UOffsetTRelative": "*",
    }
    for op, (kind, fields) in OPTIONS.items():
        adders = [function for name, function in vars(schema).items() if name.startswith(f"{kinds[kind]}Add")]
        found = [re.search(r"Prepend(\w+)Slot\((\d+),.* (\S+)\)", inspect.getsource(add)).groups() for add in adders]
        slots = {int(slot): (codes.get(width), float(default)) for width, slot, default in found}
        assert len(fields) == max(slots) + 1 or op == "FULLY_CONNECTED"
        for slot, (name, code, default, _) in enumerate(fields):
            assert not name or slots[slot] == (code[0].replace("s", "*"), default), (op, name)


def times(make_weights):
    file = File()
    file.op("FULLY_CONNECTED", [file.input(X), make_weights(file), None], FLOAT, options("FullyConnected"))
    return file


def dimension(size=0, segments=None, indices=None):
    made = schema.DimensionMetadataT(format=int(segments is not None), denseSize=size)
    if segments is not None:
        made.arraySegmentsType, made.arraySegments = schema.SparseIndexVector.Uint8Vector, schema.Uint8VectorT(segments)
        made.arrayIndicesType, made.arrayIndices = schema.SparseIndexVector.Int32Vector, schema.Int32VectorT(indices)
    return made


SPARSE = {
    "rows": ([0, 1], [], [dimension(4), dimension(0, [0, 2, 2, 5, 8], [0, 3, 0, 1, 2, 1, 2, 3])]),
    "columns": ([1, 0], [], [dimension(0, [0, 2], [1, 3]), dimension(4)]),
    "blocks": ([0, 1, 2, 3], [0, 1], [dimension(2), dimension(0, [0, 1, 2], [1, 0]), dimension(2), dimension(2)]),
    "runs": ([0, 1, 2], [1], [dimension(4), dimension(0, [0, 1, 1, 3, 4], [1, 0, 1, 0]), dimension(2)]),
}


def sparse(layout):
    def weights(file):
        elements, sparsity = np.arange(1, 9, dtype=np.float16), schema.SparsityParametersT(*SPARSE[layout])
        stored = file.tensor(Spec(np.float16), (4, 4), elements, sparsity=sparsity)
        return file.op("DEQUANTIZE", [file.op("DENSIFY", [stored], Spec(np.float16))])

    return times(weights)


@pytest.mark.parametrize("layout", SPARSE)
def test_sparse_half_precision_weights(layout, tmp_path):
    check(sparse(layout), tmp_path)


def test_weights_of_four_bits(tmp_path):
    packed = np.uint8([0x7F, 0x81, 0x30, 0xC5])
    check(times(lambda file: file.tensor(Spec("int4", [0.5, 2]), (2, 4), packed)), tmp_path)


def test_old_dynamic_range_weights_are_signed(tmp_path):
    check(times(lambda file: file.constant(np.uint8([[1, 255, 130, 7]]), Spec(np.uint8, 0.5))), tmp_path)


def test_a_table_with_a_scale_for_each_row(tmp_path):
    file = File()
    table = file.constant(np.int8([[1, -2], [3, 4], [-128, 127]]), Spec(np.int8, [0.5, 2, 0.1]))
    file.op("EMBEDDING_LOOKUP", [file.input([2, 0, 2]), table])
    check(file, tmp_path)


def test_buffers_past_the_flatbuffer_and_an_appended_archive(tmp_path):
    file = times(lambda file: file.constant(X * 3))
    expected, buffer = file.on_litert(), file.model.buffers[1]
    buffer.data, buffer.offset, buffer.size = None, 1001, X.nbytes
    (path := tmp_path / "model.bin").write_bytes(file.content().ljust(1001) + (X * 3).tobytes() + b"PK\5\6" + bytes(18))
    assert_close(tf2ir.run(tf2ir.convert(path), file.feeds), expected)


def test_old_op_codes_and_names_that_are_missing_or_repeated(tmp_path):
    file = File()
    first, second = file.input(X, name=""), file.input(X, name="x")
    file.op("SUB", [first, second], file.tensor(name="x"))
    file.model.operatorCodes[0].builtinCode = 0
    assert_close(tf2ir.run(tf2ir.convert(file.save(tmp_path)), {"tensor_0": X, "x": X / 2}), {"x_2": X / 2})


def test_neither_runtime_is_imported(tmp_path):
    code = "import sys, tf2ir; tf2ir.convert(sys.argv[1]); print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code, sparse("rows").save(tmp_path)], capture_output=True, check=True)
    assert not {"tensorflow", "ai_edge_litert", "flatbuffers", "google.protobuf"} & set(run.stdout.decode().split())


DAMAGE = {
    "refers to tensor 99 of 3": lambda file: setattr(file.graph.operators[0], "inputs", [99]),
    "refers to buffer 7 of 2": lambda file: setattr(file.graph.tensors[1], "buffer", 7),
    "refers to op code 1 of 1": lambda file: setattr(file.graph.operators[0], "opcodeIndex", 1),
    "refers to subgraph 0 of 0": lambda file: setattr(file.model, "subgraphs", []),
    "needs 17179869176 bytes, but has 16": lambda file: setattr(file.graph.tensors[1], "shape", [2, 2**31 - 1]),
    "neither stored nor computed": lambda file: setattr(file.graph.tensors[1], "buffer", 0),
    "declares int32": lambda file: setattr(file.graph.tensors[2], "type", 2),
    "dtype string": lambda file: setattr(file.graph.tensors[0], "type", 5),
    "lacks an input": lambda file: setattr(file.graph.operators[0], "inputs", [0, -1]),
    "options that this release does not know": lambda file: setattr(
        file.graph.operators[0].builtinOptions, "quantSpec", [1]
    ),
    "version 4": lambda file: setattr(file.model, "version", 4),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(message, tmp_path):
    DAMAGE[message](file := times(lambda file: file.constant(X)))
    with pytest.raises(tf2ir.ConversionError, match=f"model.tflite: .*{message}"):
        tf2ir.convert(file.save(tmp_path))


def test_every_cut_is_refused(tmp_path):
    content = times(lambda file: file.constant(X)).content()
    for length in range(0, len(content) - 8, 3):
        (path := tmp_path / "model.tflite").write_bytes(content[:length])
        with pytest.raises(tf2ir.ConversionError, match=r"cut short|no TFLite model"):
            tf2ir.convert(path)


def test_tables_that_share_a_long_name_are_refused(tmp_path, monkeypatch):
    once = functools.cache(flatbuffers.Builder.CreateString)
    monkeypatch.setattr(flatbuffers.Builder, "CreateString", functools.partialmethod(once))
    file = File()
    for _ in range(200):
        file.tensor(name="x" * 20000)
    with pytest.raises(tf2ir.ConversionError, match="far more than it holds"):
        tf2ir.convert(file.save(tmp_path))


def samples():
    for name, operands, *rest in op_table.ROWS:
        file = File()
        file.op(name, [file.input(x.value) if isinstance(x, op_table.Fed) else x for x in operands], *rest)
        yield file
    yield from map(random_layers.random_layer, range(len(random_layers.LAYERS)))
    yield from (recurrent_files.layer(name, seed) for name in recurrent_files.CELLS for seed in (0, 1))
    yield from (control_files.running_total(), control_files.two_signatures(), *map(sparse, SPARSE))
    yield from custom_files.samples()


NUMBERS = [0, 1, -1, 2, 3, 4, 5, -7, 127, 2**16, 2**31 - 1, -(2**31)]
SCALES = [0.0, -1.0, 1e-45, 1e-20, 1e20, 3e38, np.inf, np.nan]


def with_other_bytes(content, rng):
    """A word that could be an offset, a count or an index changes, and maybe one bit."""
    words = np.frombuffer(content, np.int32, len(content) // 4).copy()
    position = rng.choice(np.flatnonzero(np.abs(words.astype(np.int64)) < 2**20))
    words[position] = rng.choice([*NUMBERS, words[position] + 4, words[position] - 1])
    words.view(np.uint8)[rng.integers(words.nbytes)] ^= int(rng.integers(2)) << int(rng.integers(8))
    return words.tobytes()


def with_other_fields(content, rng):
    """A sound flatbuffer, so that the damage reaches the translators."""

    def pick(items):
        return items[rng.integers(len(items))]

    def changed(items, choices):
        items = [] if items is None else list(items)
        position = rng.integers(len(items) + 1)
        return items[:position] + pick([[], [pick(choices)], [pick(choices)]]) + items[position + pick([0, 1, 1]) :]

    file = File()
    file.model = model = schema.ModelT.InitFromPackedBuf(content, 0)
    graph = pick([graph for graph in model.subgraphs if graph.operators])
    tensor, operator, kind = pick(graph.tensors), pick(graph.operators), rng.integers(9)
    settings, indices = operator.builtinOptions, range(-1, len(graph.tensors))
    if kind == 0:
        tensor.shape = changed(tensor.shape, NUMBERS)
    elif kind == 1:
        tensor.type, tensor.isVariable = rng.integers(21), bool(rng.integers(8) == 0)
    elif kind == 2:
        tensor.quantization = qparams = tensor.quantization or schema.QuantizationParametersT()
        qparams.scale, qparams.quantizedDimension = changed(qparams.scale, SCALES), pick([0, 0, 3, -1])
        qparams.zeroPoint = pick([qparams.zeroPoint, changed(qparams.zeroPoint, NUMBERS)])
    elif kind == 3:
        operator.inputs = changed(operator.inputs, indices)
    elif kind == 4:
        operator.outputs, operator.intermediates = changed(operator.outputs, indices[1:]), None
    elif kind == 5 and settings and vars(settings):
        name, old = pick(list(vars(settings).items()))
        if isinstance(old, int | float):
            setattr(settings, name, type(old)(pick(SCALES if isinstance(old, float) else NUMBERS[:9])))
    elif kind == 6 and operator.customOptions is not None:
        operator.customOptions = changed(operator.customOptions, range(256))
    elif kind == 7 and (data := model.buffers[tensor.buffer].data) is not None and len(data) >= 4:
        model.buffers[tensor.buffer].data = data = data.copy()
        data[: len(data) // 4 * 4].view(np.int32)[rng.integers(len(data) // 4)] = pick(NUMBERS)
    elif kind == 8:
        model.operatorCodes[operator.opcodeIndex] = schema.OperatorCodeT(builtinCode=rng.integers(162))
    else:
        tensor.shapeSignature = [pick([size, -1]) for size in (() if tensor.shape is None else tensor.shape)]
    return file.content()


def mutated(content, rng):
    return (with_other_fields if rng.integers(4) else with_other_bytes)(content, rng)


def test_mutations_are_converted_or_refused(tmp_path):
    path, contents, converted = tmp_path / "model.tflite", [file.content() for file in samples()], 0
    for seed, content in zip(range(rounds(600)), itertools.cycle(contents)):
        path.write_bytes(mutated(content, np.random.default_rng(seed)))
        try:
            tf2ir.ir.verify(tf2ir.convert(path, dequantize=seed % 5 == 0, expose_state=seed % 2))
            converted += 1
        except tf2ir.ConversionError as error:
            assert str(error).startswith(str(path)), seed
    assert converted
