"""Fuses biases and activations into the operators before them, and gives operators their usual forms."""

from collections import Counter

import numpy as np

from tf2ir.export.tflite.subgraphs import Operator, Subgraph, Tensor
from tf2ir.ir.tensor_type import static_shape
from tf2ir.wire.tflite_schema import LIMITS

_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D", "CONV_3D_TRANSPOSE", "FULLY_CONNECTED")
_HAVE_ACTIVATION = (*_LAYERS, "ADD", "SUB", "MUL", "DIV", "MAX_POOL_2D", "AVERAGE_POOL_2D")
_VIEWS = ("RESHAPE", "SLICE", "STRIDED_SLICE")


def fuse(subgraph: Subgraph) -> None:
    fuser = _Fuser(subgraph)
    operators = [op for op in subgraph.operators if not fuser.absorb(op)]
    # A bias may have been dequantized after its layer.
    subgraph.operators = sorted(operators, key=lambda op: not _dequantizes_weights(op))
    for op in operators:
        _to_usual_form(op)


class _Fuser:
    def __init__(self, subgraph: Subgraph) -> None:
        self._reads = Counter([*subgraph.outputs, *(x for op in subgraph.operators for x in op.inputs)])
        self._makers = {tensor: op for op in subgraph.operators for tensor in op.outputs}

    def absorb(self, op: Operator) -> bool:
        """Let an earlier operator do this one's work, if it can."""
        if op.name in LIMITS:
            return self._activation(op, op.inputs[0])
        return op.name == "ADD" and (self._bias(op, *op.inputs) or self._bias(op, *op.inputs[::-1]))

    def _activation(self, op: Operator, x: Tensor | None) -> bool:
        *_, source = chain = self._chain(x)
        if source is None or source.name not in _HAVE_ACTIVATION or "activation" in source.options:
            return False
        source.options["activation"] = op.name
        return self._take_result(chain[0], op)

    def _bias(self, op: Operator, x: Tensor | None, bias: Tensor | None) -> bool:
        *_, layer = chain = self._chain(x)
        if not (layer and x and bias) or layer.name not in _LAYERS or layer.inputs[-1] or "activation" in layer.options:
            return False
        channels = layer.outputs[0].shape[-1:]
        if x.dtype != "float32" or x.shape != op.outputs[0].shape:
            return False
        if not all(step and _keeps_channels(step) for step in chain[:-1]):
            return False
        if bias.data is not None and bias.data.size == 1:
            bias = Tensor(
                f"{op.outputs[0].name}/bias", bias.dtype, channels, np.resize(bias.data, static_shape(channels))
            )
        is_weight = bias.data is not None or _dequantizes_weights(self._makers.get(bias))
        if not is_weight or bias.shape != channels:
            return False
        layer.inputs[-1] = bias
        return self._take_result(chain[0], op)

    def _chain(self, x: Tensor | None) -> list[Operator | None]:
        """The views that lead back from a tensor, then their source. That is None if others read any of them too."""
        chain: list[Operator | None] = []
        while x and self._reads[x] == 1 and (maker := self._makers.get(x)):
            chain.append(maker)
            if maker.name not in _VIEWS or not _same_parameters(x, maker.inputs[0]):
                return chain
            x = maker.inputs[0]
        return [None]

    def _take_result(self, last: Operator | None, op: Operator) -> bool:
        assert last
        last.outputs = op.outputs
        self._makers[op.outputs[0]] = last
        return True


def _same_parameters(x: Tensor, y: Tensor | None) -> bool:
    return y is not None and (x.qparams is y.qparams or bool(x.qparams and y.qparams and x.qparams.matches(y.qparams)))


def _keeps_channels(view: Operator) -> bool:
    source = view.inputs[0]
    return source is not None and source.shape[-1:] == view.outputs[0].shape[-1:]


def _dequantizes_weights(op: Operator | None) -> bool:
    return op is not None and op.name == "DEQUANTIZE" and all(x and x.data is not None for x in op.inputs)


def _to_usual_form(op: Operator) -> None:
    result, last = op.outputs[0], op.inputs[-1] if op.inputs else None
    if op.name == "PADV2" and last and last.data == (result.qparams.zero_point if result.qparams else 0):
        op.name, op.inputs = "PAD", op.inputs[:-1]
    elif op.name in ("CONV_2D", "DEPTHWISE_CONV_2D") and last is None:  # Delegates and compilers want a bias.
        channels = static_shape(result.shape[-1:])
        op.inputs[-1] = Tensor(f"{result.name}/bias", result.dtype, channels, np.zeros(channels, result.dtype))
    elif op.name in _LAYERS and op.name != "FULLY_CONNECTED" and last is None:
        op.inputs.pop()
