"""One graph that holds every core op, with symbolic sizes, a guard and provenance."""

import numpy as np

from tf2ir.ir import Builder, Origin, Window, ops, same_pads

SIZES = {"n": 2, "h": 6, "the width": 4}


def core_ops_graph():
    def ramp(*shape):
        return b.constant(np.sin(np.arange(np.prod(shape))).reshape(shape), np.float32)

    b = Builder()
    b.origin = Origin(("image",), "image:0")
    x = b.input("image:0", np.float32, ["n", "h", "the width", 4])
    n, h, w, _ = x.shape
    b.origin = Origin(("conv 'é'\n", "norm"), "norm:0", (0, 3, 1, 2))
    window = Window.of(2, (2, 1), [same_pads(h, 3, 2), (-1, 3)], (1, 2))
    y = b.apply(ops.Conv(window, "NHWC", "HWIO", "NCHW", groups=2), x, ramp(3, 2, 2, 4))
    b.origin = Origin()
    y = b.apply(
        ops.Conv(Window.of(2, None, [(1, 1), (0, 0)], None, (2, 1)), "NCHW", "OIHW", "NHWC"), y, ramp(4, 4, 2, 1)
    )
    y = b.concat([x, b.elementwise("clip", y, -np.inf, 2.5)], 3)
    y = b.apply(ops.SpaceToDepth(2, "NHWC"), b.apply(ops.DepthToSpace(2, "NHWC"), y))
    y = b.apply(ops.Normalize((3,), 1e-3), b.pad(y, [(0, 0), (1, 0), (0, 1), (0, 0)], "reflect"))
    y = b.apply(ops.Pool("mean", (2, 2), Window.of(2, pads=[(0, 1), (1, 0)]), "NHWC"), y)
    y = b.apply(ops.Resize("linear", "half_pixel", (2 * h, 3), "NHWC"), b.reverse(y, [2]))
    y = b.gather(b.pad(y, [(0, 0), (0, 0), (0, 0), (1, 0)], value=-1.5), b.constant([8, 0, 3], np.int32), 3)
    scores = b.softmax(b.dot(b.reduce("max", y, [1, 2], keep_dims=False), ramp(3, 5)), log=True)
    grid = b.broadcast(b.apply(ops.Iota(w, np.dtype(np.int32))), [2, w])
    sizes = b.cast(b.mul(b.transpose(grid, (1, 0)), b.dims([n, h // 2], np.int32)), np.float32)
    low, high = b.constant([[-1]], np.float32), b.constant([[7]], np.float32)
    return b.finish({"scores": scores, "sizes": b.apply(ops.FakeQuantize(4, narrow_range=True), sizes, low, high)})
