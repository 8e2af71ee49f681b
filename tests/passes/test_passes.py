"""Each pass as text in, text out. The values before and after must agree too."""

import re
import textwrap

import numpy as np
import pytest

from tests.support.graphs import assert_same_outputs, random_feeds
from tf2ir import passes
from tf2ir.ir import Builder, ConversionError, Graph, ops
from tf2ir.ir.ops.arithmetic import FUNCTIONS
from tf2ir.ir.parser import parse
from tf2ir.ir.printer import to_text
from tf2ir.passes.decompose.table import DECOMPOSITIONS
from tf2ir.runtime.reference import interpret

NHWC = "layout='NHWC', kernel_layout='HWIO', result_layout='NHWC'"
IMAGE = "x: f32[n, 4, 5, 2] = input('x')\nk: f32[1, 1, 2, 2] = constant([1, 2, 3, 4])\n"


def after(names, text, tolerance=1e-5):
    """The printed result of the passes, without types, layouts of NHWC, and the input."""
    graph = parse(textwrap.dedent(text).replace("NHWC)", f"{NHWC})") + "\noutput('y', y)")
    result = passes.run(graph, names.split(","))
    feeds = {name: 3 * array for name, array in random_feeds(graph, n=2).items()}
    assert_same_outputs(interpret(result, feeds), interpret(graph, feeds), tolerance)
    lines = to_text(result, weights=False).replace(NHWC, "NHWC").splitlines()[1:-1]
    return [re.sub(r": \S+( [^=]*)? =", " =", line, count=1) for line in lines]


def kinds(lines):
    return [kind for line in lines if (kind := re.match(r"v\d+ = (\w+)", line)[1]) != "constant"]


def scalars(**values):
    return "".join(f"{name}: f32[1, 1, 1, 1] = constant([{value}])\n" for name, value in values.items())


def test_the_top_k_of_a_constant_is_folded():
    b = Builder()
    values, indices = b.results(b.apply(ops.TopK(2), b.constant(np.float32([1, 7, 3, 7]))))
    folded = passes.fold_constants(b.finish({"values": values, "indices": indices}))
    assert [node.constant.tolist() for node in folded.outputs.values()] == [[7, 7], [1, 3]]


def test_constants_fold_but_do_not_grow():
    text = """
        x: f32[100, 100] = input('x')
        a: f32[1, 1] = constant([3])
        square = mul(a, a)
        huge = broadcast(square, shape=[100, 100])
        y = add(x, huge)"""
    assert after("fold_constants", text) == [
        "v1 = constant([9.0])",
        "v2 = broadcast(v1, shape=[100, 100])",
        "v3 = add(v0, v2)",
    ]
    assert after("fold_constants,simplify", text) == ["v1 = constant([9.0])", "v2 = add(v0, v1)"]


def test_quantised_weights_stay_whole_and_take_no_scale():
    text = f"""{IMAGE}{scalars(low=-1, s=3)}
        high: f32[1, 1, 1, 2] = constant([2, 5])
        q = fake_quantize(k, low, high)
        t = transpose(q, order=[0, 1, 3, 2])
        c = conv(x, t, NHWC)
        y = mul(c, s)"""
    assert kinds(after("fold_constants,fold_affine", text)) == ["fake_quantize", "conv", "mul"]


def test_dead_and_duplicate_nodes_go():
    text = f"{IMAGE}dead = exp(x)\na = tanh(x)\nb = tanh(x)\ny = add(a, b)"
    assert kinds(after("remove_dead_nodes", text)) == ["tanh", "tanh", "add"]
    assert after("remove_duplicates", text) == ["v1 = tanh(v0)", "v2 = add(v1, v1)"]


def test_batch_norm_folds_into_the_kernel_and_the_origin_follows():
    text = f"""{IMAGE}
        mean: f32[1, 1, 1, 2] = constant([1, 3])
        deviation: f32[1, 1, 1, 2] = constant([2, 4])
        c = conv(x, k, NHWC) @ origin('conv', tensor='conv:0')
        centred = sub(c, mean) @ origin('sub', tensor='sub:0')
        y = div(centred, deviation) @ origin('div', tensor='div:0')"""
    assert after("fold_affine", text) == [
        "v1 = constant([0.5, 0.5, 1.5, 1.0])",
        "v2 = conv(v0, v1, NHWC) @ origin('conv', 'sub', 'div')",
        "v3 = constant([-0.5, -0.75]) @ origin('div', 'sub')",
        "v4 = add(v2, v3) @ origin('div', 'sub', tensor='div:0')",
    ]


def test_a_scale_folds_into_a_dense_layer():
    text = """
        x: f32[n, 2] = input('x')
        w: f32[2, 2] = constant([1, 2, 3, 4])
        s: f32[1, 2] = constant([10, -1])
        d = dot(x, w)
        y = mul(s, d)"""
    assert after("fold_affine", text) == ["v1 = constant([10.0, -2.0, 30.0, -4.0])", "v2 = dot(v0, v1)"]


@pytest.mark.parametrize(
    "tail",
    [
        "s: f32[1, 4, 1, 1] = constant([1, 2, 3, 4])\ny = mul(c, s)",
        scalars(s=2) + "y = div(s, c)",
        scalars(s=2) + "m = mul(c, s)\ny = add(m, c)",
        scalars(s=12582912) + "m = add(c, s)\ny = sub(m, s)",
    ],
    ids=["not per channel", "a reciprocal", "the conv has two users", "a shift that rounds"],
)
def test_what_is_no_safe_channel_scale_stays(tail):
    text = f"{IMAGE}c = conv(x, k, NHWC)\n{tail}"
    assert after("fold_affine", text) == after("remove_dead_nodes", text)


@pytest.mark.parametrize("scale", [1e-4, 60000])
def test_half_precision_weights_are_not_scaled_out_of_range(scale):
    weight = 1e-3 if scale < 1 else 2
    text = f"""
        x: f16[n, 1] = input('x')
        w: f16[1, 1] = constant([{weight}])
        s: f16[1, 1] = constant([{scale}])
        d = dot(x, w)
        y = mul(d, s)"""
    assert kinds(after("fold_affine", text)) == ["dot", "mul"]


PADS = "pads=[[0, 0], [1, 0], [0, 1], [0, 0]]"
POOL = "y = pool(p, kind='max', size=[2, 2], layout='NHWC')"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (f"p = pad(x, {PADS})\ny = conv(p, k, pads=[[1, -1], [0, 0]], NHWC)", ["conv"]),
        (f"p = pad(x, {PADS}, value=1)\ny = conv(p, k, NHWC)", ["pad", "conv"]),
        (f"p = pad(x, {PADS}, mode='reflect')\ny = conv(p, k, NHWC)", ["pad", "conv"]),
        (f"p = pad(x, {PADS})\ny = conv(p, k, input_dilations=[2, 2], NHWC)", ["pad", "conv"]),
        (f"r = relu(x)\np = pad(r, {PADS})\n{POOL}", ["relu", "pool"]),
        (f"p = pad(x, {PADS})\n{POOL}", ["pad", "pool"]),
    ],
)
def test_only_pads_that_change_nothing_merge(text, wanted):
    assert kinds(after("merge_pads", IMAGE + text)) == wanted


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("a = reshape(x, shape=[n, 40])\ny = reshape(a, shape=[n, 20, 2])", ["v1 = reshape(v0, shape=[n, 20, 2])"]),
        ("a = transpose(x, order=[0, 3, 1, 2])\ny = transpose(a, order=[0, 2, 3, 1])", []),
        (
            "a = reshape(x, shape=[n, 1, 40])\ny = transpose(a, order=[0, 2, 1])",
            ["v1 = reshape(v0, shape=[n, 40, 1])"],
        ),
        (
            "a = slice(x, starts=[0, 3, 0, 0], sizes=[n, 4, 3, 2], steps=[1, -1, 2, 1])\n"
            "y = slice(a, starts=[0, 1, 1, 0], sizes=[n, 2, 2, 2], steps=[1, 2, 1, 1])",
            ["v1 = slice(v0, starts=[0, 2, 2, 0], sizes=[n, 2, 2, 2], steps=[1, -2, 2, 1])"],
        ),
        (f"a = pad(x, {PADS})\ny = pad(a, {PADS})", ["v1 = pad(v0, pads=[[0, 0], [2, 0], [0, 2], [0, 0]])"]),
        (
            scalars(one=1, zero=0) + "a = mul(one, x)\nb = sub(a, zero)\nc = cast(b, dtype=f32)\ny = concat(c, axis=1)",
            [],
        ),
        (scalars(zero=0) + "y = sub(zero, x)", ["v1 = constant([0.0])", "v2 = sub(v1, v0)"]),
    ],
)
def test_simplify(text, wanted):
    assert after("simplify", IMAGE + text) == wanted


def test_a_conv_of_height_one_between_reshapes_becomes_one_dimensional():
    text = """
        x: f32[n, 7, 1] = input('x')
        k: f32[1, 2, 1, 2] = constant([1, 2, 3, 4])
        image = reshape(x, shape=[n, 1, 7, 1])
        c = conv(image, k, strides=[2, 2], pads=[[0, 0], [1, 0]], NHWC)
        y = reshape(c, shape=[n, 4, 2])"""
    conv = "v2 = conv(v0, v1, strides=[2], pads=[[1, 0]], layout='NWC', kernel_layout='WIO', result_layout='NWC')"
    assert after("simplify", text)[1:] == [conv]


NUMBERS = scalars(zero=0, one=1, half=0.5, three=3, six=6, sixth=1 / 6, root=2**0.5, slope=0.2, two=2, near=0.16667)
NUMBERS += scalars(c1=0.044715, c2=0.7978845608028654) + "slopes: f32[1, 1, 1, 2] = constant([-0.3, 2])\n"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("y = max(zero, x)", "relu"),
        ("a = relu(x); y = min(a, six)", "clip"),
        ("a = min(x, six); y = max(a, one)", "clip"),
        ("a = min(x, one); y = max(a, six)", "min max"),
        ("a = mul(slope, x); y = max(a, x)", "leaky_relu"),
        ("a = mul(two, x); y = max(a, x)", "mul max"),
        ("a = relu(x); b = neg(x); c = relu(b); d = mul(slopes, c); y = add(a, d)", "leaky_relu"),
        ("a = relu(x); b = abs(x); c = sub(x, b); d = mul(slopes, c); e = mul(d, half); y = add(a, e)", "leaky_relu"),
        ("a = relu(x); b = mul(slope, x); y = add(a, b)", "relu mul add"),
        ("a = greater(x, zero); b = mul(x, slopes); y = select(a, x, b)", "leaky_relu"),
        ("a = less(x, zero); b = mul(slope, x); y = select(a, b, x)", "leaky_relu"),
        ("a = less(x, zero); b = mul(slope, x); y = select(a, x, b)", "less mul select"),
        ("a = sigmoid(x); y = mul(a, x)", "silu"),
        ("b = mul(x, two); a = sigmoid(b); y = mul(b, a)", "mul silu"),
        ("b = mul(x, two); a = sigmoid(b); y = mul(x, a)", "mul sigmoid mul"),
        ("a = add(x, three); b = clip(a, zero, six); y = div(b, six)", "hard_sigmoid"),
        ("a = mul(x, sixth); b = add(a, half); y = clip(b, zero, one)", "hard_sigmoid"),
        ("a = add(x, three); b = clip(a, zero, six); c = mul(x, b); y = mul(c, sixth)", "hard_swish"),
        ("a = add(x, three); b = clip(a, zero, six); c = div(b, six); y = mul(x, c)", "hard_swish"),
        ("a = add(x, three); b = clip(a, zero, six); y = mul(b, near)", "add clip mul"),
        ("a = div(x, root); b = erf(a); c = add(one, b); d = mul(half, x); y = mul(d, c)", "gelu"),
        ("a = neg(x); b = div(a, root); c = erfc(b); d = mul(half, x); y = mul(d, c)", "gelu"),
        ("b = div(x, root); c = erfc(b); d = mul(half, x); y = mul(d, c)", "div erfc mul mul"),
        (
            "a = pow(x, three); b = mul(c1, a); c = add(x, b); d = mul(c2, c); e = tanh(d); f = add(one, e); "
            "g = mul(half, x); y = mul(g, f)",
            "gelu_tanh",
        ),
    ],
)
def test_activations_are_recognised_and_lookalikes_are_not(text, wanted):
    assert kinds(after("fuse_activations", IMAGE + NUMBERS + text)) == wanted.split()


MOMENTS = (
    "m = reduce(x, kind='mean', axes=[1, 2]); d = sub(x, m); dd = mul(d, d); v = reduce(dd, kind='mean', axes=[1, 2]); "
)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("e = add(v, slope); s = sqrt(e); y = div(d, s)", "normalize"),
        (
            "e = add(v, slope); r = rsqrt(e); g = mul(r, slopes); a = mul(x, g); b = mul(m, g); c = sub(two, b); "
            "y = add(a, c)",
            "normalize mul add",
        ),
        (
            "z = reduce(d, kind='mean', axes=[1, 2]); zz = mul(z, z); w = sub(v, zz); u = max(w, zero); "
            "e = add(u, slope); r = rsqrt(e); y = mul(d, r)",
            "normalize",
        ),
        (
            "xx = pow(x, two); q = reduce(xx, kind='mean', axes=[3]); e = add(slope, q); r = rsqrt(e); "
            "g = mul(r, slopes); y = mul(g, x)",
            "rms_normalize mul",
        ),
        (
            "xx = mul(x, x); q = reduce(xx, kind='sum', axes=[3]); e = add(q, slope); r = sqrt(e); y = div(x, r)",
            "mul reduce add sqrt div",
        ),
        (
            "n: f32[1, 1, 1, 1] = constant([2]); xx = mul(x, x); t = reduce(xx, kind='sum', axes=[3]); q = div(t, n); "
            "e = add(q, slope); r = sqrt(e); y = div(x, r)",
            "rms_normalize",
        ),
        ("s = sqrt(v); e = add(s, slope); y = div(d, e)", "reduce sub mul reduce sqrt add div"),
        ("e = add(v, slope); r = rsqrt(e); y = mul(x, r)", "reduce sub mul reduce add rsqrt mul"),
        (
            "w = reduce(dd, kind='mean', axes=[1]); e = add(w, slope); r = rsqrt(e); y = mul(d, r)",
            "reduce sub rms_normalize",
        ),
    ],
)
def test_normalisation_is_recognised_and_lookalikes_are_not(text, wanted):
    assert kinds(after("fuse_normalization", IMAGE + NUMBERS + MOMENTS + text)) == wanted.split()


COMPOSITES = [kind for kind, decomposition in DECOMPOSITIONS.items() if decomposition.composite]
OTHER_COMPOSITES = {
    "normalize": "normalize(x, axes=[1, 3], epsilon=0.01)",
    "softmax": "softmax(x, axis=1, log=True)",
    "fake_quantize": "fake_quantize(x, low, six, bits=5, narrow_range=True)",
    "depth_to_space": "depth_to_space(x, block=2, layout='NCHW')",
    "space_to_depth": "space_to_depth(x, block=2, layout='NHCW')",
}


@pytest.mark.parametrize("kind", [*OTHER_COMPOSITES, *(kind for kind in COMPOSITES if kind in FUNCTIONS)])
def test_composites_expand_to_the_same_values(kind):
    call = OTHER_COMPOSITES.get(kind) or f"{kind}({', '.join(['x', 'low', 'six'][: FUNCTIONS[kind].arity])})"
    expanded = kinds(after("expand_composites", f"{IMAGE}{scalars(low=-1.3, six=6)}y = {call}"))
    assert expanded
    assert not set(expanded) & set(COMPOSITES)


def test_run_names_the_pass_that_broke_the_graph():
    b = Builder()
    graph = b.finish({"y": b.apply(ops.Elementwise("relu"), b.input("x", np.float32, [2]))})

    def reverse_nodes(graph):
        return Graph(graph.nodes[::-1], graph.outputs)

    def forget_to_return(graph):
        pass

    def crash(graph):
        return graph.nodes[9]

    for step, cause in [(reverse_nodes, "not defined before"), (forget_to_return, "NoneType"), (crash, "IndexError")]:
        with pytest.raises(ConversionError, match=f"the pass '{step.__name__}' broke the graph: .*{cause}"):
            passes.run(graph, ["simplify", step, "simplify"])
    with pytest.raises(ConversionError, match=r"no pass 'simplfy'.*did you mean 'simplify'"):
        passes.run(graph, ["simplfy"])
