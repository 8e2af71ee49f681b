"""Finds what a lookup table holds once the model is loaded: from its initializer, an asset or the checkpoint."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from tf2ir.frontend.building.control.regions import Failure
from tf2ir.frontend.building.lookup import Table
from tf2ir.frontend.tf_graph.evaluation.flat_graph import FlatGraph, describe
from tf2ir.frontend.tf_graph.sources import assets
from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import ASSIGNMENT_OPS, TABLE_FILLING_OPS, TABLE_OPS, TABLE_UPDATE_OPS
from tf2ir.frontend.tf_graph.sources.tensors import Array, decode_strings, dtype_name
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.ir import ConversionError, Node, ops
from tf2ir.ir.errors import blaming
from tf2ir.ir.ops.base import require
from tf2ir.ir.reachability import closure
from tf2ir.runtime.reference import evaluate

MAX_COMPUTED_ENTRIES = 1 << 27
_MOST_NESTED = 8


class Tables:
    """A table is known by the node of its handle. `origin` follows a tensor's copies, and `value` translates one."""

    def __init__(
        self, graph: FlatGraph, origin: Callable[[Tensor], Tensor], value: Callable[[Tensor], Node | Failure]
    ) -> None:
        self._graph, self._origin, self._value = graph, origin, value
        self._nesting = 0
        self.read: dict[str, Table] = {}
        self.files: dict[str, tuple[NodeDef, Path]] = {}
        """For each table that was read from a file, its initializer and that file."""

    def handle(self, user: NodeDef) -> NodeDef:
        require(bool(user.inputs) and user.inputs[0].node in self._graph.nodes, "its table is not in the graph")
        return self._graph.nodes[self._origin(user.inputs[0]).node]

    def of(self, user: NodeDef) -> Table:
        """Give the contents of the table that a node takes."""
        handle = self.handle(user)
        if handle.name not in self.read:
            require(self._nesting < _MOST_NESTED, "tables are filled from one another, in a circle or too deeply")
            self._nesting += 1
            try:
                with blaming(f"the table {handle.name!r}"):
                    self.read[handle.name] = self._contents(handle)
            finally:
                self._nesting -= 1
        return self.read[handle.name]

    def check_unchanged(self, running: list[NodeDef]) -> None:
        """Refuse a model that changes a table that it reads, with one of the nodes that run on each call."""
        read = {self._key(self._graph.nodes[name]) for name in self.read}
        for node in running:
            if node.op in TABLE_UPDATE_OPS | TABLE_FILLING_OPS:
                key = self._key(handle := self.handle(node))
                is_known = handle.op in TABLE_OPS or handle.name in self._graph.model.tables
                if (key in read or not is_known) and node not in self._initializers.get(key, ()):
                    raise ConversionError(f"{describe(node)} changes a table, so the result depends on earlier calls")

    def _key(self, handle: NodeDef) -> object:
        """Nodes with one `shared_name` stand for one table, unless a loader makes each anew."""
        shared, container = (getattr(handle.attr.get(name), "s", b"") for name in ("shared_name", "container"))
        return (shared, container) if shared and not self._graph.model.has_objects else handle.name

    @cached_property
    def _initializers(self) -> dict[object, list[NodeDef]]:
        """Find the nodes that write each table when the model is loaded. A bare graph names none, so all count."""
        graph, roots = self._graph, self._graph.model.loading_ops

        def before(name: str) -> Iterator[str]:
            if node := graph.nodes.get(name):
                yield from (*node.controls, *(tensor.node for tensor in node.inputs))
                yield from (inner.name for body in graph.bodies(node) for inner in body.nodes)

        found: dict[object, list[NodeDef]] = {}
        writing = TABLE_FILLING_OPS | TABLE_UPDATE_OPS if roots else TABLE_FILLING_OPS
        for name in closure(roots, before) if roots else graph.model.nodes:
            if (node := graph.nodes.get(name)) and node.op in writing:
                found.setdefault(self._key(self.handle(node)), []).append(node)
        return found

    def _contents(self, handle: NodeDef) -> Table:
        if export := self._graph.model.tables.get(handle.name):
            return Table(*export(*self._dtypes_in_use(handle)))
        require(handle.op in TABLE_OPS, "it is chosen when the model runs, or is no table")
        found = []
        for node in self._initializers.get(self._key(handle), ()):
            with blaming(describe(node)):
                found.append(self._filled(handle, node))
        require(bool(found), "nothing in the model fills it; export a SavedModel, which keeps its initializer")
        for other in found[1:]:
            is_same = np.array_equal(other.keys, found[0].keys) and np.array_equal(other.values, found[0].values)
            require(is_same, "it is filled in several ways, and nothing says which one counts")
        require(found[0].is_consistent, "it has a key twice, with different values")
        return found[0]

    def _dtypes_in_use(self, handle: NodeDef) -> tuple[int, int]:
        for node in self._graph.nodes.values():
            if node.op.startswith("LookupTableFind") and self.handle(node) is handle:
                return node.required("Tin").type, node.required("Tout").type
        raise ConversionError("no lookup says which dtypes it has; convert the model's SavedModel")

    def _filled(self, handle: NodeDef, filler: NodeDef) -> Table:
        require(filler.op in TABLE_FILLING_OPS, "only a table that is filled once can be converted")
        table, node = (TensorFlowNode(x.name, x.op, x.attr) for x in (handle, filler))
        require(len(filler.inputs) == (2 if "TextFile" in filler.op else 3), "it has the wrong count of inputs")
        if "TextFile" in filler.op:
            path = assets.find_asset(self._graph.model.path, self._file_name(filler.inputs[1]))
            lines, delimiter = assets.read_lines(path, node.integer("vocab_size", -1)), node.data("delimiter", b"\t")
            self.files[handle.name] = filler, path
            with blaming(path.name):
                keys, values = (
                    assets.column_of(lines, node.integer(f"{side}_index"), delimiter, dtype, node.integer("offset", 0))
                    for side, dtype in ((side, table.dtype_name(f"{side}_dtype")) for side in ("key", "value"))
                )
            return Table(keys, values)
        keys, values = map(self.array, filler.inputs[1:])
        if "Dense" not in handle.op:
            return Table(keys, values)
        # A dense table stores its unused buckets too, under the two keys that it takes as inputs.
        shape = [size or 0 for size in (table.shape("value_shape") if "value_shape" in table else None) or ()]
        fits = keys.shape[1:] == (1,) and values.size == len(keys) * math.prod(shape)
        require(fits, "its keys must be scalars, with one value each")
        is_used = ~np.isin(keys[:, 0], [self.array(unused).reshape(-1)[:1] for unused in handle.inputs])
        return Table(keys[is_used, 0], values.reshape(len(keys), *shape)[is_used])

    def _file_name(self, tensor: Tensor) -> str:
        """TensorFlow 2 keeps an asset's name in a variable, which loading assigns."""
        model, source = self._graph.model, self._source(tensor)
        for node in model.nodes.values():
            if node.op in ASSIGNMENT_OPS and node.inputs[:1] == (source,) and node.inputs[-1].node in model.assets:
                source = node.inputs[-1]
        if source.node in model.assets:
            return f"assets/{model.assets[source.node]}"
        names = self.array(source)
        require(names.size == 1 and names.dtype == object, "its file's name must be one string")
        return str(names.item().decode(errors="surrogateescape"))

    def _source(self, tensor: Tensor) -> Tensor:
        require(tensor.node in self._graph.nodes, f"its input {tensor.node!r} is not in the graph")
        return self._origin(tensor)

    def array(self, tensor: Tensor) -> Array:
        """Give the value of a tensor that depends on no input. It may be strings, or come from the checkpoint."""
        model, source = self._graph.model, self._source(tensor)
        node = self._graph.nodes[source.node]
        if node.op == "Const" and dtype_name(node.required("value").tensor.dtype) == "string":
            return decode_strings(model.whole_tensor(node))
        if node.op == "RestoreV2" and model.checkpoint and len(node.inputs) == 3:
            names = self._graph.nodes[self._source(node.inputs[1]).node]
            keys = decode_strings(model.whole_tensor(names)).reshape(-1)
            require(source.port < len(keys), f"{describe(node)} has no result {source.port}")
            return model.checkpoint(keys[source.port])
        if isinstance(value := self._value(source), Failure):
            raise value.error
        return _computed(value)


def _computed(result: Node) -> Array:
    """Evaluate what the builder has left, such as a long range."""
    arrays: dict[Node, Array] = {}
    pending = [result]
    while pending:
        node = pending[-1]
        is_fixed = not (isinstance(node.op, ops.Input) or node.op.binds or node.op.bodies or node.op.symbolic_dims())
        require(is_fixed and node.kind not in ("result", "top_k"), "its contents are not constant")
        if missing := [x for x in node.operands if x not in arrays]:
            pending += missing
            continue
        is_small = isinstance(node.type.size, int) and node.type.size <= MAX_COMPUTED_ENTRIES
        require(node.constant is not None or is_small, f"it computes more than {MAX_COMPUTED_ENTRIES:,} entries")
        if pending.pop() not in arrays:
            arrays[node] = evaluate(node.op, [arrays[x] for x in node.operands])
    return arrays[result]
