"""Graphs with many outputs, since one compilation costs IREE much more than one more op."""

import numpy as np

from tf2ir.ir import Builder
from tf2ir.ir.dims import name_of


class Cases(Builder):
    """A builder that gathers outputs, and makes inputs and their feeds."""

    def __init__(self, seed=0):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.outputs, self.makers = {}, {}

    def random(self, dtype, shape):
        """Integers span their whole range, so that a wrong sign or width shows."""
        dtype = np.dtype(dtype)
        if dtype.kind in "iu":
            return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        values = np.asarray(self.rng.normal(size=shape))
        return values > 0 if dtype.kind == "b" else values.astype(dtype)

    def fed(self, dtype, shape):
        node = self.input(f"x{len(self.makers)}", dtype, shape)
        self.makers[node] = lambda shape: self.random(dtype, shape)
        return node

    def given(self, values, dtype):
        array = np.asarray(values, dtype)
        node = self.fed(dtype, array.shape)
        self.makers[node] = lambda shape: array
        return node

    def case(self, name, node):
        assert name not in self.outputs
        self.outputs[name] = node

    def feeds(self, **sizes):
        shapes = {node: [sizes.get(name_of(dim), dim) for dim in node.shape] for node in self.makers}
        return {node.op.name: make(shapes[node]) for node, make in self.makers.items()}

    def graph(self):
        return self.finish(self.outputs)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def ints(self, low, high, count):
        return tuple(self.rng.integers(low, high + 1, count).tolist())
