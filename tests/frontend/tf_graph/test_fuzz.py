"""Damaged files and mutated graphs give a result or a ConversionError, and nothing else."""

import random
from collections import Counter

import pytest
import tensorflow as tf
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from tests.frontend.tf_graph.models import BIAS, KERNEL, frozen_layer, image_input, layer, numbers, session, v1
from tests.support.effort import rounds
from tests.support.graphs import import_model
from tf2ir import ConversionError, ir
from tf2ir.frontend.tf_graph.sources import sorted_table as table
from tf2ir.frontend.tf_graph.sources.structure import LOOP_OPS, STRUCTURAL_OPS
from tf2ir.frontend.tf_graph.sources.tensors import decode_tensor
from tf2ir.frontend.tf_graph.translators import built_in_translators
from tf2ir.inspection.inspector import inspect_model
from tf2ir.inspection.page import write_page
from tf2ir.wire.tensorflow_schema import message_class

ROUNDS = rounds(200)
ODD_NUMBERS = [-(2**63), -(2**31), -2, -1, 0, 1, 2, 3, 5, 2**31 - 1, 2**40, 2**63 - 1]


def survive(attempt, count=ROUNDS):
    """Make seeded attempts, of which some must pass and some must be refused."""
    outcomes = Counter()
    for seed in range(count):
        try:
            attempt(random.Random(seed))
            outcomes["read"] += 1
        except ConversionError:
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    print(dict(outcomes))
    assert len(outcomes) == 2


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        offset, byte = rng.randrange(len(data)), rng.choice([0, 1, 0x7F, 0x80, 0xFF, rng.randrange(256)])
        width = rng.choice([1, 1, 1, 1, 1, 0, 3])
        data[offset : offset + width] = [data[offset] ^ 1 << rng.randrange(8)] if rng.random() < 0.5 else [byte]
    return bytes(data)


def test_compressed_index_blocks():
    # A short and a long literal, then a copy of each kind. The first copy overlaps itself.
    block = b"\x51\x04ab\xf0\x3f" + bytes(range(64)) + b"\x0d\x02" + b"\x06\x49\x00" + b"\x17\x49\x00\x00\x00"
    assert table._inflate(block) == b"ab" + bytes(range(64)) + b">?>?>?>" + b"ab" + bytes(range(6))

    def attempt(rng):
        try:
            table._inflate(damaged(block, rng))
        except DecodeError as error:
            raise ConversionError(error) from None

    survive(attempt)


def test_tensors():
    arrays = [
        numbers(2, 3),
        numbers(1).astype("f2"),
        numbers(3) > 0,
        7,
        numbers(1).astype("u8"),
        numbers(2).astype("i1"),
    ]
    stored = [tf.make_tensor_proto(array).SerializeToString() for array in arrays]

    def attempt(rng):
        try:
            tensor = message_class("TensorProto").FromString(damaged(rng.choice(stored), rng))
        except DecodeError:
            return
        assert decode_tensor(tensor, room=1 << 20).shape == tuple(dim.size for dim in tensor.tensor_shape.dim)

    survive(attempt)


@pytest.mark.filterwarnings("ignore:invalid.*escape:DeprecationWarning")
def test_text_graphs(tmp_path):
    sound = text_format.MessageToBytes(frozen_layer()) + b"future { list: [1, 2] [some.extension] { a: 'b' } }"

    def attempt(rng):
        (tmp_path / "model.pbtxt").write_bytes(damaged(sound, rng))
        import_model(tmp_path / "model.pbtxt")

    survive(attempt)


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("fuzz"), tf.Module()
    module.kernel, module.bias = tf.Variable(numbers(3, 3, 3, 40)), tf.Variable(numbers(40))
    module.serve = tf.function(lambda x: layer(x, module.kernel, module.bias), [tf.TensorSpec([None, 6, 5, 3])])
    policy = tf.train.experimental.MaxShardSizePolicy(3000)
    tf.saved_model.save(module, folder, options=tf.saved_model.SaveOptions(experimental_sharding_callback=policy))
    return folder


@pytest.mark.parametrize("name", ["variables/variables.index", "saved_model.pb"])
def test_the_files_of_a_saved_model(saved_model, name, monkeypatch):
    class AnyChecksum:
        def __eq__(self, other):
            return True

    # Otherwise the blocks' checksums would stop all damage before it reached the code behind them.
    monkeypatch.setattr(table, "masked_checksum", lambda data: AnyChecksum())
    sound = (saved_model / name).read_bytes()

    def attempt(rng):
        (saved_model / name).write_bytes(damaged(sound, rng))
        import_model(saved_model)

    try:
        survive(attempt)
    finally:
        (saved_model / name).write_bytes(sound)


@pytest.fixture(scope="module", params=[False, True], ids=["Switch", "If"])
def meta_graph(request, tmp_path_factory):
    """A checkpoint with a call, a condition, dropout and shape arithmetic, and the path of its graph."""
    folder = tmp_path_factory.mktemp("fuzz")
    with session(control_flow_v2=request.param) as opened:
        x = tf.function(lambda x, bias: layer(x, KERNEL, bias))(image_input(), v1.Variable(BIAS))
        x = tf.cond(v1.placeholder_with_default(False, []), lambda: tf.nn.dropout(x, 0.5), lambda: x * 2)
        x = tf.nn.max_pool2d(tf.concat(tf.split(x, 2, axis=3)[::-1], axis=3), 2, 2, "SAME")
        tf.nn.softmax(tf.reshape(x, [tf.shape(x)[0], -1]))
        opened.run(v1.global_variables_initializer())
        saver = v1.train.Saver()
        saver.save(opened, str(folder / "model"))
        return saver.export_meta_graph(), folder / "model.meta"


def mutate(graph_def, rng):
    nodes = rng.choice(
        [graph_def.node, graph_def.node, *(function.node_def for function in graph_def.library.function)]
    )
    if not nodes:
        return
    node, other = rng.choice(nodes), rng.choice(nodes)
    key = rng.choice(sorted(node.attr) or ["T"])
    match rng.randrange(9):
        case 0:
            node.op = rng.choice(sorted(rng.choice([built_in_translators(), STRUCTURAL_OPS | LOOP_OPS | {"Assign"}])))
        case 1 if node.input:
            node.input[rng.randrange(len(node.input))] = rng.choice(["{}", "{}", "{}:1", "^{}", "{}:output:0"]).format(
                other.name
            )
        case 2 if node.input:
            del node.input[rng.randrange(len(node.input))]
        case 3:
            node.input.append(other.name)
        case 4:
            node.attr.pop(key, None)
        case 5 if other.attr:
            node.attr[key].CopyFrom(other.attr[rng.choice(sorted(other.attr))])
        case 6:
            value = node.attr[key]
            for dim in [*value.shape.dim, *value.tensor.tensor_shape.dim][-1:]:
                dim.size = rng.choice(ODD_NUMBERS)
            if value.list.i:
                value.list.i[rng.randrange(len(value.list.i))] = rng.choice(ODD_NUMBERS)
            if value.tensor.int_val:
                value.tensor.int_val[0] = rng.choice(ODD_NUMBERS[1:-2])
        case 7:
            node.attr[key].i = rng.choice(ODD_NUMBERS)
        case _:
            nodes.remove(node)


def write_mutant(meta_graph, rng):
    sound, path = meta_graph
    mutant = type(sound)()
    mutant.CopyFrom(sound)
    for _ in range(rng.randint(1, 4)):
        mutate(mutant.graph_def, rng)
    path.write_bytes(mutant.SerializeToString())
    return path


def test_mutated_graphs(meta_graph):
    survive(lambda rng: ir.verify(import_model(write_mutant(meta_graph, rng), outputs=rng.choice([None, "Softmax"]))))


def test_inspecting_mutated_graphs(meta_graph, tmp_path):
    def attempt(rng):
        inspection = inspect_model(str(write_mutant(meta_graph, rng)), {}, command=repr, as_flag=str)
        write_page(tmp_path / "page.html", inspection)
        if inspection.findings.obstacle:
            raise ConversionError(inspection.findings.obstacle)

    survive(attempt, ROUNDS // 5)
