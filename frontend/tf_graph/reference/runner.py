"""What TensorFlow computes for a model: op by op, and as it loads the model itself."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tf2ir.frontend.options import Options
from tf2ir.frontend.reader import Reference
from tf2ir.frontend.tf_graph.importer import Translation
from tf2ir.frontend.tf_graph.reference.control import run_whole
from tf2ir.frontend.tf_graph.reference.keras_calls import check_traced_dtype
from tf2ir.frontend.tf_graph.reference.kernels import Kernels, cause_of
from tf2ir.frontend.tf_graph.reference.library import gives_bfloat16, tensorflow
from tf2ir.frontend.tf_graph.reference.loading import Loaded, load
from tf2ir.frontend.tf_graph.reference.native import run_native
from tf2ir.frontend.tf_graph.reference.replay import replay, replay_in_body
from tf2ir.frontend.tf_graph.sources.keras_models import is_keras_model
from tf2ir.frontend.tf_graph.sources.model import Tensor
from tf2ir.ir import ConversionError
from tf2ir.ir.tensor_type import Array

_LARGEST_INNER_BYTES = 16 << 20


def _is_tfjs_op(node: Any) -> bool:
    steps = node.attr["fused_ops"].list.s if "fused_ops" in node.attr else ()
    return node.op in ("Prelu", "FusedDepthwiseConv2dNative") or b"Prelu" in steps


class TensorFlowReference(Reference):
    def __init__(self, source: object, translation: Translation, options: Options) -> None:
        super().__init__()
        self._source, self._translation, self._options = source, translation, options
        self._model = translation.graph.model
        self._kernels = self.enter_context(Kernels(self._model.producer))
        self._substitutes: dict[str, str] = {}
        self.bfloat16_tensors = {str(x) for x in translation.needed if gives_bfloat16(translation.graph.nodes[x.node])}
        nodes = {tensor.node: translation.graph.nodes[tensor.node] for tensor in translation.needed}
        self.foreign_nodes = {name for name, node in nodes.items() if "_soft_drops" in node.attr}
        if own := [name for name, node in nodes.items() if _is_tfjs_op(node)]:
            self.lacking = (
                f"{own[0]!r} is one of TensorFlow.js's own ops, which TensorFlow ran only as tf2ir decomposes it; to "
                "check that, npm install @tensorflow/tfjs and compare with its results"
            )

    @cached_property
    def _loaded(self) -> Loaded:
        return load(self._source, self._model, self._options.signature, self._options.tag)

    def run(self, given: Mapping[str, Array], wanted: Collection[str]) -> dict[str, Array]:
        values, self._substitutes = self._replay(given, wanted)
        groups = defaultdict(list)
        for name, reason in self._substitutes.items():
            groups[self._translation.graph.nodes[name].op, reason].append(name)
        for (op, reason), names in groups.items():
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            self.notes[f"{op} {names[0]!r}{more}: TensorFlow's CPU kernel {reason}"] = None
        return {str(tensor): array for tensor, array in values.items()}

    def run_on_other_kernels(self, given: Mapping[str, Array], wanted: Collection[str]) -> Iterator[dict[str, Array]]:
        with suppress(ConversionError):
            yield {str(tensor): array for tensor, array in self._replay(given, wanted, in_float64=True)[0].items()}

    def accepts(self, given: Mapping[str, Array], outputs: Collection[str]) -> bool:
        """XLA takes operands that a kernel refuses, so only the nodes that needed it in the last `run` may use it."""
        try:
            values, substitutes = self._replay(given, outputs)
            if substitutes.keys() != self._substitutes.keys():
                return False
            with suppress(ConversionError):  # There is no way to run it as loaded, whatever the inputs.
                self._run_native(given, values)
        except (ConversionError, ValueError, tensorflow().errors.OpError):
            return False
        return True

    def _replay(
        self, given: Mapping[str, Array], wanted: Collection[str], in_float64: bool = False
    ) -> tuple[dict[Tensor, Array], dict[str, str]]:
        fed, tensors = {Tensor.parse(name): array for name, array in given.items()}, list(map(Tensor.parse, wanted))
        return replay(self._translation, self._kernels, self._run_whole, fed, tensors, in_float64)

    def _run_whole(self, tensor: Tensor, values: Mapping[Tensor, Array]) -> Array:
        return run_whole(self._translation, self._loaded.graph_def.library, tensor, values)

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
        fetched = {}
        for name, ours in outputs.items():
            if (theirs := state.get(ours) or loaded.outputs.get(name, ours)).node in outer:
                fetched[ours] = theirs
            else:
                self._warn_unread(f"the output {name!r}", "it cannot fetch a tensor inside a function")
        updates = bool(state) or self._options.fresh_state
        inner = [t for t, x in values.items() if t.node in outer and x.nbytes <= _LARGEST_INNER_BYTES and not updates]
        compile_calls = any(name not in outer for name in self._substitutes)
        loaded = replace(loaded, variables=loaded.variables | before, tables=translation.evaluator.tables)
        effects = self._model.effects if updates else None
        native = run_native(loaded, given, fetched.values(), inner, compile_calls, effects)
        found = {} if state else {str(tensor): array for tensor, array in native.items()}
        return found | {str(ours): native[theirs] for ours, theirs in fetched.items()}

    def _warn_unread(self, what: str, cause: str) -> None:
        message = (
            f"TensorFlow's own loading of the model did not give {what}: {cause}. Its ops ran on the model as tf2ir "
            "read it instead, so a misread variable or function would not show"
        )
        self.warnings[message] = None
