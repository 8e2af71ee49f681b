"""What TensorFlow computes for a model: op by op, and as it loads the model itself."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from tf2ir.frontend.options import Options
from tf2ir.frontend.reader import Reference
from tf2ir.frontend.tf_graph.importer import Translation
from tf2ir.frontend.tf_graph.oracle.control import run_whole
from tf2ir.frontend.tf_graph.oracle.keras_calls import check_traced_dtype
from tf2ir.frontend.tf_graph.oracle.kernels import Kernels, cause_of
from tf2ir.frontend.tf_graph.oracle.loading import Loaded, load
from tf2ir.frontend.tf_graph.oracle.native import run_native
from tf2ir.frontend.tf_graph.oracle.replay import replay, replay_in_body
from tf2ir.frontend.tf_graph.sources.keras_models import is_keras_model
from tf2ir.frontend.tf_graph.sources.model import Tensor
from tf2ir.ir import ConversionError
from tf2ir.ir.tensor_type import Array
from tf2ir.wire.tensorflow_schema import DATA_TYPES

_LARGEST_INNER_BYTES = 16 << 20
_BFLOAT16_TOLERANCE = 8 * 2**-7


class TensorFlowReference(Reference):
    def __init__(self, source: object, translation: Translation, options: Options) -> None:
        super().__init__()
        self._source, self._translation, self._options = source, translation, options
        self._model = translation.graph.model
        self._kernels = self.enter_context(Kernels(self._model.producer))
        self._substitutes: dict[str, str] = {}
        attributes = (translation.graph.nodes[tensor.node].attr for tensor in translation.needed)
        if any(
            attr[key].type == DATA_TYPES.index("BFLOAT16") for attr in attributes for key in attr.keys() & {"T", "DstT"}
        ):
            self.least_tolerance = _BFLOAT16_TOLERANCE
            self.notes[
                "TensorFlow rounds to bfloat16 after each op, so the tolerance is 8 of its epsilons at least"
            ] = None

    @cached_property
    def _loaded(self) -> Loaded:
        return load(self._source, self._model, self._options.signature, self._options.tag)

    def run(self, given: Mapping[str, Array], wanted: Collection[str]) -> dict[str, Array]:
        fed = {Tensor.parse(name): array for name, array in given.items()}
        values, self._substitutes = replay(
            self._translation, self._kernels, self._run_whole, fed, list(map(Tensor.parse, wanted))
        )
        groups = defaultdict(list)
        for name, reason in self._substitutes.items():
            groups[self._translation.graph.nodes[name].op, reason].append(name)
        for (op, reason), names in groups.items():
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            self.notes[f"{op} {names[0]!r}{more}: TensorFlow's CPU kernel {reason}"] = None
        return {str(tensor): array for tensor, array in values.items()}

    def _run_whole(self, end: Tensor, values: Mapping[Tensor, Array]) -> Array:
        return run_whole(self._translation, self._loaded.graph_def.library, end, values)

    def run_in_body(self, tensor: str, others: Mapping[str, Array]) -> Array | None:
        known = {Tensor.parse(name): array for name, array in others.items()}
        return replay_in_body(self._translation, self._kernels, Tensor.parse(tensor), known)

    def run_as_loaded(self, given: Mapping[str, Array], values: Mapping[str, Array]) -> dict[str, Array]:
        if is_keras_model(self._source) and not self._options.dtypes:
            check_traced_dtype(self._source, list(given.values()))
        try:
            return self._run_native(given, {Tensor.parse(name): array for name, array in values.items()})
        except Exception as error:  # whatever stops TensorFlow, the replay still stands
            self._warn_unread("the outputs", str(error) if isinstance(error, ConversionError) else cause_of(error))
            return {}

    def _run_native(self, feeds: Mapping[str, Array], values: Mapping[Tensor, Array]) -> dict[str, Array]:
        loaded, translation, outer = self._loaded, self._translation, self._model.nodes
        outputs = translation.boundary.outputs
        given = {loaded.inputs.get(name, x.tensor): feeds[str(x.tensor)] for name, x in translation.inputs.items()}
        given |= {tensor: x for tensor, x in translation.boundary.pinned.items() if tensor in translation.needed}
        if inside := [tensor for tensor in given if tensor.node not in outer]:
            raise ConversionError(f"it cannot feed {str(inside[0])!r}, which lies inside a function")
        given |= {t: x for t, x in values.items() if t.node in self._substitutes and t.node in outer}
        # Exposed state is assigned to its variable before the run, and read from it afterwards.
        pairs = ((outputs.get(f"{name}_next"), x.tensor) for name, x in translation.inputs.items())
        state = {after: x for after, x in pairs if after and self._options.expose_state and x.node in loaded.variables}
        before = {variable.node: partial(np.asarray, given.pop(variable)) for variable in state.values()}
        ends = {}
        for name, ours in outputs.items():
            if (theirs := state.get(ours) or loaded.outputs.get(name, ours)).node in outer:
                ends[ours] = theirs
            else:
                self._warn_unread(f"the output {name!r}", "it cannot fetch a tensor inside a function")
        updates = bool(state) or self._options.fresh_state
        inner = [t for t, x in values.items() if t.node in outer and x.nbytes <= _LARGEST_INNER_BYTES and not updates]
        compile_calls = any(name not in outer for name in self._substitutes)
        loaded = replace(loaded, variables=loaded.variables | before)
        effects = self._model.effects if updates else None
        native = run_native(loaded, given, ends.values(), inner, compile_calls, effects)
        found = {} if state else {str(tensor): array for tensor, array in native.items()}
        return found | {str(ours): native[theirs] for ours, theirs in ends.items()}

    def _warn_unread(self, what: str, cause: str) -> None:
        message = (
            f"TensorFlow's own loading of the model did not give {what}: {cause}. Its ops ran on the model as tf2ir "
            "read it instead, so a misread variable or function would not show"
        )
        self.warnings[message] = None
