"""Finds the shapes of what a model makes of strings, for a cut that starts after those ops.

The graph is translated with int32 in place of each string, and with a stand-in of the right shape for each result
that only TensorFlow could compute. Nothing but the shapes is kept.
"""

from collections.abc import Sequence

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.control.regions import Value
from tf2ir.frontend.tf_graph.boundary.declared import DTYPE_CODES, PARSING_OPS, declared_endpoint, parsed_results
from tf2ir.frontend.tf_graph.evaluation.evaluator import Evaluator
from tf2ir.frontend.tf_graph.evaluation.scope import Scope, Step, item
from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.tensors import decode_dtype, decode_shape, dtype_name
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.ir import ConversionError, Dim, Node, ops
from tf2ir.wire.tensorflow_schema import message_class

_ELEMENTWISE = """
    AsString DecodeBase64 DecodeCompressed DecodeCSV EncodeBase64 LookupTableFind LookupTableFindV2 ReadFile
    RegexFullMatch RegexReplace StaticRegexFullMatch StaticRegexReplace StringJoin StringLength StringLower StringStrip
    StringToHashBucket StringToHashBucketFast StringToHashBucketStrong StringToNumber StringUpper Substr
    UnicodeTranscode
""".split()  # noqa: SIM905
_DECODERS = ("DecodeAndCropJpeg", "DecodeBmp", "DecodeGif", "DecodeImage", "DecodeJpeg", "DecodePng", "DecodeWav")
_OTHERS = (*PARSING_OPS, "DecodeRaw", "StringSplit", "StringSplitV2")


def without_strings(dtype: int) -> int:
    return DTYPE_CODES["int32"] if dtype_name(dtype) == "string" else dtype


class ShapeEvaluator(Evaluator):
    def _compute(self, scope: Scope, node: NodeDef, tensor: Tensor) -> Step[Value]:
        declared, b = declared_endpoint(self.graph, tensor), scope.region.b
        is_text = node.op == "Const" and dtype_name(declared.dtype) == "string"
        if not (is_text or node.op in (*_ELEMENTWISE, *_DECODERS, *_OTHERS)) or tensor in self.pinned:
            numbers = message_class("AttrValue")(type=DTYPE_CODES["int32"])
            attr = {name: numbers if without_strings(x.type) != x.type else x for name, x in node.attr.items()}
            return (yield from super()._compute(scope, node._replace(attr=attr), tensor))
        stated = TensorFlowNode(node.name, node.op, node.attr)
        if is_text or node.op in _DECODERS:
            shape = _sizes(b, (declared.shape or ()) if is_text else _decoded(stated, tensor.port))
        else:
            x: Value = yield scope, self._existing(item(node.inputs, 1 if "Table" in node.op else 0, "input"))
            if not isinstance(x, Node) and node.op not in PARSING_OPS:
                return x
            shape = list(x.shape) if isinstance(x, Node) else _sizes(b, [] if "Single" in node.op else [None])
            if node.op in _OTHERS:
                if node.name not in scope.results:  # The results of one node share their counts of values.
                    scope.results[node.name] = _several(b, node, shape, declared.dtype)
                return item(scope.results[node.name], tensor.port, "result")
        return _unknown(b, declared.dtype, shape)


def _unknown(b: FoldingBuilder, dtype: int, shape: Sequence[Dim]) -> Node:
    """The builder never folds a size that is bound."""
    number = b.apply(ops.BindSize(b.fresh_size()), b.dims(0))
    return b.broadcast(b.cast(number, decode_dtype(without_strings(dtype))), shape)


def _sizes(b: FoldingBuilder, declared: Sequence[int | None]) -> list[Dim]:
    return [b.bind_size(b.dims(0)) if size is None else size for size in declared]


def _decoded(node: TensorFlowNode, port: int) -> Sequence[int | None]:
    """A decoder that states no channels takes those of its file, which most often has colours, or is mono."""
    if node.op == "DecodeWav":
        samples, channels = (max(node.integer(f"desired_{name}", -1), 0) for name in ("samples", "channels"))
        return () if port else (samples or None, channels or 1)
    return (None, None, None, 3) if node.op == "DecodeGif" else (None, None, max(node.integer("channels", 0), 0) or 3)


def _several(b: FoldingBuilder, node: NodeDef, batch: list[Dim], dtype: int) -> list[Node]:
    if node.op == "DecodeRaw":
        return [_unknown(b, dtype, [*batch, *_sizes(b, [None])])]
    numbers = DTYPE_CODES["int64"]
    split = [("indices", numbers), ("values", DTYPE_CODES["string"]), ("shape", numbers)]
    results = parsed_results(node) if node.op in PARSING_OPS else split
    counts, made = _sizes(b, [None] * len(results)), []
    for port, (kind, dtype) in enumerate(results):
        index = port - [each for each, _ in results].index(kind)
        if kind == "shape":
            made.append(b.dims([*batch, *_sizes(b, [None])], np.int64))
            continue
        shapes: dict[str, list[Dim]] = {"indices": [counts[index], len(batch) + 1], "values": [counts[index]]}
        shapes |= {"ragged": [counts[port]], "splits": [size + 1 for size in batch]}
        if kind == "dense":
            if (own := decode_shape(item(node.required("dense_shapes").list.shape, index, "shape"))) is None:
                raise ConversionError("a dense feature has no rank")
            shapes[kind] = [*batch, *_sizes(b, own)]
        made.append(_unknown(b, dtype, shapes[kind]))
    return made
