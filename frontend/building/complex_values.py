"""Complex tensors, which are floats with a last axis for the two parts."""

from tf2ir.ir import Builder, Node


class ComplexValues:
    """`b.complex(real, imaginary)` makes a complex tensor, and remembers its parts."""

    def __init__(self, builder: Builder) -> None:
        self._b = builder
        self.known: dict[Node, tuple[Node, Node]] = {}

    def __call__(self, real: Node, imaginary: Node) -> Node:
        pairs = self._b.concat([self._b.reshape(x, (*x.shape, 1)) for x in (real, imaginary)], -1)
        self.known[pairs] = real, imaginary
        return pairs
