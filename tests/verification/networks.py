"""Small networks, and faults to plant in their conversion."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from tf2ir import passes
from tf2ir.export.onnx_format import convs as onnx_convs
from tf2ir.frontend.tf_graph.translators import built_in_translators, registry
from tf2ir.ir import ops, rewrite
from tf2ir.ir.rewriting import inside_bodies
from tf2ir.runtime.fast.planner import layers

v1 = tf.compat.v1


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng([len(shape), *shape]).uniform(-1, 1, shape).astype(dtype)


def frozen(function, shape=(1, 9, 10, 3), dtype=tf.float32):
    """The GraphDef of `y = function(x)`."""
    with tf.Graph().as_default() as graph:
        tf.identity(function(v1.placeholder(dtype, shape, "x")), "y")
    return graph.as_graph_def()


def three_convs(x):
    """Only `middle` has 5 channels. It has unequal pads, a dilation, and a batch norm that is folded into it."""
    x = tf.nn.relu(tf.nn.conv2d(x, numbers(3, 3, 3, 4), 2, "SAME", name="first"))
    x = tf.nn.conv2d(x, numbers(2, 3, 4, 5), 1, "SAME", dilations=[1, 2], name="middle")
    x = v1.nn.fused_batch_norm(x, numbers(5), numbers(5), numbers(5), numbers(5) + 2, is_training=False)[0]
    return tf.nn.conv2d(tf.nn.relu(x), numbers(3, 3, 5, 2), 1, "SAME", name="last")


def flipped_kernel(op, kernel, reverse):
    return op, reverse(kernel, [op.kernel_layout.index(letter) for letter in "HW"])


def swapped_pads(op, kernel, reverse):
    return replace(op, window=replace(op.window, pads=tuple(pair[::-1] for pair in op.window.pads))), kernel


def lost_dilation(op, kernel, reverse):
    """With the pads of the undilated kernel, so that the shape still looks right."""
    return replace(op, window=replace(op.window, dilations=(1, 1), pads=((0, 1), (1, 1)))), kernel


def is_middle(op, kernel):
    return isinstance(op, ops.Conv) and kernel.shape[op.kernel_layout.index("O")] == 5


def in_translator(monkeypatch, fault):
    def translator(builder, node, inputs):
        conv = built_in_translators()["Conv2D"](builder, node, inputs)
        if not node.name.endswith("middle"):
            return conv
        op, kernel = fault(conv.op, conv.operands[1], builder.reverse)
        return builder.apply(op, conv.operands[0], kernel)

    monkeypatch.setitem(registry._REGISTERED, "Conv2D", translator)


def in_pass(monkeypatch, fault):
    def rule(builder, node, operands):
        if operands and is_middle(node.op, operands[-1]):
            op, kernel = fault(node.op, operands[1], builder.reverse)
            return builder.apply(op, operands[0], kernel)

    def optimize(graph, *layout):
        return sound(inside_bodies(rewrite)(graph, rule), *layout)

    sound = passes.optimize
    monkeypatch.setattr(passes, "optimize", optimize)


def in_runtime(monkeypatch, fault):
    def conv(step, sink, op, x, kernel):
        if is_middle(op, kernel):
            op, kernel = fault(op, kernel, np.flip)
        return sound(step, sink, op, x, kernel)

    sound = layers.KERNELS[ops.Conv]
    monkeypatch.setitem(layers.KERNELS, ops.Conv, conv)


def in_onnx(monkeypatch, fault):
    def forward(builder, op, result, data, kernel, bias):
        if is_middle(op, kernel):
            op, kernel = fault(op, kernel, builder.reverse)
        return sound(builder, op, result, data, kernel, bias)

    sound = onnx_convs._forward
    monkeypatch.setattr(onnx_convs, "_forward", forward)


STAGES = {"translation": in_translator, "passes": in_pass, "runtime": in_runtime, "onnx": in_onnx}


def alter(monkeypatch, op, change):
    """Pass the result of an op's translator through `change(builder, result)`."""
    monkeypatch.setitem(
        registry._REGISTERED, op, lambda b, node, inputs: change(b, built_in_translators()[op](b, node, inputs))
    )


def blame(report):
    assert not report.ok
    return report.first_fault.name, report.first_fault.stage
