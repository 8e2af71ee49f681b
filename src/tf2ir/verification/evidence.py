"""Tells whether the comparisons could have failed: agreement on NaN, zeros or a constant proves nothing."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from tf2ir.ir import Graph
from tf2ir.ir.tensor_type import Array


class Evidence:
    """Gathers what the runs have shown. One run that puts an output or a layer to the test is enough for it."""

    def __init__(self, runtime: str) -> None:
        self._runtime = runtime
        self._numbers: dict[str, float] = {}
        self._varies: dict[str, bool] = {}
        self._idle: list[Mapping[Graph, str]] = []
        self._floats: set[str] = set()
        self._starved: list[dict[str, None]] = []

    def add(
        self, outputs: Mapping[str, Array], constant: Collection[str], starved: Iterable[str], idle: Mapping[Graph, str]
    ) -> None:
        """The source's outputs, those that stay the same, the layers that got only zeros or NaN, and idle bodies."""
        self._idle.append(idle)
        self._starved.append(dict.fromkeys(starved))
        for name, want in outputs.items():
            self._numbers[name] = max(self._numbers.get(name, 0), float(np.isfinite(want).mean()) if want.size else 0)
            self._varies[name] = self._varies.get(name, False) or name not in constant
            if want.dtype.kind == "f":
                self._floats.add(name)

    @property
    def is_enough(self) -> bool:
        """A class index may well be the same for all noise, so only floats must vary, in one output at least."""
        varies = any(self._varies.values()) or not self._floats
        return varies and all(self._numbers.values()) and not self._always_starved()

    def warnings(self) -> list[str]:
        warnings = []
        for name, share in self._numbers.items():
            if not share:
                warnings.append(f"{self._runtime}'s output {name!r} is empty, NaN or infinite throughout")
            elif share < 1:
                warnings.append(
                    f"{self._runtime}'s output {name!r} is NaN or infinite in {1 - share:.1%} of its elements"
                )
            if share and not self._varies[name]:
                warnings.append(f"the output {name!r} does not depend on the input, so its agreement shows little")
        if starved := self._always_starved():
            more = f" and {len(starved) - 1} more" if len(starved) > 1 else ""
            warnings.append(f"the layer {starved[0]!r}{more} got only zeros or NaN, on which a fault cannot show")
        if idle := self.always_idle():
            more = f" and {len(idle) - 1} more" if len(idle) > 1 else ""
            warnings.append(f"{idle[0]}{more} never ran on these inputs, so it was not checked")
        return warnings

    def always_idle(self) -> list[str]:
        first = self._idle[0] if self._idle else {}
        return [name for body, name in first.items() if all(body in idle for idle in self._idle)]

    def _always_starved(self) -> list[str]:
        first = self._starved[0] if self._starved else {}
        return [name for name in first if all(name in starved for starved in self._starved)]
