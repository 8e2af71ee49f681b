"""Attention layers. The versions differ in where they find masks, and in what a row gives that is masked whole."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import even_share, expanded
from tf2ir.frontend.keras.config import Layer
from tf2ir.frontend.keras.layers.activations import masked_softmax, softmax
from tf2ir.frontend.keras.layers.call import Call, Tensor
from tf2ir.frontend.keras.layers.reshaping import repeated
from tf2ir.frontend.keras.layers.table import present, translates
from tf2ir.frontend.keras.writer import Writer
from tf2ir.ir import Dim, Node
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import inverse, require


def _all_of(b: FoldingBuilder, masks: Sequence[Node | None]) -> Node | None:
    given = [b.cast(mask, bool) for mask in masks if mask is not None]
    return functools.reduce(functools.partial(b.elementwise, "and"), given) if given else None


def _distances(b: FoldingBuilder, queries: Dim, keys: Dim) -> Node:
    """How far each query is ahead of each key."""
    return b.sub(b.positions(queries, 1, 3), b.positions(keys, 2, 3))


def _causal(b: FoldingBuilder, queries: Dim, keys: Dim) -> Node:
    return b.elementwise("greater_equal", _distances(b, queries, keys), 0)


def _swapped(b: FoldingBuilder, x: Node) -> Node:
    return b.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def _check_dropout(call: Call) -> float:
    if rate := call.number("dropout", 0):
        call.refuse_training()
    return rate


def _scalars(layer: Layer, writer: Writer) -> list[str] | None:
    if "use_scale" not in layer.config:  # Many users have a class of this name.
        return None
    return ["scale"] * bool(layer.config["use_scale"]) + ["weight"] * (layer.config.get("score_mode") == "concat")


def _scores(call: Call, query: Node, key: Node) -> Node:
    b, is_additive = call.b, call.layer.class_name == "AdditiveAttention"
    scale = call.weight("scale", query.shape[-1:] if is_additive else []) if call.flag("use_scale") else None

    def scaled(x: Node) -> Node:
        return x if scale is None else b.mul(x, scale)

    if not is_additive and call.choice("score_mode", ("dot", "concat"), "dot") == "dot":
        return scaled(b.dot(query, _swapped(b, key)))
    sums = b.add(expanded(b, query, -2), expanded(b, key, -3))
    if is_additive:
        return b.reduce("sum", scaled(b.elementwise("tanh", sums)), [-1], keep_dims=False)
    return b.mul(b.reduce("sum", b.elementwise("tanh", scaled(sums)), [-1], keep_dims=False), call.weight("weight", []))


@translates("Attention", "AdditiveAttention", weights=_scalars, since=(2, 2, 4))
def attention(
    b: FoldingBuilder,
    call: Call,
    inputs: list[Node],
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> list[Node | Tensor]:
    _check_dropout(call)
    require(len(inputs) in (2, 3), f"it takes a query, a value and perhaps a key, not {len(inputs)} inputs")
    query, value, key = inputs[0], inputs[1], inputs[-1]
    query_mask, value_mask = (call.mask or [None, None])[:2]
    scores, writer = _scores(call, query, key), call.writer
    is_causal = call.flag("causal", False) or use_causal_mask
    # Keras 3 at first gave this mask no axis for the queries, so that it fits only a batch of one.
    if value_mask and (is_causal or writer.major < 3 or (writer.since(3, 12) and value_mask.rank == 2)):
        value_mask = expanded(b, value_mask, -2)
    causal = _causal(b, *scores.shape[-2:]) if is_causal else None
    if causal and scores.rank == 2 and writer.major < 3:  # Keras 3 gives it a batch, whatever the inputs' rank.
        causal = b.reshape(causal, scores.shape)
    mask = _all_of(b, [value_mask, causal])
    large = 65504.0 if scores.dtype == np.float16 else 1e9
    if mask is None:
        weights = b.softmax(scores)
    elif writer.since(3, 16):
        weights = b.elementwise("select", mask, b.softmax(b.elementwise("select", mask, scores, -large)), 0)
    else:
        weights = b.softmax(b.elementwise("select", mask, scores, b.sub(scores, large)))
    y = b.dot(weights, value)
    if query_mask:
        y = b.elementwise("select", expanded(b, b.cast(query_mask, bool), -1), y, 0)
    if writer.major == 3 and not writer.version >= (3, 11):
        query_mask = call.inputs[0].mask if call.inputs[0].mask and writer.since(3, 4) else None
    return [Tensor(y, query_mask), *[weights] * return_attention_scores]


def _projection_weights(layer: Layer, writer: Writer) -> list[str] | None:
    if not layer.config.keys() & {"key_dim", "head_dim"}:
        return None
    parts = ["query", "key", *["gate"] * bool(layer.config.get("use_gate")), "value", "output"]
    return present(layer, [f"{part}_dense/{name}" for part in parts for name in ("kernel", "bias")])


def _projected(call: Call, part: str, x: Node, summed: int, shape: Sequence[Dim]) -> Node:
    """The last `summed` axes become axes of `shape`."""
    b, outer, inner = call.b, x.shape[:-summed], x.shape[-summed:]
    kernel = call.array(f"{part}_dense/kernel", [*inner, *shape])
    kernel = kernel.reshape(math.prod(kernel.shape[:summed]), -1)
    y = b.dot(b.reshape(call.floats(x), (*outer, product(inner))), call.constant(kernel))
    if call.flag("use_bias", True):
        y = b.add(y, call.constant(call.array(f"{part}_dense/bias", shape).ravel()))
    return b.reshape(y, (*outer, *shape))


def _implied_masks(call: Call, stated: Sequence[Node | None]) -> list[Node | None]:
    """For the query, the value and the key. Since 3.8, MultiHeadAttention takes their masks off them."""
    positional, named = call.arguments
    tensors = [positional[k] if k < len(positional) else named.get(name) for k, name in enumerate(("", "value", "key"))]
    carried = [x and x.mask for x in tensors]
    if any(carried) and not call.writer.since(2, 10):
        return [None] * 3
    masks = [given or mask for given, mask in zip(stated, carried, strict=True)]
    if any(masks) and call.layer.class_name == "MultiHeadAttention" and call.writer.since(3, 8):
        masks[0] = carried[0]
        for x in filter(None, tensors):
            x.mask = None
    return masks


def _attended(
    call: Call, query: Node, key: Node, value: Node, axes: list[int], mask: Node | None, is_fused: bool
) -> tuple[Node, Node]:
    """The result and the weights. The operands end in the heads and their width, and attend over `axes`."""
    b = call.b
    order = [*(axis for axis in range(query.rank - 1) if axis not in axes), *axes, query.rank - 1]
    query, key, value = (b.transpose(x, order) for x in (query, key, value))
    count = query.rank - 1 - len(axes)

    def matrices(x: Node) -> Node:
        return b.reshape(x, (*x.shape[:count], product(x.shape[count:-1]), x.shape[-1]))

    scaled = b.mul(matrices(query), 1 / math.sqrt(query.shape[-1]))  # type: ignore[arg-type]
    flat = b.dot(scaled, _swapped(b, matrices(key)))
    scores = b.reshape(flat, (*flat.shape[:count], *query.shape[count:-1], *key.shape[count:-1]))
    while mask is not None and mask.rank < scores.rank:
        mask = expanded(b, mask, -2 * len(axes) - 1)
    last = range(-len(axes), 0)
    if mask is not None and is_fused and call.writer.since(3, 7):
        lowest = -0.7 * float(np.finfo(scores.dtype).max)
        weights = softmax(b, b.elementwise("select", b.cast(mask, bool), scores, lowest), last)
    else:
        weights = masked_softmax(call, scores, mask, last)
    y = b.dot(b.reshape(weights, flat.shape), matrices(value))
    return b.transpose(b.reshape(y, (*y.shape[:count], *query.shape[count:-1], y.shape[-1])), inverse(order)), weights


@translates(
    "MultiHeadAttention", "GroupedQueryAttention", "GroupQueryAttention", weights=_projection_weights, since=(2, 4)
)
def multi_head_attention(
    b: FoldingBuilder,
    call: Call,
    query: Node,
    value: Node,
    key: Node | None = None,
    query_mask: Node | None = None,
    value_mask: Node | None = None,
    key_mask: Node | None = None,
    attention_mask: Node | None = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> list[Node | Tensor]:
    call.ignore("query_shape", "key_shape", "value_shape", "flash_attention")
    if call.layer.class_name == "MultiHeadAttention":
        heads = shared_heads = call.integer("num_heads")
        width = call.integer("key_dim")
    else:
        heads, shared_heads = call.integer("num_query_heads"), call.integer("num_key_value_heads")
        width = call.integer("head_dim")
    value_width, kept_mask = call.integer("value_dim", width), call.inputs[0].mask
    query_mask, value_mask, key_mask = _implied_masks(call, [query_mask, value_mask, key_mask])
    masks = [query_mask and expanded(b, query_mask, -1), *(m and expanded(b, m, -2) for m in (value_mask, key_mask))]
    if use_causal_mask:
        masks.append(_causal(b, query.shape[1], value.shape[1]))
    if reach := call.integer("sliding_window", 0):
        masks.append(b.elementwise("less", b.elementwise("abs", _distances(b, query.shape[1], value.shape[1])), reach))
    if any(masks) or (attention_mask and call.writer.major == 3):
        attention_mask = _all_of(b, [*masks, attention_mask])
    copies = even_share(b, heads, shared_heads, "the count of heads")
    keys = repeated(b, _projected(call, "key", key or value, 1, [shared_heads, width]), value.rank - 1, copies)
    values = repeated(b, _projected(call, "value", value, 1, [shared_heads, value_width]), value.rank - 1, copies)
    queries = _projected(call, "query", query, 1, [heads, width])
    axes = [axis % query.rank for axis in call.integers("attention_axes", default=list(range(1, query.rank - 1)))]
    is_fused = not _check_dropout(call) and not return_attention_scores and query.rank == 3
    y, weights = _attended(call, queries, keys, values, axes, attention_mask, is_fused)
    if call.flag("use_gate", False):
        y = b.mul(y, b.elementwise("sigmoid", _projected(call, "gate", query, 1, [heads, value_width])))
    shape = call.integers("output_shape") if call.get("output_shape", None) else query.shape[-1:]
    y = _projected(call, "output", y, 2, shape)
    kept_mask = kept_mask if kept_mask and call.writer.since(2, 10) else None
    return [Tensor(y, kept_mask), *[weights] * return_attention_scores]
