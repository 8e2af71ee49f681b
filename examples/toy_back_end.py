"""A back end that has one plain conv and a few other ops runs a U-Net and a MobileNet. It needs Keras to make them."""

import keras
import numpy as np
from keras import layers

import tf2ir
from tf2ir import passes


def conv(op, data, kernel):
    """Two spatial axes, NHWC data and an OHWI kernel, with strides and the same pad on both sides."""
    padded = np.pad(data, [(0, 0), *op.window.pads, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[1:3], (1, 2))
    down, across = op.window.strides
    return np.einsum("nyxihw,ohwi->nyxo", windows[:, ::down, ::across], kernel)


def strided_slice(op, x):
    for axis, (start, size, step) in enumerate(zip(op.starts, op.sizes, op.steps, strict=True)):
        x = np.take(x, start + step * np.arange(size), axis)
    return x


KERNELS = {
    "conv": conv,
    "slice": strided_slice,
    "pad": lambda op, x: np.pad(x, op.pads, constant_values=op.value),
    "concat": lambda op, *parts: np.concatenate(parts, op.axis),
    "reshape": lambda op, x: x.reshape(op.shape),
    "add": lambda op, a, b: a + b,
    "max": lambda op, a, b: np.maximum(a, b),
    "min": lambda op, a, b: np.minimum(a, b),
}


def run(model, image):
    graph = tf2ir.convert(model, inputs={"image": image.shape})
    graph = passes.normalize_layout(graph, "NHWC", kernel_layout="OHWI")
    graph = passes.lower_to(
        graph, KERNELS, conv_lacks=["groups", "dilation", "input_dilation", "asymmetric_pads", "1d"]
    )
    values = {graph.inputs["image"]: image}
    for node in graph.nodes:
        if node not in values:
            operands = [values[operand] for operand in node.operands]
            values[node] = KERNELS[node.kind](node.op, *operands) if operands else node.constant
    (output,) = graph.outputs.values()
    return values[output]


def u_net(image):
    skip = layers.Conv2D(4, 3, padding="same", activation="relu")(image)
    deep = layers.Conv2D(8, 3, padding="same", dilation_rate=2, activation="relu")(layers.MaxPooling2D()(skip))
    up = layers.Conv2DTranspose(4, 3, strides=2, padding="same")(deep)
    return layers.Conv2D(2, 1)(layers.Concatenate()([skip, up]))


def mobile_net(image):
    whole = keras.applications.MobileNet(input_tensor=image, alpha=0.25, weights=None, include_top=False)
    return whole.get_layer("conv_pw_4_relu").output


keras.utils.set_random_seed(0)
pixels = np.random.default_rng(0).uniform(0, 255, (1, 32, 32, 3)).astype(np.float32)
for network in (u_net, mobile_net):
    start = keras.Input(pixels.shape[1:], name="image")
    model = keras.Model(start, network(start))
    wanted = np.asarray(model(pixels))
    error = np.abs(run(model, pixels) - wanted).max() / np.abs(wanted).max()
    assert error < 1e-5
    print(f"{network.__name__}: off by {error:.1e} of Keras's largest result")
