"""Ops that give a tensor another shape, or make one from a shape."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.computed_sizes import Computed, Element
from tf2ir.frontend.building.formulas import floor_div
from tf2ir.frontend.building.operands import as_term, dim_list, element_list, even_share, squeezed
from tf2ir.ir import Dim, Node, Symbolic
from tf2ir.ir.dims import at_least, exact_quotient, product, terms_of
from tf2ir.ir.errors import UnknownSizeError
from tf2ir.ir.ops.base import broadcast_shapes, require


def reshape(b: FoldingBuilder, x: Node, shape: Node) -> Node:
    sizes = _shape_to_take(b, x, element_list(b, shape, "the shape"))
    if -1 in sizes:
        require(sizes.count(-1) == 1, f"the shape {sizes} must not have more than one -1")
        given = [size for size in sizes if size != -1]
        # Of an empty tensor, TensorFlow divides the sizes that are not 0.
        elements = product(size for size in x.shape if size != 0 or 0 not in given)
        divisor = product(size for size in given if size != 0)
        factor = math.gcd(*(coefficient for _, coefficient in terms_of(divisor)))
        # An earlier reshape may have regrouped the same elements, as when windows are joined into an image again.
        counts = itertools.chain([elements], b.guards.equal_to(elements))
        multiple = next((n for count in counts if (n := exact_quotient(count, divisor // factor)) is not None), None)
        what = f"the element count of {list(x.shape)}, to fit {sizes}"
        rest = b.derived.rest(x.shape, given) if multiple is None else even_share(b, multiple, factor, what)
        sizes[sizes.index(-1)] = rest
    return b.reshape(x, sizes)


def _shape_to_take(b: FoldingBuilder, x: Node, elements: list[Element]) -> list[Dim]:
    """The sizes of a reshape. Unless one is -1, any computed one may be, and so may a formula such as `n - 1`."""
    if -1 in elements:
        return [b.computed.size(element) for element in elements]
    if not any(isinstance(element, Computed) for element in elements):
        return _with_inferred_formula(b, x, [b.computed.size(element) for element in elements])
    terms = [as_term(b, element) for element in elements]
    others = functools.reduce(operator.mul, (each.apply("max", 1) for each in terms))
    rest = as_term(b, x.type.size) / others
    return [
        b.size((given == -1).choose(rest, given).node) if isinstance(element, Computed) else element
        for element, given in zip(elements, terms, strict=True)
    ]


def _with_inferred_formula(b: FoldingBuilder, x: Node, sizes: list[Dim]) -> list[Dim]:
    for axis, size in enumerate(sizes):
        if isinstance(size, Symbolic) and not b.is_never_negative(size):
            rest = exact_quotient(x.type.size, product(sizes[:axis] + sizes[axis + 1 :]))
            if rest is not None:
                b.guards.equal((size + 1) * (size - rest), 0, f"the size {size} must be -1 or fit {list(x.shape)}")
                sizes[axis] = rest
    return sizes


def squeeze(b: FoldingBuilder, x: Node, axes: Sequence[int]) -> Node:
    if axes:
        return squeezed(b, x, axes)
    for size in x.shape:
        if b.is_computed(size):  # no option could pin it
            b.guards.at_least((size - 1) * (size - 1), 1, f"with no axes named, the size {size} must not be 1")
        elif isinstance(size, Symbolic) and not at_least(size, 2):
            raise UnknownSizeError(
                f"it drops every axis of size 1 from {list(x.shape)}, so its rank depends on the sizes"
            )
    return squeezed(b, x, [axis for axis, size in enumerate(x.shape) if size == 1])


def broadcast_args(b: FoldingBuilder, first: Node, second: Node) -> Node:
    both = [dim_list(b, operand, "a shape") for operand in (first, second)]
    aligned = [(*[1] * (max(map(len, both)) - len(shape)), *shape) for shape in both]
    met = [(pair, b.broadcaster.common_size(pair)) for pair in zip(*aligned, strict=True)]
    sizes = [broadcast_shapes([pair[:1], pair[1:]], b.guards)[0] if size is None else size for pair, size in met]
    return b.dims(sizes, first.dtype)


def broadcast_to(b: FoldingBuilder, x: Node, shape: Node) -> Node:
    sizes = dim_list(b, shape, "the shape")
    require(x.rank <= len(sizes), f"{sizes} must have at least the rank of {x.type}")
    return b.broadcast(b.broadcaster.toward(b.with_rank(x, len(sizes)), sizes), sizes)


def fill(b: FoldingBuilder, shape: Node, value: Node) -> Node:
    return b.broadcast(b.reshape(value, ()), dim_list(b, shape, "the shape"))


def tile(b: FoldingBuilder, x: Node, multiples: Node) -> Node:
    axes = list(zip(dim_list(b, multiples, "multiples", x.rank), x.shape, strict=True))
    before: list[Dim] = []
    after: list[Dim] = []
    for copies, size in axes:
        needs_new_axis = 1 not in (copies, size)
        before += [1, size] if needs_new_axis else [size]
        after += [copies, size] if needs_new_axis else [copies * size]
    return b.reshape(b.broadcast(b.reshape(x, before), after), [copies * size for copies, size in axes])


def range_(b: FoldingBuilder, start: Node, limit: Node, delta: Node) -> Node:
    start, limit, delta = (b.reshape(operand, ()) for operand in (start, limit, delta))
    require(delta.constant is None or bool(delta.constant != 0), "delta must not be 0")
    if start.dtype.kind == "f":
        steps = b.cast(b.elementwise("ceil", b.div(b.sub(limit, start), delta)), np.int64)
    else:
        first, last, step = (b.cast(operand, np.int64) for operand in (start, limit, delta))
        steps = b.elementwise("neg", floor_div(b, b.sub(first, last), step))
    length = b.size(b.elementwise("max", steps, 0))
    offsets = b.mul(b.positions(length, dtype=start.dtype), delta)
    return offsets if start.constant == 0 else b.add(offsets, start)
