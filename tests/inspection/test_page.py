"""The page, in a real browser."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import tensorflow as tf

import tf2ir
from tests.frontend.tf_graph.models import image_input, layer, numbers, text_graph
from tests.inspection.models import inspected, write_graph
from tests.support.commands import tf2ir_command
from tf2ir.inspection.page import write_verified_page
from tf2ir.verification.verifier import Verifier

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")


@pytest.fixture(scope="module")
def tab():
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM)
        yield browser.new_page(viewport={"width": 1300, "height": 800})
        browser.close()


@pytest.fixture
def open_page(tab):
    """Opens page.html. The test fails if the page logs anything, throws, or asks for anything else."""
    events, address = [], Path("page.html").absolute().as_uri()

    def record(event):
        events.append(getattr(event, "url", event))

    def go():
        tab.goto(address)
        return tab

    kinds = ("console", "pageerror", "request", "dialog")
    for kind in kinds:
        tab.on(kind, record)
    yield go
    for kind in kinds:
        tab.remove_listener(kind, record)
    assert events == [address]


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def three_layers():
    x = image_input()
    for k in range(3):
        with tf.name_scope(f"block{k}"):
            x = layer(x, numbers(3, 3, 3, 3, seed=k), numbers(3))
    return x


def test_a_node_shows_its_types_and_its_origin(open_page):
    inspected(write_graph(three_layers), "--html", "page.html")
    page = open_page()
    assert texts(page, ".box .title") == ["input", "transpose [0, 3, 1, 2]"] + ["conv 3x3", "add", "relu"] * 3 + [
        "transpose [0, 2, 3, 1]",
        "output",
    ]
    assert page.locator(".edge").count() == 12
    page.locator(".box.layer").nth(1).click()
    details = page.inner_text("#details")
    for fact in ("f32[batch, 3, 6, 5]", "f32[3, 3, 3, 3]  constant", "block1/conv:0", "transposed by [0, 3, 1, 2]"):
        assert fact in details
    page.locator("#details .link").first.click()
    assert texts(page, ".selected .name") == ["block0/Relu"]
    page.click("#tabs >> text=TensorFlow")
    assert texts(page, ".box .title") == ["Placeholder", *["Conv2D", "AddV2", "Relu"] * 3, "output"]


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
    playwright.expect(page.locator(".box", has_text="block200/a")).to_be_in_viewport()
    assert page.locator(".box").count() < 100
    page.keyboard.type("/BLOCK39 tanh")
    assert page.inner_text("#count") == "11 found"
    page.keyboard.press("Shift+Enter")
    assert (page.inner_text("#count"), texts(page, ".selected .name")) == ("11 of 11", ["block399/a"])
    playwright.expect(page.locator(".selected")).to_be_in_viewport(ratio=0.99)
    width = page.locator(".selected").bounding_box()["width"]
    assert width > 200
    page.click("#zoom-out")
    assert page.locator(".selected").bounding_box()["width"] < width
    page.keyboard.press("Escape")
    assert page.locator(".match, .selected").count() == 0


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


def test_a_model_that_cannot_be_converted_opens_at_what_is_unsupported(open_page):
    inspected(write_graph(lambda: -tf.raw_ops.Digamma(x=three_layers())), "--html", "page.html")
    page = open_page()
    assert texts(page, "#tabs button") == ["TensorFlow", "Converted part"]
    assert texts(page, ".unsupported.selected .title") == ["Digamma"]
    playwright.expect(page.locator(".selected")).to_be_in_viewport(ratio=0.99)
    assert texts(page, ".box:has-text('stop here') .name") == ["block2/Relu"]
    assert texts(page, ".command")[-1].endswith("--outputs block2/Relu:0")


def test_verify_writes_the_page(open_page):
    assert tf2ir_command("verify", write_graph(three_layers), "--html", "page.html").status == 0
    page = open_page()
    assert texts(page, ".box.ok .title").count("conv 3x3") == 3
    page.locator(".box.ok", has_text="block1/conv").click()
    assert "block1/conv (Conv2D)" in page.inner_text("#details")


def test_errors_colour_the_nodes(open_page):
    report, attempt = tf2ir.verify(write_graph(three_layers)), Verifier("model.pb").attempt
    changes = {
        "block0": {"error": 1e-9},
        "block1": {"status": "fault", "error": float("inf"), "own_error": 0.5},
        "block2": {"status": "drift", "error": 0.25},
    }
    layers = [replace(x, **changes[x.name[:6]]) for x in report.layers]
    fault = next(x for x in layers if x.status == "fault")
    write_verified_page("page.html", "model.pb", replace(report, ok=False, layers=layers, first_fault=fault), attempt)
    page = open_page()
    for kind, block in (("ok", "block0"), ("fault", "block1"), ("drift", "block2")):
        assert {name[:6] for name in texts(page, f".box.{kind} .name")} - {"x"} == {block}
    fills = page.eval_on_selector_all(".box:has-text('conv 3x3') rect", "all => all.map(x => getComputedStyle(x).fill)")
    assert len(set(fills)) == 3
    assert texts(page, ".selected .name") == ["block1/conv"]
    assert texts(page, "#summary h3")[0] == "FAULT"
    assert "0.5" in page.inner_text("#details")
