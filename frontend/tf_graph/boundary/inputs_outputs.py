"""Resolves the caller's names for inputs and outputs to tensors, and infers those that were left out."""

import math
from collections import ChainMap, defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tf2ir.frontend.options import Options
from tf2ir.frontend.tf_graph.boundary.declared import DTYPE_CODES, declared_endpoint
from tf2ir.frontend.tf_graph.boundary.inference import likely_inputs, likely_outputs
from tf2ir.frontend.tf_graph.evaluation.flat_graph import FlatGraph
from tf2ir.frontend.tf_graph.sources.model import Endpoint, Signature, Tensor, choose_signature, signature_remedy
from tf2ir.frontend.tf_graph.sources.structure import PLACEHOLDER_OPS
from tf2ir.frontend.tf_graph.sources.tensors import MAX_REPEATED_BYTES, Array, decode_dtype, dtype_name
from tf2ir.ir.errors import ConversionError, Option, Remedy, UsageError, blaming, near_names

_NAMES_TO_COMPARE = 2000


class Boundary(NamedTuple):
    """`inputs` may hold more than the outputs need; those named in `kept` stay inputs all the same."""

    inputs: dict[str, Endpoint]
    kept: frozenset[str]
    outputs: dict[str, Tensor]
    pinned: dict[Tensor, Array]


def find_boundary(graph: FlatGraph, options: Options) -> Boundary:
    """Look up the caller's names and infer what was left out."""
    model = graph.model
    key = choose_signature(model.signatures, options.signature)
    if key is None and model.signatures and options.outputs is None:
        raise ConversionError("it has no 'serving_default'", remedy=signature_remedy(model.signatures))
    signature = Signature({}, {}) if key is None else model.signatures[key]
    names = _Names(graph, signature)

    pins = names.find_inputs(options.constants)
    pinned = {port.tensor: _pin(name, options.constants[name], port) for name, port in pins.items()}
    defaulted = {port.tensor for port in names.find_defaults("use_default", options.use_default).values()}
    overridden = names.find_defaults("ignore_default", options.ignore_default)
    inputs = names.find_inputs(options.inputs or ())
    inputs |= {name: _typed(graph, name, inputs[name], dtype) for name, dtype in options.dtypes.items()}
    for name, port in (inputs | overridden).items():
        if port.tensor in pinned or port.tensor in defaulted:
            raise UsageError(f"{name!r} cannot be an input and also be pinned or keep its default")

    if options.outputs is not None:
        outputs = {name: names.find(name, signature.outputs).tensor for name in options.outputs}
    elif signature.outputs:
        outputs = {name: names.checked(name, port).tensor for name, port in signature.outputs.items()}
    else:
        outputs = {str(tensor): tensor for tensor in likely_outputs(graph, {port.tensor for port in inputs.values()})}
    if not outputs:
        raise ConversionError("no node looks like an output", remedy=Remedy("name them with ", Option("outputs")))

    listed, settled = set(inputs), pinned.keys() | defaulted | {port.tensor for port in inputs.values()}
    unlisted = {
        name: port for name, port in signature.inputs.items() if port.tensor not in settled and name not in listed
    }
    inputs |= {
        name: names.checked(name, port)
        for name, port in unlisted.items()
        if not listed or port.tensor.node in graph.nodes
    }
    kept = frozenset(listed or (inputs if options.outputs is None else ()))
    taken = {port.tensor for port in inputs.values()}
    if options.inputs is None:
        found = likely_inputs(graph, outputs.values(), taken, pinned.keys(), defaulted)
        inputs |= {str(tensor): declared_endpoint(graph, tensor) for tensor in found}
    inputs |= {str(port.tensor): port for port in overridden.values() if port.tensor not in taken}
    return Boundary(inputs, kept, outputs, pinned)


class _Names:
    """A name is a signature's key, `node`, `node:port`, or the end of an inlined node's name."""

    def __init__(self, graph: FlatGraph, signature: Signature) -> None:
        self._graph = graph
        self._signature = signature
        self._keys = signature.aliases | signature.outputs | signature.inputs
        self._stated = {port.tensor: port for port in reversed(signature.inputs.values())}

    def find_inputs(self, names: Iterable[str]) -> dict[str, Endpoint]:
        found: dict[Tensor, tuple[str, Endpoint]] = {}
        for name in names:
            port = self.find(name, self._signature.inputs)
            if port.tensor in found:
                raise UsageError(f"{found[port.tensor][0]!r} and {name!r} name the same tensor; keep one")
            found[port.tensor] = name, port
        return dict(found.values())

    def find_defaults(self, option: str, names: Iterable[str]) -> dict[str, Endpoint]:
        found = self.find_inputs(names)
        for name, port in found.items():
            if (op := self._graph.nodes[port.tensor.node].op) != "PlaceholderWithDefault":
                raise ConversionError(
                    f"{name!r} is a {op}", remedy=Remedy(Option(option), " takes PlaceholderWithDefault nodes")
                )
        return found

    def find(self, name: str, preferred: dict[str, Endpoint]) -> Endpoint:
        graph, keys, tensor = self._graph, ChainMap(preferred, self._keys), Tensor.parse(name)
        for key in (name, name.removesuffix(":0")):
            if key in keys and (key == name or tensor.node not in graph.nodes):
                return self.checked(key, keys[key])
        if tensor.node not in graph.nodes:
            tensor = Tensor(self._inlined_node(name, tensor.node), tensor.port)
        stated = self._stated.get(tensor)
        return self.checked(name, stated) if stated else declared_endpoint(graph, tensor)

    def checked(self, key: str, port: Endpoint) -> Endpoint:
        """Fill in from the graph what a signature's input or output leaves out."""
        if port.tensor.node not in self._graph.nodes:
            raise ConversionError(f"the signature's {key!r} is no dense tensor of the graph")
        declared = declared_endpoint(self._graph, port.tensor)
        return port._replace(
            dtype=port.dtype or declared.dtype, shape=declared.shape if port.shape is None else port.shape
        )

    @cached_property
    def _inlined(self) -> dict[str, list[str]]:
        """The names of the nodes inside calls, by their last two parts and by their last one."""
        graph, found = self._graph, defaultdict(list)
        graph.inline_all([port.tensor.node for port in self._signature.outputs.values()] or graph.model.nodes)
        for name in graph.nodes:
            if name not in graph.model.nodes:
                for count in (1, 2):
                    found[_last_parts(name, count)].append(name)
        return found

    def _inlined_node(self, name: str, node: str) -> str:
        nodes, model = self._graph.nodes, self._graph.model
        matches = [known for known in self._inlined[_last_parts(node, 2)] if known.endswith(f"/{node}")]
        if node in nodes:
            return node
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ConversionError(f"{name!r} fits several nodes; give one in full: {', '.join(matches[:4])}")
        # Comparing with every name of a large graph would take minutes, so first keep those that share the most.
        pieces = {node[start : start + 3] for start in range(min(len(node), 100))}
        alike = sorted(nodes, key=lambda known: -sum(piece in known for piece in pieces))[:_NAMES_TO_COMPARE]
        advice = near_names(node[:300], [*self._keys, *(known for known in alike if len(known) < 300)])
        if self._keys and not advice:
            advice = f"; its signature has {', '.join(map(repr, self._keys))}"
        elif len(model.signatures) > 1 and not self._keys:
            raise ConversionError(f"there is no tensor {name!r}", remedy=signature_remedy(model.signatures))
        raise ConversionError(f"there is no tensor {name!r}{advice or '; `tf2ir inspect` lists the likely ones'}")


def _typed(graph: FlatGraph, name: str, port: Endpoint, dtype: str) -> Endpoint:
    """The dtype of a cut is often a guess, but a placeholder's binds."""
    own = dtype_name(port.dtype)
    if dtype not in DTYPE_CODES or (dtype != own and graph.nodes[port.tensor.node].op in PLACEHOLDER_OPS):
        raise ConversionError(f"input {name!r}: the dtype {dtype} contradicts the model's {own}")
    return port._replace(dtype=DTYPE_CODES[dtype])


def _last_parts(name: str, count: int) -> str:
    return "/".join(name.split("/")[-count:])


def _pin(name: str, value: Any, port: Endpoint) -> Array:
    """Copy the value into the tensor's dtype and shape."""
    with blaming(f"constant {name!r}"):
        dtype = decode_dtype(port.dtype)
        try:
            given = np.asarray(value)
        except (TypeError, ValueError):
            given = np.asarray(None)
        if given.dtype.kind not in "biuf":
            raise UsageError(f"{value!r} is not a number, true or false, or an array of them")
        with np.errstate(all="ignore"):
            array = given.astype(dtype)
        if not np.all(np.isfinite(array) == np.isfinite(given) if dtype.kind == "f" else array == given):
            raise ConversionError(f"the tensor is {dtype}, which cannot hold {value!r}")
        if port.shape is None:
            return array
        sizes = [size for size in port.shape if size is not None]
        if (
            array.ndim == 0
            and len(sizes) == len(port.shape)
            and math.prod(filter(None, sizes)) * dtype.itemsize <= MAX_REPEATED_BYTES
        ):
            return np.full(sizes, array)
        if array.ndim != len(port.shape) or any(
            a not in (None, b) for a, b in zip(port.shape, array.shape, strict=True)
        ):
            raise ConversionError(f"the value has shape {list(array.shape)}, and the tensor {list(port.shape)}")
        return array
