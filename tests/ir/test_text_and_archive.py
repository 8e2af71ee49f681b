import mmap
import random
import re
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

import tf2ir
from tests.support.core_ops import core_ops_graph
from tests.support.effort import rounds
from tests.support.graphs import assert_same_outputs
from tests.support.random_ir import ALL_KINDS, RandomGraph
from tf2ir.ir import Builder, ConversionError, Origin
from tf2ir.ir.ops.arithmetic import FUNCTIONS
from tf2ir.ir.parser import parse
from tf2ir.ir.rewriting import all_nodes
from tf2ir.ir.tensor_type import DTYPES
from tf2ir.runtime.reference import interpret

HERE = Path(__file__).parent
FUZZ_ROUNDS = rounds(300)


def through_text(graph, folder):
    return parse(str(graph))


def through_file(graph, folder):
    tf2ir.save(graph, folder / "m.TFIR")
    return tf2ir.load(folder / "m.TFIR")


def assert_same_graph(got, want):
    assert [(node.kind, node.type, node.origin) for node in got.nodes] == [
        (n.kind, n.type, n.origin) for n in want.nodes
    ]
    assert [(guard, guard.reason) for guard in got.guards] == [(guard, guard.reason) for guard in want.guards]
    for new, old in zip(got.nodes, want.nodes, strict=True):
        assert new.op == old.op if old.constant is None else new.constant.tobytes() == old.constant.tobytes()
        assert [got.nodes.index(x) for x in new.operands] == [want.nodes.index(x) for x in old.operands]
    assert list(got.outputs) == list(want.outputs)


@pytest.mark.parametrize("through", [through_text, through_file])
def test_graphs_come_back_whole(through, tmp_path):
    for graph in [
        core_ops_graph(),
        *(tf2ir.passes.optimize(RandomGraph(seed).grow(10, ALL_KINDS)) for seed in range(15)),
    ]:
        assert_same_graph(through(graph, tmp_path), graph)


@pytest.mark.parametrize("through", [through_text, through_file])
def test_constants_come_back_bit_for_bit(through, tmp_path):
    rng, b = np.random.default_rng(0), Builder()
    arrays = [np.float32([np.nan, -0.0, -np.inf, 1e-45]), np.array([True, False]), np.zeros((0, 3))]
    for dtype in (dtype for dtype in DTYPES.values() if dtype.kind != "b"):
        arrays += [
            np.frombuffer(rng.bytes(dtype.itemsize * int(np.prod(s))), dtype).reshape(s).T for s in [(), (2, 3), (5, 7)]
        ]
    graph = b.finish({str(index): b.constant(array) for index, array in enumerate(arrays)})
    assert_same_graph(through(graph, tmp_path), graph)


@pytest.mark.parametrize("through", [through_text, through_file])
def test_every_function_comes_back(through, tmp_path):
    b, outputs = Builder(), {}
    inputs = {kind: b.input(kind, dtype, [2]) for kind, dtype in zip("fiub", ["f4", "i4", "u1", bool], strict=True)}
    for function, signature in FUNCTIONS.items():
        operands = [inputs[signature.kinds[0]]] * signature.arity
        outputs[function] = b.elementwise(
            function, *([inputs["b"], *operands[1:]] if function == "select" else operands)
        )
    graph = b.finish(outputs)
    assert_same_graph(through(graph, tmp_path), graph)


def test_the_file_of_version_1_still_opens_whole():
    """The stored results are ONNX Runtime's, on what the release that wrote the file exported."""
    graph, stored = tf2ir.load(HERE / "version_1.tfir"), dict(np.load(HERE / "version_1.npz"))
    assert_same_outputs(interpret(graph, {"image:0": stored.pop("image:0")}), stored)
    assert graph.nodes[2].origin == Origin(("conv 'é'\n", "norm"), "norm:0", (0, 3, 1, 2))
    assert list(map(str, graph.guards)) == ["h == 2*((h + 1)//2)"]


def test_the_file_of_version_2_still_opens_whole():
    """These stored results are ONNX Runtime's too."""
    graph, stored = tf2ir.load(HERE / "version_2.tfir"), dict(np.load(HERE / "version_2.npz"))
    assert_same_outputs(interpret(graph, {name: stored.pop(name) for name in graph.inputs}), stored)
    assert {node.kind for node in all_nodes(graph)} >= {"scan", "while", "if", "recurrent", "top_k", "quantized"}


def test_a_file_has_the_current_version_and_an_op_of_a_later_release_is_named(tmp_path):
    path = tmp_path / "m.tfir"
    tf2ir.save(parse("x: f32[2] = input('x')\ny = relu(x)\noutput('y', y)"), path)
    data = path.read_bytes()[:-4].replace(b"relu", b"qqqq")
    assert struct.unpack("<I", data[8:12]) == (2,)
    path.write_bytes(data + struct.pack("<I", zlib.crc32(data)))
    with pytest.raises(ConversionError, match=r"m\.tfir, line 2: there is no op 'qqqq'.*upgrade tf2ir"):
        tf2ir.load(path)


def test_the_logical_functions_in_a_file_of_version_1_open():
    graph = tf2ir.load(HERE / "version_1_logic.tfir")
    found = interpret(graph, {"x = and(": np.float32([-3, -1, 0.5, 1])})["y"]
    assert found.tolist() == [True, False, True, False]
    assert (graph.outputs["y"].origin.name, str(graph.outputs["y"].type)) == ("y = not(", "bool['or(n)']")


def test_weights_are_mapped_aligned_and_survive_being_saved_over(tmp_path):
    graph = through_file(core_ops_graph(), tmp_path)
    weights = owner = graph.nodes[1].constant
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner.obj, mmap.mmap)
    assert weights.ctypes.data % 64 == 0
    assert_same_graph(through_file(graph, tmp_path), core_ops_graph())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: b"\x80\x04pickle", "not a .tfir file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: data[:12], "damaged or cut short"),
        (lambda data: data[:-100], "damaged or cut short"),
        (lambda data: data[:-70] + bytes([data[-70] ^ 1]) + data[-69:], "damaged or cut short"),
        (lambda data: data[:8] + struct.pack("<I", 3) + data[12:], "format version 3, newer .* upgrade"),
    ],
)
def test_a_bad_file_is_refused_by_name(damage, message, tmp_path):
    path = tmp_path / "m.tfir"
    tf2ir.save(core_ops_graph(), path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ConversionError, match=f"m.tfir .*{message}"):
        tf2ir.load(path)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y = relu(z)", "an earlier line defines"),
        ("y = rleu(x)", "did you mean 'relu'"),
        ("y: f32[3] = relu(x)", r"declared f32\[3\], but its op gives f32\[2\]"),
        ("y = softmax(x)", "softmax needs axis"),
        ("y = softmax(x, axes=[0])", "no attribute axes"),
        ("y: f32[2] = constant(data=0)", "no line `data"),
        ("y: u8[1] = constant([300])", "out of bounds"),
        ("y: f32[1000000000, 1000000000] = constant([1])", "do not fill"),
        ("y = __import__('os').system('true')", "expected an op"),
        ("y = relu(x", "not IR text"),
        ("y = reshape(x, shape=[" + "-" * 100_000 + "2])", "nests too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_text_names_the_line(line, message):
    with pytest.raises(ConversionError, match=f"m.ir, line 2: .*{message}"):
        parse(f"x: f32[2] = input('x')\n{line}\noutput('y', y)", "m.ir")


def mutated(text, rng):
    tokens = re.findall(r"\w+|\W", text)
    for _ in range(rng.randint(1, 3)):
        strange = rng.choice(["", "0", "-1", "9" * 19, "1e999", "nan", "[]", "''", "\0", "**", "v0", "True", "h//0"])
        tokens[rng.randrange(len(tokens))] = rng.choice([strange, rng.choice(tokens)])
    return "".join(tokens)


def outcome(read):
    """Whatever a reader accepts must also survive the passes."""
    try:
        graph = read()
    except ConversionError:
        return "refused"
    tf2ir.ir.verify(tf2ir.passes.optimize(graph))
    return "read"


@pytest.mark.parametrize("version", [1, 2])
def test_fuzzed_text_is_read_or_refused(version):
    rng, text = random.Random(0), str(tf2ir.load(HERE / f"version_{version}.tfir"))
    assert {outcome(lambda: parse(mutated(text, rng))) for _ in range(FUZZ_ROUNDS)} == {"read", "refused"}


def test_fuzzed_files_with_a_right_checksum_are_read_or_refused(tmp_path):
    rng, path = random.Random(0), tmp_path / "m.tfir"
    tf2ir.save(core_ops_graph(), path)
    original, outcomes = path.read_bytes()[:-4], set()
    for _ in range(FUZZ_ROUNDS):
        data = bytearray(original[: rng.choice([None, None, None, rng.randrange(1, len(original))])])
        for _ in range(rng.randint(1, 2)):
            index = rng.randrange(min(len(data), rng.choice([24, len(data), len(data)])))
            data[index] = rng.choice([rng.randrange(256), rng.choice(b"0123456789")])
        path.unlink()
        path.write_bytes(data + struct.pack("<I", zlib.crc32(data)))
        outcomes.add(outcome(lambda: tf2ir.load(path)))
    assert outcomes == {"read", "refused"}
