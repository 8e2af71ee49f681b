"""Quantised layers through IREE give LiteRT's integers."""

import numpy as np
import pytest

import tf2ir
from tests.export.mlir.running import compiled, in_both_dialects
from tests.frontend.tflite.random_layers import LAYERS, random_layer
from tests.support.effort import rounds
from tf2ir.ir import Builder, ops

pytestmark = pytest.mark.slow

SEEDS = range(rounds(1))
EXACT = [number for number, (_, dtype, _) in enumerate(LAYERS) if dtype != np.float32]
GROUP = 3
FIRST_GROUP = 11  # it divides by a constant for each channel, on which IREE once trapped


@in_both_dialects
@pytest.mark.parametrize("seed", SEEDS)
def test_random_layers(dialect, seed, tmp_path):
    """A group is one module, since one compilation costs IREE much more than one more layer."""
    b, outputs, feeds, wanted = Builder(), {}, {}, {}
    groups = -(-len(EXACT) // GROUP)
    for number in EXACT[(seed + FIRST_GROUP) % groups :: groups]:
        file = random_layer(number + seed // groups * len(LAYERS))
        graph, prefix, copies = tf2ir.convert(file.save(tmp_path)), f"{number} {LAYERS[number][0]} ", {}
        for node in graph.nodes:
            op = ops.Input(prefix + node.op.name, node.type) if isinstance(node.op, ops.Input) else node.op
            copies[node] = b.apply(op, *map(copies.get, node.operands))
        outputs |= {prefix + name: copies[node] for name, node in graph.outputs.items()}
        feeds |= {prefix + name: array for name, array in file.feeds.items()}
        wanted |= {prefix + name: array for name, array in file.on_litert().items()}
    results = compiled(b.finish(outputs), dialect)(feeds)
    for name, want in wanted.items():
        np.testing.assert_array_equal(results[name], want, name, strict=True)
