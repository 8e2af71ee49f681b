"""Reads a model, and verifies graphs that were converted from it."""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy.typing as npt

from tf2ir import passes
from tf2ir.api import convert_with_notes, is_archive, options_for
from tf2ir.export.engines import silenced
from tf2ir.frontend import finished, open_model
from tf2ir.frontend.reader import NoReferenceError
from tf2ir.ir import ConversionError, Graph
from tf2ir.ir.errors import Option, Remedy, UsageError
from tf2ir.verification.backends import Export
from tf2ir.verification.judge import Judge, NotAccepted
from tf2ir.verification.precision import with_precision
from tf2ir.verification.report import Report
from tf2ir.verification.samples import Feeds, given_feeds, other_values
from tf2ir.verification.sizes import SizeChooser, Sizes

DEFAULT_TOLERANCE = 2e-4


class Verifier:
    """Reads a model once; `faithful` is its import. `options` are those of `convert` that choose a part of it."""

    def __init__(self, source: object, **options: Any) -> None:
        self._source, self._options = source, options_for(source, options)
        if is_archive(source):
            raise ConversionError(
                f"{source} is converted already, and holds no TensorFlow model to compare with; verify the model that "
                "it was made from"
            )
        chosen = self._options
        with silenced():  # A custom layer is traced by TensorFlow.
            reader = open_model(source, chosen)
        self.attempt, self._runtime = reader.attempt(chosen), reader.runtime
        self.faithful = finished(reader, chosen, self.attempt)
        if options.get("dequantize") and any(self.attempt.port(tensor).levels for tensor in self.attempt.tensors):
            cause = f"{self._runtime} runs the model in integers, and a float model has other results"
            raise UsageError(cause, remedy=Remedy("verify it without ", Option("dequantize", True)))

    def converted(self, layout: str = "NCHW", optimize: bool = True) -> Graph:
        """The graph that `convert` gives."""
        if self._options.precision:
            with silenced():
                return convert_with_notes(self._source, self._options, layout, optimize)[0]
        return passes.optimize(self.faithful, layout) if optimize else self.faithful

    def check(
        self,
        graph: Graph,
        feeds: Mapping[str, npt.ArrayLike] | None = None,
        tolerance: float = DEFAULT_TOLERANCE,
        exports: Sequence[Export] = (),
        announce: Callable[[str], object] = lambda step: None,
    ) -> Report:
        """Verify a graph that was converted from the model, and the files that are written from it.

        One of another precision cannot match the source, so it is measured against the model's own, which must.
        """
        precision, changed = self._options.precision, graph
        graph = passes.optimize(self.faithful) if precision else graph
        if not isinstance(tolerance, Real) or not 0 <= tolerance < math.inf:
            raise UsageError(f"the tolerance must be a finite number, 0 or more, not {tolerance!r}")
        given, fixed = given_feeds(graph, {} if feeds is None else feeds)
        announce(f"loading {self._runtime}")
        try:
            with silenced():
                reference = self.attempt.reference()
        except NoReferenceError as error:
            return Report(False, None, [], [], tolerance, [], [], graph, self._runtime, str(error))
        with reference:
            judge = Judge(graph, self.faithful, self.attempt, reference, self._runtime, tolerance, exports, announce)
            chooser = SizeChooser(graph, fixed)
            try:
                first = _run_first_accepted(judge, given, chooser.first())
            except NotAccepted as error:
                if not chooser.names:
                    raise
                raise ConversionError(
                    f"found no values of {', '.join(chooser.names)} that the model takes ({error})",
                    remedy=Remedy("give an input with ", Option("feeds"), ", or pin the sizes with ", Option("inputs")),
                ) from None
            if not (report := judge.report()).runs:  # The conversion rejects the very first inputs.
                return report
            second = None
            with contextlib.suppress(NotAccepted):
                second = _run_first_accepted(judge, given, chooser.second(first))
            if chooser.names and not judge.has_fault:
                with contextlib.suppress(NotAccepted):
                    _run_first_accepted(judge, given, chooser.rejected(second or first))
            if chooser.names and second is None:
                reference.notes["found only one size that the model takes"] = None
            for more in other_values(graph, given, 1 if second is None else 2):
                if judge.has_idle_bodies:
                    with contextlib.suppress(ConversionError):  # the model need not take them
                        judge.run(given | more, first)
            report = judge.report()
        return with_precision(report, changed, precision, given, first, exports) if precision else report


def _run_first_accepted(judge: Judge, given: Feeds, choices: Iterable[Sizes]) -> Sizes:
    """Judge the graph at the first sizes that the source accepts, and give those."""
    errors = []
    for sizes in choices:
        try:
            judge.run(given, sizes)
        except NotAccepted as error:
            errors.append(error)
        else:
            return sizes
    raise errors[0] if errors else NotAccepted("there are no sizes to try")
