"""Write a small frozen conv net, model.pbtxt, and an input for it, image.npy, into the current folder.

The graph is written as text, so TensorFlow is not needed. It takes `image` [batch, 32, 32, 3] to `scores` [batch, 10].
"""

from pathlib import Path

import numpy as np

rng = np.random.default_rng(0)
nodes = []


def node(name, op, *inputs, **attributes):
    fields = [f'name: "{name}" op: "{op}"', *(f'input: "{source}"' for source in inputs)]
    if "dtype" not in attributes:
        attributes["T"] = "type: DT_FLOAT"
    fields += (f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items())
    nodes.append(f"node {{ {' '.join(fields)} }}\n")
    return name


def dims(shape):
    return " ".join(f"dim {{ size: {size} }}" for size in shape)


def constant(name, array):
    dtype, field = ("DT_FLOAT", "float_val") if array.dtype.kind == "f" else ("DT_INT32", "int_val")
    tensor = f"dtype: {dtype} tensor_shape {{ {dims(array.shape)} }} {field}: {array.round(4).ravel().tolist()}"
    return node(name, "Const", dtype=f"type: {dtype}", value=f"tensor {{ {tensor} }}")


def block(name, op, x, kernel_shape, channels, stride):
    """A conv, a batch norm and an activation."""
    kernel = constant(f"{name}/kernel", rng.normal(0, 0.4, kernel_shape))
    x = node(name, op, x, kernel, strides=f"list {{ i: [1, {stride}, {stride}, 1] }}", padding='s: "SAME"')
    parts = ("gamma", "beta", "mean", "variance")
    statistics = [constant(f"{name}/{part}", rng.uniform(0.5, 1.5, channels)) for part in parts]
    x = node(f"{name}/norm", "FusedBatchNorm", x, *statistics, is_training="b: false")
    return node(f"{name}/relu", "Relu6", x)


x = node("image", "Placeholder", dtype="type: DT_FLOAT", shape=f"shape {{ {dims([-1, 32, 32, 3])} }}")
x = block("stem", "Conv2D", x, (3, 3, 3, 8), 8, stride=2)
x = block("depthwise", "DepthwiseConv2dNative", x, (3, 3, 8, 2), 16, stride=1)
x = node("features", "Mean", x, constant("axes", np.array([1, 2])))
x = node("logits", "MatMul", x, constant("dense", rng.normal(0, 0.2, (16, 10))))
node("scores", "Softmax", x)

Path("model.pbtxt").write_text("".join(nodes))
np.save("image.npy", rng.uniform(-1, 1, (1, 32, 32, 3)).astype(np.float32))
