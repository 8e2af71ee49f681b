"""The parts, magnitudes and Fourier transforms of complex tensors."""

from collections.abc import Iterable, Sequence

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import require_float, squeezed
from tf2ir.ir import Dim, Node, ops
from tf2ir.ir.builder import axis_in
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term


def part(b: FoldingBuilder, z: Node, which: int) -> Node:
    """The real part for 0, and the imaginary for 1."""
    require(z.dtype.kind == "f" and z.shape[-1:] == (2,), f"{z.type} holds no complex tensor")
    return b.complex.known[z][which] if z in b.complex.known else squeezed(b, b.slice_axis(z, -1, which, 1), [-1])


def as_complex(b: FoldingBuilder, pairs: Node) -> Node:
    """Record that floats hold a complex tensor."""
    b.complex.known[pairs] = part(b, pairs, 0), part(b, pairs, 1)
    return pairs


def from_real(b: FoldingBuilder, x: Node) -> Node:
    require_float(x)
    return b.complex(x, b.filled(0, x.dtype, x.shape))


def squared_magnitude(b: FoldingBuilder, z: Node) -> Node:
    return b.add(*(b.mul(x, x) for x in (part(b, z, 0), part(b, z, 1))))


def magnitude(b: FoldingBuilder, z: Node) -> Node:
    """The absolute value. It is scaled by the larger part, whose square might overflow or vanish."""
    real, imaginary = (abs(Term(b, part(b, z, which))) for which in (0, 1))
    larger = real.apply("max", imaginary)
    ratio = real.apply("min", imaginary) / larger
    return (ratio <= 1).choose(larger * (ratio * ratio + 1).apply("sqrt"), real + imaginary).node


def fft(b: FoldingBuilder, z: Node, axes: Iterable[int], inverse: bool = False) -> Node:
    """The Fourier transform along axes of a complex tensor, counted from its end."""
    for axis in axes:
        order = list(range(z.rank))
        position = axis_in(z.rank - 1, axis)
        order[position], order[-2] = order[-2], order[position]
        z = b.transpose(b.apply(ops.Fft(inverse), b.transpose(z, order)), order)
    return as_complex(b, z)


def rfft(b: FoldingBuilder, x: Node, lengths: Sequence[Dim]) -> Node:
    """Transform the first `lengths` elements of a real tensor's last axes. The last axis keeps its lower half."""
    z = fft(b, from_real(b, _cropped(b, x, lengths)), [-1])
    half = b.slice_axis(z, -2, 0, lengths[-1] // 2 + 1 if lengths[-1] != 0 else 0)
    return fft(b, half, range(-len(lengths), -1))


def inverse_rfft(b: FoldingBuilder, z: Node, lengths: Sequence[Dim]) -> Node:
    length = lengths[-1]
    half = fft(b, _cropped(b, z, [*lengths[:-1], length // 2 + 1, 2]), range(-len(lengths), -1), inverse=True)
    position = Term(b, b.positions(length))
    mirrored = -position + b.dims(length)
    real, imaginary = (
        Term(b, b.gather(part(b, half, which), position.apply("min", mirrored).node, -1)) for which in (0, 1)
    )
    whole = b.complex(real.node, (position > mirrored).choose(-imaginary, imaginary).node)
    return part(b, fft(b, whole, [-1], inverse=True), 0)


def _cropped(b: FoldingBuilder, x: Node, lengths: Sequence[Dim]) -> Node:
    require(x.rank >= len(lengths), f"{x.type} has too few axes for the transform")
    for axis, length in enumerate(lengths, x.rank - len(lengths)):
        b.guards.at_least(x.shape[axis], length, "the axis must hold fft_length")
        x = b.slice_axis(x, axis, 0, length)
    return x
