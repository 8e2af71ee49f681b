"""The page's side panel: what it says of a node, and how it scrolls."""

import pytest
import tensorflow as tf
from playwright.sync_api import expect

import tf2ir
from tests.frontend.tf_graph.models import image_input, numbers
from tests.inspection.browser import choose, each_tab, facts, selected, shown
from tests.inspection.models import detector, quantized_file, suppression_file, u_net

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def scrolled(page):
    return page.eval_on_selector_all("aside, aside section", "all => all.reduce((sum, x) => sum + x.scrollTop, 0)")


def scroll_panel(page):
    page.eval_on_selector("aside", "panel => panel.scrollTop = 300")
    assert scrolled(page) == 300


def test_a_narrow_panel_scrolls_to_what_is_selected_or_found(page_of):
    page = page_of(u_net, width=390)
    scroll_panel(page)
    page.locator(".box", has_text="down0/conv").click()
    expect(page.locator("#details h2")).to_be_in_viewport(ratio=1)
    page.keyboard.press("Escape")
    assert scrolled(page) == 300
    page.locator(".box", has_text="down0/conv").click()
    for select in (lambda: page.keyboard.press("ArrowDown"), page.locator("#details .link").first.click):
        page.eval_on_selector("aside", "panel => panel.scrollTop = 150")
        select()
        expect(page.locator("#details h2")).to_be_in_viewport(ratio=1)
    scroll_panel(page)
    page.fill("#search", "down2")
    expect(page.locator("#matches .link").first).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("width", [390, 1300])
def test_the_keys_scroll_the_panel_that_has_the_focus(page_of, width):
    page = page_of(u_net, width)
    page.set_viewport_size({"width": width, "height": 500})
    choose(page, "down1/conv")
    for section, key in (("#details", "ArrowDown"), ("#details", "PageDown"), ("#summary", "ArrowDown")):
        page.locator(f"{section} h3").first.click()
        before, view = scrolled(page), page.get_attribute("#scene", "transform")
        page.keyboard.press(key)
        assert (selected(page)[1], page.get_attribute("#scene", "transform")) == ("down1/conv", view)
        assert any(scrolled(page) > before or page.wait_for_timeout(20) for _ in range(250))
    page.keyboard.press("Escape")
    page.keyboard.press("ArrowDown")
    assert selected(page)[1] == "down1/conv"


def test_a_quantized_layer_shows_its_scales_and_zero_points(page_of):
    page = page_of(quantized_file())
    assert {"quantized add", "quantized softmax"} < set(shown(page, "title"))
    lines = [
        "input    scale 0.5, zero point -3",
        "weights  scale 0.02 to 0.03, zero point 0, along axis 0",
        "bias     scale 0.01 to 0.015, zero point 0, along axis 0",
        "output   scale 32, zero point 5",
    ]
    for _ in each_tab(page):
        assert choose(page, "CONV_2D", 1)["Quantization"].splitlines() == lines
    tf2ir.save(tf2ir.convert("model.tflite"), "model.tfir")
    page = page_of("model.tfir")
    assert choose(page, "conv", 1)["Quantization"].splitlines() == [lines[0], "weights  scale 0.02 to 0.03", lines[3]]
    assert choose(page, "quantized add")["Quantization"].splitlines() == [
        "input    scale 4, zero point 5",
        "input    scale 32, zero point 5",
        "output   scale 16, zero point 1",
    ]


def test_a_fake_quantized_conv_shows_its_scales_and_zero_points(page_of):
    def build():
        fake = tf.quantization.fake_quant_with_min_max_args
        y = tf.nn.conv2d(fake(image_input(), -64, 63.5), fake(numbers(3, 3, 3, 4), -1, 14.9375), 1, "SAME")
        fake(tf.nn.relu(y + numbers(4)), 0, 510)

    for _ in each_tab(page := page_of(build)):
        assert choose(page, "Conv2D")["Quantization"].splitlines() == [
            "input    scale 0.5, zero point 128",
            "weights  scale 0.0625, zero point 16",
            "output   scale 2, zero point 0",
        ]


def test_a_suppression_shows_its_thresholds(page_of):
    hard = "max_output_size = 5\niou_threshold = 0.6\nscore_threshold = 0.05"
    thresholds = {
        "NonMaxSuppressionV4": hard,
        "NonMaxSuppressionV5": "max_output_size = 4\niou_threshold = 1\nscore_threshold = 0.125\nsoft_nms_sigma = 0.75",
        "CombinedNonMaxSuppression": "max_output_size_per_class = 3\nmax_total_size = 7\n"
        "iou_threshold = 0.4\nscore_threshold = 0.2",
    }
    for _ in each_tab(page := page_of(detector)):
        assert {op: choose(page, op).get("Thresholds") for op in thresholds} == thresholds
        assert "0.4" in facts(page)["Operands"]
    tf2ir.save(tf2ir.convert(suppression_file()), "model.tfir")
    for model in ("model.tflite", "model.tfir"):
        for _ in each_tab(page := page_of(model)):
            assert choose(page, "nms")["Thresholds"] == hard


def test_the_page_holds_no_weights(page_of):
    page = page_of(lambda: tf.nn.relu6(image_input() * [0.123, 0.456, 0.789]))
    assert "constant 6" in choose(page, "Relu6")["Operands"]
    assert "0.456" not in page.content()


def test_a_long_name_leaves_room_for_the_details(page_of):
    name = "scope/" * 60 + "end"
    page = page_of(lambda: tf.tanh(image_input(), name), width=390)
    assert choose(page, "Tanh")["Whole name"] == name
    expect(page.locator("#details h3 + pre").first).to_be_in_viewport(ratio=1)
