"""The page of `verify`."""

import re
from dataclasses import replace

import pytest
import tensorflow as tf

import tf2ir
from tests.frontend.tf_graph.models import image_input, numbers
from tests.inspection.browser import facts, selected, texts
from tests.inspection.models import detector, quantized_file, three_layers, u_net, write_graph
from tests.support.commands import tf2ir_command
from tests.verification.networks import STAGES, alter, flipped_kernel, three_convs
from tf2ir.inspection.page import write_verified_page
from tf2ir.verification.verifier import Verifier

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def test_the_layers_of_verify_are_listed_by_error_and_counted_as_in_the_summary(open_page):
    status, out, _ = tf2ir_command("verify", write_graph(u_net), "--html", "page.html")
    page = open_page()
    count, error, name = re.search(r"(\d+) matching; the largest error of its own is (\S+), at (\S+)", out).groups()
    rows = [text.split() for text in texts(page, "[data-heading='worst layers'] .link")]
    errors = [float(row[0]) for row in rows]
    assert (status, rows[0][:2], len(rows)) == (0, [error, name], int(count))
    assert errors == sorted(errors, reverse=True) != errors[::-1]
    assert texts(page, "#legend button") == [f"{count} matching"]
    page.locator("[data-heading='worst layers'] .link").first.click()
    assert (selected(page)[1], texts(page, ".selected .badge")) == (name, [error])


def test_errors_colour_the_nodes(open_page):
    report, attempt = tf2ir.verify(write_graph(three_layers)), Verifier("model.pb").attempt
    changes = {
        "block0": {"error": 1e-9, "own_error": 1e-9},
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


def fake_quantized():
    """The quantized weights are a layer of their own."""
    tf.nn.conv2d(image_input(), tf.quantization.fake_quant_with_min_max_args(numbers(3, 3, 3, 4)), 1, "SAME")


@pytest.mark.parametrize(
    ("model", "flags"),
    [(detector, []), (fake_quantized, []), (quantized_file, []), (three_layers, ["--precision", "float16"])],
)
def test_each_layer_is_counted_and_has_a_box_of_its_own(open_page, model, flags):
    path = model() if model is quantized_file else write_graph(model)
    count = re.search(r"(\d+) matching", tf2ir_command("verify", str(path), "--html", "page.html", *flags).out)[1]
    page, tensors = open_page(), set()
    assert texts(page, "#legend button") == [f"{count} matching"]
    for link in page.locator("[data-heading='worst layers'] .link").all():
        link.dispatch_event("click")
        layer, _, tensor = facts(page)["Compared as"].partition(", at ")
        assert layer in link.text_content()
        tensors.add(tensor)
    assert len(tensors) == int(count)


def red_boxes(page):
    """From the top, and in one row from the right."""
    places = sorted((box.bounding_box()["y"], -k, box) for k, box in enumerate(page.locator(".box.fault").all()))
    return [box.locator(".name").text_content() for *_, box in places]


def assert_first(open_page, model, red):
    status, out, _ = tf2ir_command("verify", write_graph(model), "--html", "page.html")
    page = open_page()
    assert (status, re.search(r"first at (\S+)", out)[1]) == (1, red[0])
    assert (red_boxes(page), selected(page)[1], texts(page, ".selected .badge")) == (red, red[0], ["first fault"])
    assert f"{len(red)} at fault" in texts(page, "#legend button")
    assert [text.split()[1] for text in texts(page, "[data-heading='worst layers'] .link")[: len(red)]] == red


@pytest.mark.parametrize("stage", ["passes", "runtime", "onnx"])
def test_the_first_red_box_is_the_first_fault_whatever_its_stage(open_page, monkeypatch, stage):
    STAGES[stage](monkeypatch, flipped_kernel)
    alter(monkeypatch, "Tanh", lambda b, x: b.add(x, 1))
    assert_first(open_page, lambda: tf.tanh(three_convs(image_input()), "late"), ["middle", "late"])


def test_no_red_box_of_another_branch_stands_above_the_first_fault(open_page, monkeypatch):
    def branches():
        x = image_input()
        tf.tanh(tf.cos(tf.sin(x)), "deep") + tf.tanh(x, "shallow")

    alter(monkeypatch, "Tanh", lambda b, x: b.add(x, 1))
    assert_first(open_page, branches, ["deep", "shallow"])
