"""Names for the sizes that follow from other sizes, but by no polynomial: a broadcast's, and a reshape's -1.

Later guards often leave such a name only one value. In a transformer, a mask's batch could broadcast the tokens', but
the next layer would then fail. So once the graph is whole, each name that has a simpler value is replaced by it.
"""

import functools
import math
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Self, TypeAlias

from tf2ir.ir import Builder, Dim, Graph, Guard, Symbolic, ops, symbol
from tf2ir.ir.dims import (
    at_least,
    exact_quotient,
    lower_bound,
    name_of,
    names_in,
    product,
    simplicity,
    substitute,
    terms_of,
    upper_bound,
)
from tf2ir.ir.errors import UnknownSizeError
from tf2ir.ir.frozen import frozen
from tf2ir.ir.rewriting import remove_dead_nodes, specialize
from tf2ir.ir.tensor_type import Shape
from tf2ir.ir.terms import Term

_LOOKAHEAD = 48
"""How many later names a proof follows. One layer of an encoder and one of a decoder make about 20."""
_MAX_FORMULA_LENGTH = 400


@frozen
class _Common:
    """The size that two sizes broadcast to."""

    sizes: Shape

    def mapped(self, change: Callable[[Dim], Dim]) -> Self:
        return type(self)(tuple(sorted(map(change, self.sizes), key=simplicity)))

    def formula(self) -> Dim | None:
        first, second = self.sizes
        if first in (1, second):
            return second
        return next((size for size in self.sizes if not may_be_one(size)), None)


@frozen
class _Rest:
    """The -1 of a reshape from `sizes`, beside the `given` ones."""

    sizes: Shape
    given: Shape

    def mapped(self, change: Callable[[Dim], Dim]) -> Self:
        return type(self)(tuple(map(change, self.sizes)), tuple(map(change, self.given)))

    def formula(self) -> Dim | None:
        return exact_quotient(product(self.sizes), product(self.given))


_Definition: TypeAlias = _Common | _Rest


class DerivedSizes:
    """Binds each such size once, and remembers what it stands for."""

    def __init__(self, builder: Builder) -> None:
        self._b = builder
        self._names: dict[_Definition, str] = {}

    def common(self, first: Dim, second: Dim) -> Dim:
        """The size that two sizes broadcast to, if they do."""
        if (definition := _Common((first, second))) not in self._names:
            one, other = (Term(self._b, self._b.dims([size])) for size in (first, second))
            role = (name_of(first) or "").removeprefix("common_")  # such as `batch`, but not `dyn0`
            self._bind(definition, (one == 1).choose(other, one), f"common_{role}" if role.isalpha() else "")
        return symbol(self._names[definition])

    def rest(self, shape: Shape, given: Sequence[Dim]) -> Dim:
        """The -1 beside sizes that do not divide a shape's as polynomials, such as `h//8, 8` or another batch."""
        if (definition := _Rest(shape, tuple(given))) not in self._names:

            def term(size: Dim) -> Term:
                return Term(self._b, self._b.dims([size]))

            def nonzero_product(sizes: Sequence[Dim]) -> Term:
                return functools.reduce(operator.mul, (term(size).apply("max", 1) for size in sizes), term(1))

            # Of an empty tensor, TensorFlow divides the sizes that are not 0.
            count = (term(product(given)) == 0).choose(nonzero_product(shape), term(product(shape)))
            self._bind(definition, count / nonzero_product(given))
        return symbol(self._names[definition])

    def _bind(self, definition: _Definition, value: Term, wanted: str = "") -> None:
        self._names[definition] = name = self._b.fresh_size(wanted)
        self._b.apply(ops.BindSize(name), value.reshape(()).node)

    def simplified(self, graph: Graph) -> Graph:
        """The finished graph, without the names that its guards give a simpler value."""
        definitions = [(name, definition) for definition, name in self._names.items() if name in graph.binders]
        with suppress(UnknownSizeError):  # Where a formula grows too long, the names stay, and are right too.
            if values := definitions and _Solver(graph, definitions).values():
                guards = (replace(guard, reason=_reworded(guard.reason, values)) for guard in graph.guards)
                return remove_dead_nodes(specialize(replace(graph, guards=tuple(guards)), values))
        return graph


def _reworded(text: str, values: Mapping[str, Dim]) -> str:
    return re.sub(r"\w+", lambda word: str(values.get(word[0], word[0])), text)


class _Solver:
    """Goes through the names in the order in which they were bound."""

    def __init__(self, graph: Graph, definitions: Sequence[tuple[str, _Definition]]) -> None:
        self._definitions = definitions
        self._values: dict[str, Dim] = {}
        self._positive = set(graph.dynamic_dims)
        """The names that are 1 or more where no input is empty."""
        self._guards: dict[str, list[Guard]] = defaultdict(list)
        for guard in graph.guards:
            for name in guard.names:
                self._guards[name].append(guard)

    def values(self) -> dict[str, Dim]:
        seen: dict[_Definition, Dim] = {}
        for index, (name, original) in enumerate(self._definitions):
            definition = original.mapped(self._known)
            value = seen.get(definition, definition.formula())
            if value is None and isinstance(definition, _Common):
                first, second = definition.sizes
                pairs = (first, second), (second, first)
                value = next((size for size, other in pairs if self._is_result(size, other, index)), None)
            if value is not None:
                self._values[name] = value
            elif all(at_least(self._at(size, {}), 1) for size in definition.sizes):
                self._positive.add(name)
            seen[definition] = self._known(symbol(name))
        return self._values

    def _known(self, size: Dim) -> Dim:
        return substitute(size, self._values)

    def _at(self, size: Dim, assumed: dict[str, Dim]) -> Dim:
        """A size under an assumption. A positive name becomes one more than itself, since proofs let it be 0."""
        size = self._known(size)
        return substitute(size, {name: symbol(name) + 1 for name in names_in(size) & self._positive} | assumed)

    def _is_result(self, size: Dim, other: Dim, index: int) -> bool:
        """Whether `size` is what it broadcasts to with `other`, because a guard breaks wherever it would grow."""
        result = self._definitions[index][0]
        sides = ({self._known(g.left), self._known(g.right)} for g in self._guards[result] if g.relation == "==")
        if {size, symbol(result)} in sides:
            return True
        if (name := name_of(size)) is None or not at_least(self._at(other, {}), 1):
            return False
        assumed = dict.fromkeys(filter(None, [result, name_of(other)]), symbol(result) + 2) | {name: 1}
        for later, original in self._definitions[index + 1 : index + _LOOKAHEAD]:
            definition = original.mapped(lambda dim: self._at(dim, assumed))
            if (value := definition.formula()) is not None and len(str(value)) <= _MAX_FORMULA_LENGTH:
                assumed[later] = value
            elif all(at_least(dim, 1) for dim in definition.sizes):
                assumed[later] = symbol(later) + 1
        return self._breaks((guard for each in assumed for guard in self._guards[each]), assumed)

    def _breaks(self, guards: Iterable[Guard], assumed: dict[str, Dim]) -> bool:
        for guard in dict.fromkeys(guards):
            with suppress(UnknownSizeError):  # The formula may be too long to tell.
                if Guard(self._at(guard.left, assumed), guard.relation, self._at(guard.right, assumed)).never_holds:
                    return True
        return False


def may_be_one(size: Dim) -> bool:
    """Whether a dynamic dimension could be 1. An even one cannot."""
    if not isinstance(size, Symbolic) or not lower_bound(size) <= 1 <= upper_bound(size):
        return False
    terms = dict(terms_of(size - 1))
    return terms.pop((), 0) % math.gcd(*terms.values()) == 0
