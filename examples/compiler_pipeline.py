"""A small compiler: its own front end, a pass of its own, tf2ir's layout pass, and a walk over the result."""

from dataclasses import replace

import numpy as np

import tf2ir
from tf2ir.ir import Builder, Window, ops, rewrite, same_pads, symbol


def front_end():
    """Two channels-last convs and a residual add, at any height and width."""
    rng = np.random.default_rng(0)
    b = Builder()
    height, width = symbol("height"), symbol("width")
    x = b.input("x", np.float32, [1, height, width, 4])
    window = Window.of(2, pads=[same_pads(length, kernel=3, stride=1) for length in (height, width)])
    y = x
    for _ in range(2):
        y = b.conv(y, b.constant(rng.normal(size=(3, 3, 4, 4)), np.float32), window)
        y = b.elementwise("relu", b.mul(y, 0.25))
    return b.finish({"y": b.add(x, y)})


def make_pads_explicit(graph):
    """Our target's convs cannot pad, so pad before each one."""

    def rule(b, node, operands):
        if not isinstance(node.op, ops.Conv):
            return None
        data, kernel = operands
        spatial = dict(zip("HW", node.op.window.pads, strict=True))
        padded = b.pad(data, [spatial.get(axis, (0, 0)) for axis in node.op.layout])
        return b.apply(replace(node.op, window=replace(node.op.window, pads=((0, 0), (0, 0)))), padded, kernel)

    return rewrite(graph, rule)


graph = front_end()
lowered = tf2ir.passes.run(graph, ["fold_affine", make_pads_explicit, "normalize_layout"])

for node in lowered.nodes:
    if node.constant is None:
        print(f"{node.kind:10} {node.type}")
for reason in tf2ir.passes.explain_transposes(lowered).values():
    print("a transpose stays:", reason)

feeds = {"x": np.random.default_rng(1).normal(size=(1, 5, 7, 4)).astype(np.float32)}
np.testing.assert_allclose(tf2ir.run(lowered, feeds)["y"], tf2ir.run(graph, feeds)["y"], atol=1e-4)
print("the values are unchanged")
