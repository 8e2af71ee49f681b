"""Converting, saving and loading."""

import gc
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard

import numpy.typing as npt

from tf2ir import passes
from tf2ir.export.exporters import BOUNDARY_OPTIONS, EXPORTERS
from tf2ir.export.files import Written, check_output
from tf2ir.frontend import open_model, translated
from tf2ir.frontend.options import Inputs, Options
from tf2ir.frontend.unnamed_inputs import with_input_names
from tf2ir.ir import Graph, ops
from tf2ir.ir.archive import read_archive
from tf2ir.ir.errors import Option, Remedy, UsageError
from tf2ir.ir.rewriting import all_nodes
from tf2ir.passes import signature as ports
from tf2ir.passes.layout import is_channels_first
from tf2ir.passes.layout.choices import tokens_last
from tf2ir.passes.pipeline import optimize_own

FilePath = str | os.PathLike[str]

_pauses: list[None] = []


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Nodes form no cycles, but Python would walk them all again and again: a third of a large graph's time."""
    if not gc.isenabled():  # whoever paused it, in this thread or another, resumes it
        yield
        return
    _pauses.append(None)
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        del _pauses[-1:]


def _resume_collector() -> None:
    if _pauses:
        gc.enable()
        _pauses.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_resume_collector)  # the thread that would resume it is not in the child


def convert(
    source: object,
    inputs: Inputs | None = None,
    outputs: Iterable[str] | None = None,
    constants: Mapping[str, npt.ArrayLike] | None = None,
    signature: str | None = None,
    tag: str | None = None,
    layout: str = "NCHW",
    optimize: bool = True,
    *,
    use_default: Iterable[str] = (),
    ignore_default: Iterable[str] = (),
    dequantize: bool = False,
    precision: str | None = None,
    expose_state: bool = False,
    fresh_state: bool = False,
    use_graph_names: bool = False,
    custom_objects: Mapping[str, Callable[..., Any]] | None = None,
    rename_inputs: ports.NewNames | None = None,
    rename_outputs: ports.NewNames | None = None,
) -> Graph:
    """Read a TensorFlow, Keras, TFLite or TensorFlow.js model into the IR.

    Args:
        source: A path, a TFLite model's bytes, a GraphDef, a tf.Graph or session, a tf.function, a loaded SavedModel
            or a Keras model.
        inputs: Names, TensorSpecs, or a dict from names to shapes or TensorSpecs. A size is an int, a name or None.
        outputs: Names of any tensors, inner ones too. Inferred if left out.
        constants: Values that pin tensors, such as a training flag.
        signature: The signature of a SavedModel; `serving_default`, or the only one, if left out.
        tag: The tag of a SavedModel's graph.
        layout: NCHW or NHWC, for the convs inside. Inputs and outputs stay as the model has them.
        optimize: False gives a faithful import, with no passes and no change of layout.
        use_default: PlaceholderWithDefault nodes that become their default value.
        ignore_default: PlaceholderWithDefault nodes that become inputs.
        dequantize: Make a float model of a quantised TFLite one.
        precision: "float16" or "float32", in place of the model's own. Inputs and outputs keep their dtypes.
        expose_state: State that a call updates becomes inputs and outputs.
        fresh_state: Each call starts from the stored state, and its updates are not kept.
        use_graph_names: Name a signature's inputs and outputs as the graph does, not by their keys.
        custom_objects: For a Keras file, the code that it does not hold, by class, function or Lambda layer's name.
        rename_inputs: New names: one for each input in order, or a dict from old names to new ones.
        rename_outputs: The same for the outputs.
    """
    options = options_for(source, Options.among(locals()))
    return ports.renamed(convert_with_notes(source, options, layout, optimize)[0], rename_inputs, rename_outputs)


def options_for(source: object, arguments: Mapping[str, Any]) -> Options:
    return Options.of(**with_input_names(source, arguments, lambda: input_names(source, arguments)))


def input_names(source: object, arguments: Mapping[str, Any]) -> list[str]:
    """The inputs that a model has if none is chosen, whether or not it can be converted. State is none of them."""
    options = Options.of(**{name: value for name, value in arguments.items() if name not in ("inputs", "expose_state")})
    if is_archive(source):
        return list(_narrowed(source, options).inputs)
    return list(open_model(source, options).attempt(options).inputs)


@_collector_paused()
def convert_with_notes(
    source: object, options: Options, layout: str, optimize: bool = True, announce: Callable[[str], object] = str
) -> tuple[Graph, Sequence[str | Remedy]]:
    """The graph, and what its user should know of it. `announce` is told of each step as it starts."""
    is_channels_first(layout)
    announce("reading")
    graph, notes = (_narrowed(source, options), ()) if is_archive(source) else _imported(source, options, announce)
    announce(f"optimising {len(graph.nodes):,} nodes")
    if options.precision == "float32":
        graph = passes.to_float32(graph)
    if optimize:
        graph = optimize_own(graph, layout)
    if options.precision == "float16":
        graph = passes.to_float16(graph)
        if not any(x.dtype == "float16" for node in all_nodes(graph) for x in node.type.tensors):
            notes = [*notes, "nothing is computed in float16: the model has no float layer that is safe in it"]
    return graph, notes


def _imported(
    source: object, options: Options, announce: Callable[[str], object]
) -> tuple[Graph, Sequence[str | Remedy]]:
    reader = open_model(source, options)
    announce("translating")
    return translated(reader, options)


def is_archive(source: object) -> TypeGuard[FilePath]:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".tfir"


def _narrowed(path: FilePath, options: Options) -> Graph:
    if replace(options, inputs=None, outputs=None, constants={}, dtypes={}, precision=None) != Options.of():
        raise UsageError(f"{path} is converted already, so only inputs, outputs, constants and precision apply to it")
    graph = load(path)
    if options.inputs:
        graph = ports.with_inputs(
            ports.pin_sizes(graph, options.inputs, options.dtypes), {name: name for name in options.inputs}
        )
    if options.constants:
        graph = ports.pin_inputs(graph, options.constants)
    return ports.choose_outputs(graph, options.outputs) if options.outputs else graph


def save(graph: Graph, path: FilePath, **options: Any) -> None:
    """Write a graph as .onnx, .mlir, .tflite, .tfir or .pb, by the suffix. The file is written whole or not at all.

    Every format takes `inputs_as_nchw`, `outputs_as_nchw`, `inputs_as_nhwc` and `outputs_as_nhwc`. MLIR, .tfir and .pb
    take `layout`, the first two `kernel_layout`, and TFLite `qdq`. The others are those of `to_onnx` and `to_mlir`.
    """
    write(graph, path, options)


@_collector_paused()
def write(graph: Graph, path: FilePath, given: Mapping[str, Any]) -> Written:
    options = {name: value for name, value in given.items() if value is not None}
    suffix = output_format(path, options)
    if not isinstance(graph, Graph):
        raise UsageError(f"save takes the Graph that tf2ir.convert returns, not {type(graph).__name__}")
    moved = passes.move_boundary(graph, *(options.pop(name, ()) for name in BOUNDARY_OPTIONS))
    if is_archive(path) and (options or moved is not graph):  # the other formats' targets see to the layout
        moved = passes.normalize_layout(moved, cost=tokens_last, **{"layout": _layout_of(graph)} | options)
    return EXPORTERS[suffix].write(moved, Path(path), **options)


def _layout_of(graph: Graph) -> str:
    layouts = (node.op.layout for node in all_nodes(graph) if isinstance(node.op, ops.Conv))
    return "NHWC" if next(layouts, "").endswith("C") else "NCHW"


def output_format(path: FilePath, options: Iterable[str]) -> str:
    """The suffix that decides the format. Refuses a path that cannot be written, and options of other formats."""
    suffix = Path(path).suffix.lower()
    if suffix not in EXPORTERS:
        raise UsageError(f"cannot tell which format {path} should have; end its name in {', '.join(EXPORTERS)}")
    takes = (*EXPORTERS[suffix].options, *BOUNDARY_OPTIONS)
    for option in options:
        if option not in takes:
            remedy = Remedy("leave out ", Option(option))
            raise UsageError(
                f"{option} does not apply to a {suffix} file, which takes {', '.join(takes)}", remedy=remedy
            )
    check_output(path)
    return suffix


def load(path: FilePath) -> Graph:
    """Read a .tfir file. Its weights are mapped, not copied."""
    return read_archive(path)
