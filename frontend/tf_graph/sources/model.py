"""What every source is read into."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import field
from pathlib import Path
from typing import NamedTuple

from tf2ir.frontend.options import loaded_names
from tf2ir.frontend.tf_graph.sources.tensors import (
    MAX_RANK,
    MAX_REPEATED_BYTES,
    Array,
    DeclaredShape,
    decode_layout,
    decode_tensor,
    repeated_bytes,
    view_bytes,
)
from tf2ir.ir.errors import ConversionError, Option, Remedy
from tf2ir.ir.frozen import frozen
from tf2ir.wire.tensorflow_schema import DATA_TYPES, Proto

DEFAULT_SIGNATURE = "serving_default"
MAX_NODES = 1_000_000
PIN_IT = Remedy("pin it with ", Option("constants"))

_INT32 = DATA_TYPES.index("INT32")


class Tensor(NamedTuple):
    """One result of a node."""

    node: str
    port: int = 0

    @classmethod
    def parse(cls, name: str) -> "Tensor":
        """Read `node` or `node:port`."""
        node, colon, port = name.rpartition(":")
        return cls(node, int(port)) if colon and port.isdecimal() and len(port) < 10 else cls(name)

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"


class NodeDef(NamedTuple):
    """A TensorFlow node. `controls` are the nodes that must run before it, and `attr` holds AttrValue messages."""

    name: str
    op: str
    inputs: tuple[Tensor, ...]
    controls: tuple[str, ...]
    attr: Mapping[str, Proto]

    def required(self, name: str) -> Proto:
        """An attribute that has no default."""
        if name not in self.attr:
            raise ConversionError(f"attribute {name!r} is missing")
        return self.attr[name]


class Endpoint(NamedTuple):
    """An input or output of a signature. `dtype` is a DataType number."""

    tensor: Tensor
    dtype: int
    shape: DeclaredShape


@frozen
class Signature:
    """Named inputs and outputs, in order. `aliases` are further names of tensors."""

    inputs: dict[str, Endpoint]
    outputs: dict[str, Endpoint]
    aliases: dict[str, Endpoint] = field(default_factory=dict)

    @classmethod
    def of_function(cls, inputs: Mapping[str, Endpoint], outputs: Mapping[str, Endpoint]) -> "Signature":
        """A signature of TensorFlow 2, whose outputs also go by the names that they have once it is loaded."""
        aliases = {alias: outputs[key] for alias, key in loaded_names(outputs).items()}
        return cls(in_natural_order(inputs), in_natural_order(outputs), aliases)

    def under_graph_names(self) -> "Signature":
        """Give the signature the names and the order of tf2onnx's --use-graph-names."""
        inputs, outputs = ([*sorted(side.items())] for side in (self.inputs, self.outputs))
        if "Identity" in self.aliases:
            return Signature(
                *({f"{key}:0": endpoint for key, endpoint in side} for side in (inputs, self.aliases.items()))
            )
        return Signature(*({str(endpoint.tensor): endpoint for _, endpoint in side} for side in (inputs, outputs)))


class Model:
    """A model as its source has it, before any function is inlined. Weights are read when they are asked for."""

    def __init__(
        self, label: str, format: str, graph_def: Proto, read_span: Callable[[int, int], Array] | None = None
    ) -> None:
        self.label = label
        """The path, or a word for a live object, for messages."""
        self.format = format
        self.producer: int = graph_def.versions.producer
        self.nodes = _read_nodes(graph_def.node)
        self.functions: dict[str, Proto] = {f.signature.name: f for f in graph_def.library.function}
        self.op_defs: dict[str, Proto] = {}
        """The OpDefs that the source carries."""
        self.signatures: dict[str, Signature] = {}
        self.tags: list[list[str]] = []
        """The tags of each graph in a SavedModel."""
        self.variables: dict[str, Callable[[], Array]] = {}
        """For each node that stands for a variable or a captured tensor, a function that reads its value."""
        self.initial_values: dict[str, Tensor] = {}
        """What loading a SavedModel assigns to variables after it has restored them."""
        self.effects: list[str] = []
        """Nodes that run on every call, whatever its outputs."""
        self.path: Path | None = None
        """The file that holds the graph."""
        self.has_objects = False
        """Whether it is a SavedModel of TensorFlow 2, whose loader makes its resources from an object graph."""
        self.loading_ops: list[str] = []
        """The nodes that restore and initialize the model. They fill its tables."""
        self.checkpoint: Callable[[bytes], Array] | None = None
        """Reads the stored tensor with a key."""
        self.assets: dict[str, str] = {}
        """For each node that loading feeds with the path of an asset, that file's name."""
        self.tables: dict[str, Callable[[int, int], tuple[Array, Array]]] = {}
        """For each captured resource that is no variable, what exports it as a table with these two DataTypes."""
        self.repeated_bytes = 0
        """The size of the constants read so far that the file stores as one repeated value."""
        self._read_span = read_span
        self._constants: dict[int, tuple[Proto, Array]] = {}
        self._short_constants: dict[bytes, Array] = {}

    def constant(self, node: NodeDef) -> Array:
        """The value of a Const node. The inlined copies of a function share one array."""
        attribute = node.required("value")
        if (known := self._constants.get(id(attribute))) is None:
            known = self._constants[id(attribute)] = attribute, self._decode(attribute.tensor)
        return known[1]

    def whole_tensor(self, node: NodeDef) -> Proto:
        """Give a Const's TensorProto, with any content that was left in the file."""
        tensor = node.required("value").tensor
        if self._read_span and tensor.HasField("span"):
            tensor.tensor_content = self._read_span(tensor.span.start, tensor.span.length).tobytes()
            tensor.ClearField("span")
        return tensor

    def _decode(self, tensor: Proto) -> Array:
        if self._read_span and tensor.HasField("span"):
            dtype, shape, _ = decode_layout(tensor.dtype, tensor.tensor_shape)
            return view_bytes(self._read_span(tensor.span.start, tensor.span.length), dtype, shape)
        # The same axes, shapes and epsilons come again and again.
        key = tensor.SerializeToString() if tensor.dtype == _INT32 or not tensor.tensor_shape.dim else b""
        if (array := self._short_constants.get(key)) is not None:
            return array
        array = decode_tensor(tensor, MAX_REPEATED_BYTES - self.repeated_bytes)
        if array.base is None:  # not a view of `tensor_content`
            self.repeated_bytes += repeated_bytes(tensor)
        if key and array.size <= MAX_RANK:
            self._short_constants[key] = array
        return array


def choose_signature(keys: Collection[str], key: str | None) -> str | None:
    """The key that was asked for; without one, `serving_default`, the only one, or None."""
    if key is None:
        return DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in keys else next(iter(keys)) if len(keys) == 1 else None
    if key not in keys:
        raise ConversionError(f"there is no signature {key!r}", remedy=signature_remedy(keys))
    return key


def signature_remedy(keys: Collection[str]) -> Remedy:
    listed = ", ".join(map(repr, sorted(keys)))
    return Remedy(f"choose one of {listed} with ", Option("signature")) if keys else Remedy("it has none")


def in_natural_order(endpoints: Mapping[str, Endpoint]) -> dict[str, Endpoint]:
    """A SavedModel's signature is unordered, so its keys are sorted, with output_2 before output_10."""
    keys = sorted(endpoints, key=lambda key: (re.sub(r"\d+", lambda digits: digits[0].zfill(10), key), key))
    return {key: endpoints[key] for key in keys}


def _read_nodes(protos: Iterable[Proto]) -> dict[str, NodeDef]:
    nodes: dict[str, NodeDef] = {}
    for proto in protos:
        name, op, references = proto.name, proto.op, proto.input[:]
        if not name or not op:
            raise ConversionError(f"node {len(nodes)} has no {'op' if name else 'name'}, so this is no sound graph")
        if name in nodes:
            raise ConversionError(f"two nodes are named {name!r}")
        if len(nodes) == MAX_NODES:
            raise ConversionError(f"the graph has more nodes than the limit of {MAX_NODES:,}")
        inputs, controls = [], []
        for text in references:
            if text[:1] == "^":
                controls.append(text[1:])
            else:
                inputs.append(Tensor.parse(text) if ":" in text else Tensor(text))
        nodes[name] = NodeDef(name, op, tuple(inputs), tuple(controls), attributes_of(proto))
    if not nodes:
        raise ConversionError("the graph has no nodes")
    return nodes


def attributes_of(proto: Proto) -> dict[str, Proto]:
    """A message's attributes in a dict: looking up a missing key in the message itself would add it."""
    attr = proto.attr
    return {name: attr[name] for name in attr}
