"""The page, in a real browser."""

import math
import random
import re
from pathlib import Path

import pytest
import tensorflow as tf
from playwright.sync_api import expect

from tests.frontend.tf_graph.models import both_forms, image_input, layer, numbers, session, text_graph
from tests.inspection.browser import facts, selected, shown, texts
from tests.inspection.models import inspected, three_layers, u_net

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def test_a_node_shows_its_types_and_its_origin(page_of):
    page = page_of(three_layers)
    layers = ["conv 3x3", "add", "relu"] * 3
    assert shown(page, "title") == ["input", "transpose [0, 3, 1, 2]", *layers, "transpose [0, 2, 3, 1]", "output"]
    page.locator(".box.layer").nth(1).click()
    details = page.inner_text("#details")
    for fact in ("f32[batch, 3, 6, 5]", "f32[3, 3, 3, 3]  constant", "block1/conv:0", "transposed by [0, 3, 1, 2]"):
        assert fact in details
    page.locator("#details .link").first.click()
    assert selected(page) == ("relu", "block0/Relu")
    page.click("#tabs >> text=TensorFlow")
    assert shown(page, "title") == ["Placeholder", *["Conv2D", "AddV2", "Relu"] * 3, "output"]


def test_a_transposed_conv_shows_its_window_and_stays_selected_on_the_other_tab(page_of):
    page = page_of(u_net)
    page.fill("#search", "transposed conv")
    page.locator("#matches .link").nth(2).click()
    assert (facts(page)["Strides"], facts(page)["Padding"]) == ("[2, 2]", "[[0, 1], [0, 1]], cut off the full result")
    assert "padding = SAME" in facts(page)["TensorFlow attributes"]
    page.click("#tabs >> text=TensorFlow")
    assert selected(page) == ("Conv2DBackpropInput", "transposed_conv2/up")
    page.click("#tabs >> text=Converted")
    assert selected(page) == ("transposed x2 conv 3x3", "transposed_conv2/up")


def test_the_legend_has_the_counts_of_the_summary(page_of):
    page = page_of(u_net)
    counts = {
        heading: texts(page, f"[data-heading={heading}] pre")[0].split()[0] for heading in ("layers", "transposes")
    }
    assert counts == {"layers": "8", "transposes": "2"}
    assert sorted(texts(page, "#legend button")) == ["2 transposes", "8 layers"]
    page.click("#tabs >> text=TensorFlow")
    assert texts(page, "#legend button") == ["4 Conv2D", "4 Conv2DBackpropInput"]
    assert {"4 Conv2D", "4 Conv2DBackpropInput"} < set(page.inner_text("[data-heading=ops]").split(", "))


def test_the_keyboard_alone_will_do(page_of):
    page = page_of(u_net)
    page.keyboard.type("/down2/conv")
    steps = [
        ("Enter", "down2/conv"),
        ("ArrowUp", "Relu_1"),
        ("ArrowDown", "down2/conv"),
        ("ArrowRight", "transposed_conv1/add"),
        ("t", "transposed_conv1/add"),
        ("n", "down2/conv"),
    ]
    for key, name in steps:
        page.keyboard.press(key)
        assert selected(page)[1] == name, key
    assert page.inner_text("#tabs [aria-pressed=true]") == "TensorFlow"
    page.keyboard.press("Escape")
    assert (page.is_hidden("#details"), page.inner_text("#count")) == (True, "1 of 1")
    page.keyboard.press("Escape")
    assert (page.input_value("#search"), page.locator(".match").count()) == ("", 0)


def test_a_narrow_window_shows_the_graph_above_the_panel(page_of):
    page = page_of(u_net)
    page.set_viewport_size({"width": 400, "height": 760})
    page.keyboard.type("/down2/conv\n")
    assert selected(page)[1] == "down2/conv"
    view, panel, box = (page.locator(name).bounding_box() for name in ("#viewport", "aside", ".selected"))
    assert min(view["width"], view["height"]) > 350
    assert view["y"] <= box["y"] < box["y"] + box["height"] <= view["y"] + view["height"] <= panel["y"]
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    expect(page.locator("#details h2")).to_be_in_viewport()


@pytest.mark.parametrize("turn", [-200, 200])
def test_the_wheel_zooms_about_the_pointer(page_of, turn):
    page = page_of(u_net)
    box = page.locator(".box", has_text="down1/conv").locator("rect")
    before = box.bounding_box()
    page.mouse.move(before["x"], before["y"])
    page.keyboard.down("Control")
    page.mouse.wheel(0, turn)
    page.keyboard.up("Control")
    expect(page.locator("#scene")).not_to_have_attribute("transform", re.compile(r"scale\(1\)"))
    after = box.bounding_box()
    assert after["width"] / before["width"] == pytest.approx(math.exp(-turn / 300), rel=0.02)
    assert (after["x"], after["y"]) == pytest.approx((before["x"], before["y"]), abs=2)


def test_scopes_fold_and_unfold(page_of):
    page = page_of(three_layers)
    unfolded = shown(page)
    page.locator(".box", has_text="block1/conv").click()
    page.click("#details >> text=Fold block1")
    assert selected(page) == ("⊞ block1", "block1")
    assert shown(page) == [*unfolded[:5], "block1", *unfolded[8:]]
    page.locator(".selected").dblclick()
    assert shown(page) == unfolded
    page.click("#fold-all")
    assert [name for name in shown(page) if "block" in name][:-1] == ["block0", "block1", "block2"]
    page.keyboard.type("/block2/conv\n")
    assert selected(page) == ("conv 3x3", "block2/conv")


@both_forms
def test_a_body_starts_folded(open_page, control_flow_v2):
    with session(control_flow_v2) as opened:
        kernel = numbers(3, 3, 3, 3)
        tf.while_loop(lambda x: tf.reduce_sum(x) < 1, lambda x: [tf.tanh(layer(x, kernel, 0.5))], [image_input()])
    Path("model.pb").write_bytes(opened.graph.as_graph_def().SerializeToString())
    inspected("model.pb", "--html", "page.html")
    page = open_page()
    for tab, conv in (("Converted", "conv 3x3"), ("TensorFlow", "Conv2D")):
        page.click(f"#tabs >> text={tab}")
        assert (conv in shown(page, "title"), page.locator(".folded.body").count()) == (False, 1)
        page.locator(".folded.body").dblclick()
        page.keyboard.press("Escape")
        assert conv in shown(page, "title")


def test_a_graph_of_10000_nodes_opens_folded_and_draws_only_what_is_near(open_page):
    graph_def = text_graph()
    for branch in range(100):
        last = "x"
        for k in range(100):
            last = graph_def.node.add(
                name=f"class{branch}/step{k}", op="Tanh" if k < 99 else "Custom", input=[last]
            ).name
    graph_def.node.add(name="y", op="AddN", input=[f"class{branch}/step99" for branch in range(100)])
    Path("model.pb").write_bytes(graph_def.SerializeToString())
    inspected("model.pb", "--html", "page.html")
    page = open_page()
    assert len(shown(page)) < 400
    page.click("#unfold-all")
    assert len(shown(page)) == 10_003
    assert 20 < page.locator("#scene *").count() < 3000
    page.click("#zoom-fit")
    assert page.locator("#scene *").count() < 10


def test_boxes_do_not_overlap_and_no_edge_runs_through_one(page_of):
    page, rng = page_of(three_layers), random.Random(0)
    sizes = [rng.randint(1, 40) for _ in range(200)]
    graphs = [[rng.choices(range(k), k=rng.choice([0, 1, 1, 2, 4])) if k else [] for k in range(n)] for n in sizes]
    residual = [[], *(listed for k in range(0, 300, 3) for listed in ([k], [k + 1], [k + 2, k]))]
    *placed, straight, looped = page.evaluate(
        "all => all.map(sources => place(sources, []))", [*graphs, residual, [[], [0, 2], [1]]]
    )
    for sources, listed_elements in zip(graphs, placed, strict=True):
        elements = list(map(tuple, listed_elements))
        assert len(set(elements)) == len(elements)
        for (row, _), listed in zip(elements, sources, strict=True):
            for top, column in (elements[source] for source in listed):
                assert top < row
                assert set(elements).isdisjoint((between, column) for between in range(top + 1, row))
    assert {column for _, column in straight} == {0, 1}
    assert looped == [[0, 0], [1, 0], [2, 0]]


def test_search_reaches_the_far_end_of_a_graph_larger_than_densenet(open_page):
    graph_def, last = text_graph(), "x"
    for k in range(400):
        graph_def.node.add(name=f"block{k}/a", op="Tanh", input=[last])
        graph_def.node.add(name=f"block{k}/b", op="Sigmoid", input=[f"block{k}/a"])
        last = graph_def.node.add(name=f"block{k}/sum", op="AddV2", input=[last, f"block{k}/b"]).name
    Path("model.pb").write_bytes(graph_def.SerializeToString())
    inspected("model.pb", "--html", "page.html")
    page = open_page()
    assert "block0/a" in texts(page, ".box .name")
    page.locator("#overview").click()  # its middle
    expect(page.locator(".box", has_text="block200/a")).to_be_in_viewport()
    assert page.locator(".box").count() < 100
    page.keyboard.type("/BLOCK39 tanh")
    assert page.inner_text("#count") == "11 found"
    page.keyboard.press("Shift+Enter")
    assert (page.inner_text("#count"), texts(page, ".selected .name")) == ("11 of 11", ["block399/a"])
    expect(page.locator(".selected")).to_be_in_viewport(ratio=0.99)
    width = page.locator(".selected").bounding_box()["width"]
    assert width > 200
    page.click("#zoom-out")
    assert page.locator(".selected").bounding_box()["width"] < width


def test_markup_in_names_stays_text(open_page):
    names = ["</script><script>alert(1)</script>", "<img src=x onerror=alert(1)>", "<!--&amp;$data\"'\u2028"]
    graph_def = text_graph()
    for name, op, source in zip(names, ["Tanh", "<b>Op</b>", "Neg"], ["x", *names], strict=False):
        graph_def.node.add(name=name, op=op, input=[source]).attr["_note"].s = name.encode()
    Path("<i>.pb").write_bytes(graph_def.SerializeToString())
    inspected("<i>.pb", "--html", "page.html")
    page = open_page()
    for place, name in enumerate(names, 1):
        page.locator(".box").nth(place).click()
        assert texts(page, "#details pre")[0] == name
    page.fill("#search", "<b>")
    assert texts(page, "#matches .link") == [f"<b>Op</b>  {names[1]}"]
    assert (page.locator("img, b, i").count(), page.locator("script").count()) == (0, 2)
    assert page.inner_text("h1") == "<i>.pb"


def test_a_refused_model_says_why_at_which_nodes_and_where_to_cut(page_of):
    page = page_of(lambda: tf.strings.length(tf.as_string(three_layers(), name="text"), name="length"))
    assert texts(page, "#tabs button") == ["TensorFlow", "Converted part"]
    assert selected(page) == ("AsString", "text")
    assert texts(page, "#summary h3")[:4] == ["why it is refused", "at these nodes", "where to cut", "convert"]
    assert "AsString x1" in page.inner_text("[data-heading='why it is refused']")
    page.click("#summary >> text=StringLength  length")
    assert selected(page) == ("StringLength", "length")
    page.click("#summary >> text=stop here: block2/Relu")
    assert (selected(page), texts(page, ".selected .badge")) == (("Relu", "block2/Relu"), ["stop here"])
    assert texts(page, ".command")[-1].endswith("--outputs block2/Relu:0")


def test_a_refused_model_says_why_it_has_no_cut(page_of):
    def step(x):
        return [tf.random.shuffle(layer(x, numbers(3, 3, 3, 3), 0.5))]

    page = page_of(lambda: tf.while_loop(lambda x: tf.reduce_sum(x) < 1, step, [image_input()]))
    assert selected(page)[0] == "RandomShuffle"
    assert "no cut helps: the network runs inside 'while" in page.inner_text("[data-heading=convert]")


def test_what_no_input_reaches_stands_just_above_its_user(page_of):
    def with_anchors():
        y = three_layers()
        y + tf.reshape(tf.sin(tf.cast(tf.range(tf.shape(y)[0]), tf.float32), "anchors"), [-1, 1, 1, 1])

    page = page_of(with_anchors)
    rows = dict(zip(shown(page), shown(page, "row"), strict=True))
    assert rows["anchors"] > rows["block2/conv"]
