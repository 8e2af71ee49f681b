"""One try at converting a model, with all that it found out, whether or not it succeeded."""

from dataclasses import dataclass
from functools import cached_property

from tf2ir import passes
from tf2ir.export.onnx_format.rules import lower
from tf2ir.export.onnx_format.writer import DEFAULT_OPSET
from tf2ir.frontend.tf_graph.boundary.declared import declared_endpoint
from tf2ir.frontend.tf_graph.importer import Translation
from tf2ir.frontend.tf_graph.sources.model import Model, Tensor
from tf2ir.frontend.tf_graph.sources.tensors import dtype_name
from tf2ir.frontend.tf_graph.survey import Survey, survey
from tf2ir.inspection.request import Request
from tf2ir.ir import ConversionError, Graph
from tf2ir.ir.errors import blaming


@dataclass(frozen=True)
class Attempt:
    """`graph` is set if the model could be read into the IR, and `error` if the request would be refused."""

    request: Request
    translation: Translation
    graph: Graph | None
    error: ConversionError | None

    @cached_property
    def survey(self) -> Survey:
        return survey(self.translation)


def attempt(model: Model, request: Request) -> Attempt:
    """Do all that `tf2ir convert` would, short of writing the file. Weights that cannot be read are refused."""
    translation = Translation(model, request.options)
    _check_weights(translation)
    try:
        graph = passes.optimize(translation.finish())
    except ConversionError as error:
        return Attempt(request, translation, None, error)
    return Attempt(request, translation, graph, export_error(graph))


def export_error(graph: Graph) -> ConversionError | None:
    """Why an optimised graph cannot be written as ONNX, if it cannot."""
    try:
        lower(graph, DEFAULT_OPSET, False)
    except ConversionError as error:
        return error
    return None


def _check_weights(translation: Translation) -> None:
    """A tensor of numbers that the files promise and do not give is damage, which no option mends."""
    graph = translation.graph
    for failure in translation.evaluator.failures():
        if graph.nodes[failure.node].op == "Const" or failure.node in graph.model.variables:
            with blaming(graph.model.label):
                if dtype_name(declared_endpoint(graph, Tensor(failure.node)).dtype).startswith(("float", "int")):
                    raise failure.error
