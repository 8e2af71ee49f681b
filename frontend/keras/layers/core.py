"""Layers that pass their input on, scale it, mask it or wrap another layer."""

from typing import Any

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import expanded, squeezed
from tf2ir.frontend.keras.config import Arguments
from tf2ir.frontend.keras.layers.call import Call, Tensor, dtype_named
from tf2ir.frontend.keras.layers.table import ranks, translates
from tf2ir.frontend.keras.structures import map_leaves
from tf2ir.ir import Node
from tf2ir.ir.ops.base import require


@translates("InputLayer", autocasts=False)
def nested_input(b: FoldingBuilder, call: Call, x: Node) -> Tensor:
    """A nested model fits what it is given to the dtype of its input, and adds or drops a last axis of size 1."""
    call.ignore("sparse", "ragged", "optional")
    (given,) = call.inputs
    given.mask = call.mask or given.mask
    shape, dtype = call.get("batch_input_shape", None) or call.get("batch_shape", None), call.get("dtype", None)
    if shape and x.rank == len(shape) + 1 and x.shape[-1] == 1:
        x = squeezed(b, x, [-1])
    elif shape and x.rank == len(shape) - 1 and shape[-1] == 1:
        x = expanded(b, x, -1)
    if dtype and not call.writer.is_standalone and x.dtype != dtype_named(dtype):
        return Tensor(b.cast(x, dtype_named(dtype)))
    return given if x is given.node else Tensor(x, given.mask if call.writer.major == 3 else None)


def _unchanged(call: Call) -> Any:
    """Keras 3 returns the very tensor, which matters once a later layer takes its mask off."""
    return call.inputs if call.writer.major == 3 else [x.node for x in call.inputs]


@translates("Identity")
def identity(b: FoldingBuilder, call: Call, x: Any) -> Any:
    return _unchanged(call)


@translates("ActivityRegularization")
def activity_regularization(b: FoldingBuilder, call: Call, x: Node) -> Any:
    call.ignore("l1", "l2")
    return call.inputs


@translates("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise", *ranks("SpatialDropout{}"), keeps_mask=True)
def dropout(b: FoldingBuilder, call: Call, x: Node) -> Any:
    call.ignore("noise_shape", "data_format")
    if call.number("rate", 0) + call.number("stddev", 0):
        call.refuse_training()
    return _unchanged(call)


@translates("Masking")
def masking(b: FoldingBuilder, call: Call, x: Node) -> Tensor:
    value = call.number("mask_value", 0)
    compared = x if x.dtype.kind == "f" or value.is_integer() else call.floats(x)
    is_kept = b.reduce("any", b.elementwise("not_equal", compared, value), [-1])
    return Tensor(b.elementwise("select", is_kept, x, 0), squeezed(b, is_kept, [-1]))


@translates("TimeDistributed", autocasts=False)
def time_distributed(b: FoldingBuilder, call: Call, x: Any) -> list[Tensor]:
    """The steps become part of the batch."""
    call.ignore("layer")
    inner, first = call.layer.children["layer"], call.inputs[0].node
    require(first.rank >= 3 or inner.class_name == "Embedding", f"the input must have rank 3 or more, not {first.type}")
    require(not any(layer.config.get("stateful") for layer in inner.descendants()), "its layer must not be stateful")
    batch, steps = first.shape[:2]

    def merged(node: Node) -> Tensor:
        return Tensor(b.reshape(node, (batch * steps, *node.shape[2:])))

    def split(node: Node) -> Node:
        return b.reshape(node, (batch, steps, *node.shape[1:]))

    mask = call.mask if isinstance(call.mask, Node) else None
    named = {"mask": mask and merged(mask), "training": call.training}
    results = call.walker.apply(inner, Arguments([map_leaves(Node, merged, x)], named))
    if call.writer.major == 3:
        kept = call.inputs[0].mask
        return [Tensor(split(y.node), None if kept is None or call.writer.since(3, 16) else kept) for y in results]
    outer = mask and b.reduce("any", mask, range(2, mask.rank), keep_dims=False)
    return [Tensor(split(y.node), outer if y.mask is None else split(y.mask)) for y in results]


@translates("SpectralNormalization", weights=["vector_u"], since=(2, 13))
def spectral_normalization(b: FoldingBuilder, call: Call, x: Node) -> list[Tensor]:
    """Training has already scaled the stored kernel."""
    call.ignore("layer", "power_iterations")
    call.refuse_training()
    return call.walker.apply(call.layer.children["layer"], Arguments([call.inputs[0]], {}))


# Keras's applications define the next three for themselves.
@translates("LayerScale", weights=["gamma"], since=(2, 10))
def layer_scale(b: FoldingBuilder, call: Call, x: Node) -> Node:
    call.get("init_values")
    return b.mul(x, call.weight("gamma", [call.integer("projection_dim")]))


@translates("StochasticDepth", since=(2, 10))
def stochastic_depth(b: FoldingBuilder, call: Call, x: Node) -> list[Tensor]:
    call.get("drop_path_rate")
    call.refuse_training()
    return call.inputs


@translates("CustomScaleLayer", since=(2, 12))
def scaled_residual(b: FoldingBuilder, call: Call, pair: list[Node]) -> Node:
    x, residual = pair
    return b.add(x, b.mul(residual, call.constant(call.number("scale"))))
