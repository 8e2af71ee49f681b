"""Runs one op in TensorFlow: on its CPU kernel where that is right, and in a sound way where it is not."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any

import numpy as np

from tf2ir.frontend.tf_graph.reference.library import as_in_tensorflow, as_in_the_ir, session_config, tensorflow
from tf2ir.frontend.tf_graph.sources.live import summary
from tf2ir.ir import ConversionError
from tf2ir.ir.tensor_type import Array
from tf2ir.wire.tensorflow_schema import Proto

Arrays = Sequence[Array]

_CHANNELS_LAST = {b"NCHW": b"NHWC", b"NCDHW": b"NDHWC", b"CHANNELS_FIRST": b"CHANNELS_LAST"}
_SLIDING_OPS = {"AvgPool", "AvgPool3D", "Conv", "Conv2D", "Conv3D", "DepthwiseConv2dNative", "MaxPool", "MaxPool3D"}
_FUSED_HEADS = {
    "_FusedConv2D": ("Conv2D", ["strides", "padding", "explicit_paddings", "data_format", "dilations"]),
    "_FusedMatMul": ("MatMul", ["transpose_a", "transpose_b"]),
    "_FusedBatchNormEx": ("FusedBatchNormV3", ["U", "epsilon", "data_format", "is_training"]),
}
_FUSED_HEADS |= dict.fromkeys(
    ["_FusedDepthwiseConv2dNative", "FusedDepthwiseConv2dNative"],  # the second is TensorFlow.js's, as is Prelu
    ("DepthwiseConv2dNative", _FUSED_HEADS["_FusedConv2D"][1]),
)


class Kernels(ExitStack):
    """Holds a session for each kind of op that it has run, until it is closed. Nodes are TensorFlow's NodeDefs."""

    def __init__(self, producer: int) -> None:
        super().__init__()
        self._tf = tensorflow()
        self._producer = producer
        self._sessions: dict[tuple[object, ...], Callable[..., list[Array]]] = {}

    def node(self, op: str, attributes: Mapping[str, Proto]) -> Proto:
        """A node from attributes of any schema."""
        node = self._tf.compat.v1.NodeDef(name="op", op=op)
        for name, value in attributes.items():
            if not name.startswith("_"):
                node.attr[name].MergeFromString(value.SerializeToString())
        return node

    def run(self, node: Proto, inputs: Arrays) -> tuple[list[Array], str | None]:
        """The op's results, and how they were reached if not by its CPU kernel."""
        flaw, refusal = _flaw(node, inputs), None
        if flaw is None:
            try:
                return self._execute(node, inputs), None
            except (self._tf.errors.OpError, ValueError) as error:
                refusal = error
        for way, run in self._other_ways(node):
            try:
                return run(node, inputs), f"{flaw or 'cannot run it'}, so it ran {way}"
            except (self._tf.errors.OpError, ValueError, TypeError, ConversionError) as error:
                refusal = refusal or error
        assert refusal is not None
        shapes = ", ".join(str(list(array.shape)) for array in inputs)
        raise ConversionError(f"TensorFlow cannot run it on inputs of shape {shapes}: {cause_of(refusal)}")

    def run_in_float64(self, node: Proto, inputs: Arrays) -> tuple[list[Array], str | None]:
        """Run the op on its float64 kernel where it has one, and round the results back."""
        if _flaw(node, inputs) is None:
            with suppress(self._tf.errors.OpError, ValueError, TypeError):
                return self._in_float64(node, inputs, compiled=False), None
        return self.run(node, inputs)

    def _other_ways(self, node: Proto) -> Iterator[tuple[str, Callable[[Proto, Arrays], list[Array]]]]:
        if node.op == "Prelu":
            yield "as its formula", lambda node, inputs: [_prelu(*inputs)]
        if node.op in _FUSED_HEADS:
            yield "as the ops that it fuses", self._unfused
        if node.op in _SLIDING_OPS and _text(node, "data_format") in _CHANNELS_LAST:
            yield "channels last, between transposes", self._channels_last
        yield "under XLA in float64", self._in_float64
        yield "under XLA", lambda node, inputs: self._execute(node, inputs, compiled=True)

    def _execute(self, node: Proto, inputs: Arrays, compiled: bool = False) -> list[Array]:
        dtypes = self._input_dtypes(node)
        if len(dtypes) == len(inputs):
            inputs = list(map(as_in_tensorflow, inputs, dtypes))
        key = node.SerializeToString(deterministic=True), compiled, *((x.dtype, _declared(x)) for x in inputs)
        if key not in self._sessions:
            self._sessions[key] = self._start(node, inputs, compiled)
        return list(map(as_in_the_ir, self._sessions[key](*inputs)))

    def _input_dtypes(self, node: Proto) -> list[Any]:
        definition = import_module("tensorflow.python.framework.op_def_registry").get(node.op)
        attributes = {x.name: x.default_value for x in getattr(definition, "attr", ())} | dict(node.attr)
        codes: list[int] = []
        for argument in getattr(definition, "input_arg", ()):
            if argument.type_list_attr:
                codes += attributes[argument.type_list_attr].list.type
            else:
                count = attributes[argument.number_attr].i if argument.number_attr else 1
                codes += [argument.type or attributes[argument.type_attr].type] * count
        return list(map(self._tf.as_dtype, filter(None, codes)))

    def _start(self, node: Proto, inputs: Arrays, compiled: bool) -> Callable[..., list[Array]]:
        tf = self._tf

        def apply(*tensors: Any) -> Any:
            graph_def = tf.compat.v1.GraphDef(node=[node], versions={"producer": self._producer})
            mapped = {f"input_{index}": tensor for index, tensor in enumerate(tensors)}
            graph_def.node[0].input.extend(mapped)
            for name, tensor in mapped.items():
                graph_def.node.add(name=name, op="Placeholder").attr["dtype"].type = tensor.dtype.as_datatype_enum
            return tf.graph_util.import_graph_def(graph_def, mapped, [node.name])[0].outputs

        with tf.Graph().as_default() as graph:
            feeds = [tf.compat.v1.placeholder(tf.as_dtype(x.dtype), _declared(x)) for x in inputs]
            results = (tf.function(apply, jit_compile=True, autograph=False) if compiled else apply)(*feeds)
        session = tf.compat.v1.Session(graph=graph, config=session_config())
        self.callback(session.close)
        return lambda *arrays: session.run(list(results), dict(zip(feeds, arrays, strict=True)))

    def _in_float64(self, node: Proto, inputs: Arrays, compiled: bool = True) -> list[Array]:
        dtype = self._tf.as_dtype(node.attr["T"].type if "T" in node.attr else "bool")
        if not dtype.is_floating:
            raise TypeError("it is no op on floats")
        wide = self.node(node.op, node.attr)
        wide.attr["T"].type = self._tf.float64.as_datatype_enum
        held = as_in_the_ir(np.zeros((), dtype.as_numpy_dtype)).dtype
        widened = [x.astype(np.float64) if x.dtype == held else x for x in inputs]
        results = self._execute(wide, widened, compiled)
        return [as_in_the_ir(x.astype(dtype.as_numpy_dtype)) if x.dtype == np.float64 else x for x in results]

    def _channels_last(self, node: Proto, inputs: Arrays) -> list[Array]:
        moved = self.node(node.op, node.attr)
        moved.attr["data_format"].s = _CHANNELS_LAST[_text(node, "data_format")]
        for name, width in (("strides", 1), ("dilations", 1), ("ksize", 1), ("explicit_paddings", 2)):
            if values := _integers(node, name):
                moved.attr[name].list.i[:] = values[:width] + values[2 * width :] + values[width : 2 * width]
        axis = node.attr["batch_dims"].i if "batch_dims" in node.attr else 1
        (result,), _ = self.run(moved, [np.moveaxis(inputs[0], axis, -1), *inputs[1:]])
        return [np.moveaxis(result, -1, axis)]

    def _unfused(self, node: Proto, inputs: Arrays) -> list[Array]:
        def step(op: str, names: Sequence[str], operands: Arrays, **more: Proto) -> list[Array]:
            attributes = {name: node.attr[name] for name in ("T", *names) if name in node.attr}
            attributes.setdefault("T", value(type=self._tf.as_dtype(operands[0].dtype).as_datatype_enum))
            return self.run(self.node(op, attributes | more), operands)[0]

        value = self._tf.compat.v1.AttrValue
        if node.op == "_FusedBatchNormEx":
            count, steps = 5, [b"Add"] * (len(inputs) - 5) + [_text(node, "activation_mode") or b"Identity"]
        else:
            count, steps = 2, list(node.attr["fused_ops"].list.s)
        (x, *others), rest = step(*_FUSED_HEADS[node.op], inputs[:count]), list(inputs[count:])
        for op in map(bytes.decode, steps):
            if op == "FusedBatchNorm":
                x = step(op, ["epsilon", "data_format"], [x, *rest[:4]], is_training=value(b=False))[0]
                rest = rest[4:]
            elif op in ("BiasAdd", "Add"):
                (x,) = step(op, ["data_format"] if op == "BiasAdd" else [], [x, rest.pop(0)])
            elif op == "Prelu":
                slopes = rest.pop(0)
                is_per_channel = slopes.ndim == 1 and _text(node, "data_format") == b"NCHW"
                x = _prelu(x, slopes[:, None, None] if is_per_channel else slopes)
            elif op == "LeakyRelu" and "leakyrelu_alpha" in node.attr:
                (x,) = step(op, [], [x], alpha=node.attr["leakyrelu_alpha"])
            else:
                x = self._activation(op, x) if op.startswith(("Gelu", "_")) else step(op, [], [x])[0]
        return [x, *others]

    def _activation(self, name: str, x: Array) -> Array:
        """The fused steps that are no ops of their own."""
        tf = self._tf
        with tf.Graph().as_default(), tf.compat.v1.Session(config=session_config()) as session:
            results = {
                "GeluExact": tf.nn.gelu(x),
                "GeluApproximate": tf.nn.gelu(x, approximate=True),
                "_FusedHardSwish": tf.nn.relu6(x + 3) * x / 6,
                "_MklSwish": tf.nn.silu(x),
            }
            return np.asarray(session.run(results.get(name)))


def _prelu(x: Array, slope: Array) -> Array:
    return np.where(x > 0, x, x * slope)


def _declared(array: Array) -> tuple[int | None, ...]:
    """Dynamic dimensions let one session serve many layers, but SpaceToBatchND must know its lists' lengths."""
    return array.shape if array.dtype.kind == "i" else (None,) * array.ndim


def _flaw(node: Proto, inputs: Arrays) -> str | None:
    """How the CPU kernel is silently wrong on these inputs, if it is."""
    if node.op.removeprefix("_Fused").startswith("DepthwiseConv2dNative") and inputs[-1].dtype == np.float16:
        return "sums in float16"
    if node.op == "DepthwiseConv2dNativeBackpropInput" and max(_integers(node, "dilations"), default=1) > 1:
        return "ignores its dilations"
    if node.op in ("Conv3D", "Conv") and inputs[1].ndim == 5 and _text(node, "padding") == b"SAME":
        strides = _integers(node, "strides")
        strides = strides[2:] if _text(node, "data_format") in _CHANNELS_LAST else strides[1:]
        if any(stride >= taps + 2 for stride, taps in zip(strides, inputs[1].shape[:3], strict=False)):
            return "shifts its windows when the stride passes the kernel"
    return None


def cause_of(error: Exception) -> str:
    """An OpError's first words are a Python traceback, and the kernel's own come after it."""
    lines = [line for line in getattr(error, "message", "").splitlines() if line.strip() and line[0] not in " \t"]
    return str(lines[-1]) if lines else summary(error)


def _text(node: Proto, name: str) -> bytes:
    return bytes(node.attr[name].s) if name in node.attr else b""


def _integers(node: Proto, name: str) -> list[int]:
    return list(node.attr[name].list.i) if name in node.attr else []
