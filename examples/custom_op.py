"""Convert a model that holds an op of your own, by saying how to build it from IR ops. Needs no TensorFlow."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import tf2ir
from tf2ir.ir import Builder, Node

MODEL = """
node {
  name: "image" op: "Placeholder"
  attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "shape" value { shape { dim { size: -1 } dim { size: 8 } dim { size: 8 } dim { size: 3 } } } }
}
node {
  name: "normalized" op: "PixelNorm" input: "image"
  attr { key: "epsilon" value { f: 0.01 } }
  attr { key: "gpu_block_size" value { i: 128 } }
}
"""


@tf2ir.register_op("PixelNorm")
def pixel_norm(builder: Builder, node: tf2ir.TensorFlowNode, inputs: Sequence[Node]) -> Node:
    """Scales each pixel so that the mean square of its channels is 1."""
    (x,) = inputs
    node.ignore("gpu_block_size")  # an attribute that is neither read nor ignored is an error
    mean_square = builder.reduce("mean", builder.mul(x, x), [-1])
    return builder.mul(x, builder.elementwise("rsqrt", builder.add(mean_square, node.number("epsilon", 1e-8))))


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "model.pbtxt")
    path.write_text(MODEL)
    graph = tf2ir.convert(path)

image = np.random.default_rng(0).normal(size=(2, 8, 8, 3)).astype(np.float32)
result = tf2ir.run(graph, {"image": image})["normalized:0"]
np.testing.assert_allclose(result, image / np.sqrt(np.mean(image**2, -1, keepdims=True) + 0.01), rtol=1e-5)
print(graph)
