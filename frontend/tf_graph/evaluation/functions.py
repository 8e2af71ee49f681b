"""A model's library of functions: what they call, how large they grow, and how their bodies name tensors."""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from typing import NamedTuple

from tf2ir.frontend.tf_graph.sources.model import Model, NodeDef, Tensor, attributes_of
from tf2ir.frontend.tf_graph.sources.structure import CALL_OPS, CASE_OPS, IF_OPS, WHILE_OPS, is_state_update
from tf2ir.ir.errors import ConversionError
from tf2ir.wire.tensorflow_schema import Proto

_BATCH_NORM = ("y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3")
_RANGED = ("output", "output_min", "output_max")
_CUDNN = ("output", "output_h", "output_c", "reserve_space", "host_reserved")
_BACKPROP = ("x_backprop", "scale_backprop", "offset_backprop")
_GIVE_SPARSE = """
    SparseConcat SparseCross SparseReduceMaxSparse SparseReduceSumSparse SparseReorder SparseSlice SparseSparseMaximum
    SparseSparseMinimum SparseSplit"""
_LIST_LENGTHS = {
    "ParseExample": ("Nsparse", "sparse_types", "Nsparse"),
    "ParseExampleV2": ("num_sparse", "sparse_types", "num_sparse", "Tdense", "ragged_value_types"),
    "ParseSingleExample": ("num_sparse", "sparse_types", "num_sparse"),
    "RaggedGather": ("OUTPUT_RAGGED_RANK",),
    "SparseSplit": ("num_split", "num_split"),
}
"""The results of these ops are lists. For each but the last, an attribute is its length or its dtypes."""
_PARSED = ("sparse_indices", "sparse_values", "sparse_shapes", "dense_values", "ragged_values", "ragged_row_splits")
# A function's body names a tensor node:result:index, and a frozen graph does not say in which order results come.
RESULT_NAMES = {
    **dict.fromkeys(["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", "_FusedBatchNormEx"], _BATCH_NORM),
    **dict.fromkeys(["Switch", "RefSwitch"], ("output_false", "output_true")),
    **dict.fromkeys(["Merge", "RefMerge"], ("output", "value_index")),
    **dict.fromkeys(["TopK", "TopKV2"], ("values", "indices")),
    **dict.fromkeys(["QuantizeV2", "Requantize"], _RANGED),
    "StatelessRandomGetKeyCounter": ("key", "counter"),
    "ListDiff": ("out", "idx"),
    "MaxPoolWithArgmax": ("output", "argmax"),
    **dict.fromkeys(["Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2"], ("y", "idx", "count")),
    "NonMaxSuppressionV4": ("selected_indices", "valid_outputs"),
    "NonMaxSuppressionV5": ("selected_indices", "selected_scores", "valid_outputs"),
    "CombinedNonMaxSuppression": ("nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"),
    **dict.fromkeys(["SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"], ("loss", "backprop")),
    "CTCGreedyDecoder": ("decoded_indices", "decoded_values", "decoded_shape", "log_probability"),
    "RequantizationRange": ("output_min", "output_max"),
    **dict.fromkeys(["QuantizeDownAndShrinkRange", "QuantizedConcat", "QuantizedReshape"], _RANGED),
    **dict.fromkeys(
        ["QuantizedAvgPool", "QuantizedConv2D", "QuantizedMaxPool"], ("output", "min_output", "max_output")
    ),
    **dict.fromkeys(["QuantizedAdd", "QuantizedMul"], ("z", "min_z", "max_z")),
    **dict.fromkeys(["QuantizedRelu", "QuantizedRelu6"], ("activations", "min_activations", "max_activations")),
    "QuantizedBiasAdd": ("output", "min_out", "max_out"),
    "QuantizedMatMul": ("out", "min_out", "max_out"),
    "QuantizedResizeBilinear": ("resized_images", "out_min", "out_max"),
    "TensorArrayV3": ("handle", "flow"),
    "TensorArrayConcatV3": ("value", "lengths"),
    "TensorListPopBack": ("output_handle", "tensor"),
    **dict.fromkeys(["TensorListConcat", "TensorListConcatV2"], ("tensor", "lengths")),
    **dict.fromkeys(["BlockLSTM", "BlockLSTMV2", "LSTMBlockCell"], ("i", "cs", "f", "o", "ci", "co", "h")),
    **dict.fromkeys(["FusedBatchNormGrad", "FusedBatchNormGradV2"], (*_BACKPROP, "reserve_space_3", "reserve_space_4")),
    "FusedBatchNormGradV3": (*_BACKPROP, "reserve_space_4", "reserve_space_5"),
    "BroadcastGradientArgs": ("r0", "r1"),
    "ConcatOffset": ("offset",),
    "LogMatrixDeterminant": ("sign", "log_abs_determinant"),
    **{op: _PARSED[: len(lengths) + 1] for op, lengths in _LIST_LENGTHS.items() if op.startswith("Parse")},
    **dict.fromkeys(["StringSplit", "StringSplitV2"], ("indices", "values", "shape")),
    "Qr": ("q", "r"),
    **dict.fromkeys(_GIVE_SPARSE.split(), ("output_indices", "output_values", "output_shape")),
    **dict.fromkeys(
        [f"{kind}CountSparseOutput" for kind in ("Dense", "Ragged", "Sparse")],
        ("output_indices", "output_values", "output_dense_shape"),
    ),
    **dict.fromkeys(
        [f"{kinds}SetOperation" for kinds in ("DenseToDense", "DenseToSparse", "SparseToSparse")],
        ("result_indices", "result_values", "result_shape"),
    ),
    "SparseAdd": ("sum_indices", "sum_values", "sum_shape"),
    "SparseReshape": ("output_indices", "output_shape"),
    "SparseFillEmptyRows": ("output_indices", "output_values", "empty_row_indicator", "reverse_index_map"),
    "RaggedFillEmptyRows": ("output_value_rowids", "output_values", "empty_row_indicator", "reverse_index_map"),
    "RaggedCross": ("output_values", "output_row_splits"),
    "RaggedGather": ("output_nested_splits", "output_dense_values"),
    "RaggedRange": ("rt_nested_splits", "rt_dense_values"),
    "RaggedTensorToSparse": ("sparse_indices", "sparse_values", "sparse_dense_shape"),
    "GRUBlockCell": ("r", "u", "c", "h"),
    **dict.fromkeys(["CudnnRNN", "CudnnRNNV2", "CudnnRNNV3"], _CUDNN),
    **dict.fromkeys(["DynamicPartition", "_SwitchN"], ("outputs",)),
    **dict.fromkeys(["IdentityN", "ShapeN", "Split", "SplitV", "Unpack", "XlaCallModule"], ("output",)),
    **dict.fromkeys(CALL_OPS | IF_OPS | CASE_OPS | WHILE_OPS, ("output",)),
}
_FUNCTION_ATTRIBUTES = {
    **dict.fromkeys(CALL_OPS, ("f",)),
    **dict.fromkeys(IF_OPS, ("else_branch", "then_branch")),
    **dict.fromkeys(WHILE_OPS, ("cond", "body")),
}


class Body(NamedTuple):
    """A function's nodes as one call sees them. `effects` run even when no result needs them."""

    nodes: tuple[NodeDef, ...]
    results: tuple[Tensor, ...]
    effects: tuple[str, ...]


class _StoredNode(NamedTuple):
    """A node of a function, read from its message once."""

    name: str
    op: str
    references: list[str]
    attr: dict[str, Proto]


class Library:
    """The functions of one model."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._sizes: dict[str, int] = {}
        self._result_ports = cache(self._result_ports_of)
        self._nodes = cache(self._nodes_of)

    @cached_property
    def calling_ops(self) -> set[str]:
        """The ops that have `callees`."""
        return {*_FUNCTION_ATTRIBUTES, *CASE_OPS, *self._model.functions}

    def callees(self, op: str, attr: Mapping[str, Proto]) -> list[str]:
        """What a node calls: its function, its branches as its condition counts them, or its condition and body."""
        if op in _FUNCTION_ATTRIBUTES:
            return [attr[key].func.name if key in attr else "" for key in _FUNCTION_ATTRIBUTES[op]]
        if op in CASE_OPS:
            return [function.name for function in attr["branches"].list.func] if "branches" in attr else [""]
        return [op] if op in self._model.functions else []

    def inlined_size(self, name: str) -> int:
        """The nodes and edges of a function with all its calls inlined. Refuses recursion."""
        path = {name: self._calls(name)} if name not in self._sizes else {}
        while path:
            current = next(reversed(path))
            callee = next((callee for callee in path[current] if callee not in self._sizes), None)
            if callee in path:
                through = "" if callee == current else f" through {current!r}"
                raise ConversionError(f"function {callee!r} calls itself{through}, so it cannot be inlined")
            if callee is not None:
                path[callee] = self._calls(callee)
                continue
            function = self._function(current)
            names = [*function.ret.values(), *function.control_ret.values()]
            for node in self._nodes(current):
                names += node.name, *node.references
            own = sum([1 + len(name) // 1000 for name in names])  # each copy of a long name takes room too
            self._sizes[current] = min(own + sum(self._sizes[callee] for callee in self._calls(current)), 1 << 62)
            del path[current]
        return self._sizes[name]

    def knows_result_order(self, op: str) -> bool:
        """Whether a body's references to the results of this op can be told apart."""
        return self._result_ports(op) is not None

    def instantiate(self, name: str, prefix: str, arguments: tuple[Tensor, ...], attr: Mapping[str, Proto]) -> Body:
        """A function's body, with its nodes named under a prefix. `attr` fills its attribute placeholders."""
        function = self._function(name)
        parameters = [parameter.name for parameter in function.signature.input_arg]
        if len(parameters) != len(arguments):
            raise ConversionError(f"function {name!r} takes {len(parameters)} inputs, and gets {len(arguments)}")
        bound = dict(zip(parameters, arguments, strict=True))
        by_name = {node.name: node for node in self._nodes(name)}
        if len(by_name) != len(function.node_def):
            raise ConversionError(f"two nodes of function {name!r} have the same name")

        @cache
        def resolve(reference: str) -> Tensor:
            node, _, result = reference.partition(":")
            if reference in bound or (node in bound and result == "0"):
                return bound[node]
            return Tensor(prefix + node, self._port(by_name.get(node), result, reference))

        nodes = []
        for own_name, op, references, attributes in by_name.values():
            inputs, controls = [], []
            for text in references:
                if text[:1] == "^":
                    controls.append(bound[text[1:]].node if text[1:] in bound else prefix + text[1:])
                else:
                    inputs.append(resolve(text))
            if attr:
                attributes = {key: attr.get(value.placeholder, value) for key, value in attributes.items()}
            nodes.append(NodeDef(prefix + own_name, op, tuple(inputs), tuple(controls), attributes))
        missing = [result.name for result in function.signature.output_arg if result.name not in function.ret]
        if missing:
            raise ConversionError(f"function {name!r} does not return its result {missing[0]!r}")
        results = tuple(resolve(function.ret[result.name]) for result in function.signature.output_arg)
        effects = [prefix + node for node in sorted(function.control_ret.values())]
        effects += [node.name for node in nodes if is_state_update(node.op) or self.callees(node.op, node.attr)]
        return Body(tuple(nodes), results, tuple(effects))

    def _function(self, name: str) -> Proto:
        if name not in self._model.functions:
            raise ConversionError(f"function {name!r} is not in the model's library")
        return self._model.functions[name]

    def _nodes_of(self, name: str) -> list[_StoredNode]:
        return [_StoredNode(x.name, x.op, x.input[:], attributes_of(x)) for x in self._function(name).node_def]

    def _calls(self, name: str) -> Iterator[str]:
        for node in self._nodes(name):
            if node.op in self.calling_ops:
                yield from self.callees(node.op, node.attr)

    def _port(self, node: _StoredNode | None, result: str, reference: str) -> int:
        op = "" if node is None else node.op
        name, _, index = result.partition(":")
        if index and not (index.isdecimal() and len(index) < 10):
            raise ConversionError(f"{reference!r} is not the name of a tensor")
        names = self._result_ports(op)
        if names is None:
            return int(index or 0)
        if name not in names:
            raise ConversionError(f"{reference!r} names no result of {op} whose port is known")
        if node is None or op not in _LIST_LENGTHS:
            return names[name] + int(index or 0)
        before = (node.attr[key] for key in _LIST_LENGTHS[op][: names[name]] if key in node.attr)
        return sum(max(int(value.i), len(value.list.type)) for value in before) + int(index or 0)

    def _result_ports_of(self, op: str) -> dict[str, int] | None:
        if op in RESULT_NAMES:
            return {name: port for port, name in enumerate(RESULT_NAMES[op])}
        functions = self._model.functions
        definition = functions[op].signature if op in functions else self._model.op_defs.get(op)
        if definition is None or any(r.number_attr or r.type_list_attr for r in definition.output_arg[:-1]):
            return None
        return {result.name: port for port, result in enumerate(definition.output_arg)}
