"""The page's search."""

import pytest
from playwright.sync_api import expect

import tf2ir
from tests.inspection.browser import each_tab, found, selected, texts
from tests.inspection.models import detector, keras_file, quantized_file, suppression_file, u_net, write_graph

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def names(page, query):
    return [name for _, name in found(page, query)]


def test_search_finds_an_op_by_either_name_on_either_tab(page_of):
    page = page_of(u_net)
    for tab in ("Converted", "TensorFlow"):
        page.click(f"#tabs >> text={tab}")
        for query, name in (
            ("transposed conv", "transposed_conv{}/up"),
            ("Conv2DBackpropInput", "transposed_conv{}/up"),
            ("Conv2D", "down{}/conv"),
        ):
            page.fill("#search", query)
            assert [text.split()[-1] for text in texts(page, "#matches .link")] == list(map(name.format, range(4)))


def test_an_op_or_a_name_has_one_match_for_each_layer(page_of):
    page = page_of(quantized_file())
    for query in ("CONV_2D", "conv_2d", "Conv2D", "conv", "Conv"):
        assert found(page, query) == [("conv 1x1", "first"), ("conv 1x1", "second")], query
    assert found(page, "secon") == [("conv 1x1", "second")]
    assert found(page, "second requantize") == [("requantize", "second")]
    assert found(page, "ADD") == [("quantized add", "sum")]


def test_a_keras_layer_has_one_match(page_of):
    page = page_of(keras_file())
    assert found(page, "Conv2D") == [("conv 3x3", "down")]
    for _ in each_tab(page):
        assert names(page, "SeparableConv2D") == ["separable"]
        assert names(page, "Dense") == names(page, "MatMul") == ["head"]
        assert names(page, "deconv") == names(page, "ConvTranspose") == ["up", "wider"]
        assert names(page, "input:0") == ["input"]


def test_a_transposed_conv_is_found_by_each_of_its_names(page_of):
    tf2ir.save(tf2ir.convert(write_graph(u_net)), "model.tfir")
    for model in ("model.pb", "model.tfir"):
        for _ in each_tab(page := page_of(model)):
            for query in ("Conv2DTranspose", "deconv", "TRANSPOSE_CONV"):
                assert names(page, query) == [f"transposed_conv{k}/up" for k in range(4)], query
            assert names(page, "Conv2D") == [f"down{k}/conv" for k in range(4)]
            assert names(page, "Conv3DTranspose") == []
            assert names(page, "TransposedConv2/up") == ["transposed_conv2/up"]


def test_a_suppression_is_found_by_each_of_its_names(page_of):
    page = page_of(detector)
    for _ in each_tab(page):
        for query in ("nms", "NMS", "non-max suppression", "NonMaxSuppression"):
            ends = [name.split("/")[-1] for name in names(page, query)]
            assert sorted(ends) == ["CombinedNonMaxSuppression", "hard", "soft"], query
    assert found(page_of(suppression_file()), "nms") == [("non_max_suppression", "kept")]


def test_a_tensor_is_found_by_its_name(page_of):
    page = page_of(detector)
    for _ in each_tab(page):
        assert [title for title, _ in found(page, "input:0")] in (["input"], ["Placeholder"])
        assert names(page, "soft:1") == ["soft"]
    for _ in each_tab(page := page_of(quantized_file())):
        assert found(page, "input:0") == [("input", "input")]


def test_a_node_that_only_the_other_tab_has_is_offered(page_of):
    page = page_of(detector)
    assert found(page, "TensorListReserve") == []
    page.click("#matches button")
    assert page.inner_text("#tabs [aria-pressed=true]") == "TensorFlow"
    assert texts(page, ".selected .title") == ["TensorListReserve"]


def test_buttons_step_through_the_matches_where_there_is_no_keyboard(page_of):
    page = page_of(u_net, width=390)
    assert names(page, "Conv2D") == [f"down{k}/conv" for k in range(4)]
    expect(page.locator("#matches .link").last).to_be_in_viewport(ratio=1)
    for step, name in (("next", "down0/conv"), ("next", "down1/conv"), ("previous", "down0/conv")):
        page.click(f"#{step}")
        assert selected(page)[1] == name
