import pytest

from tf2ir import ConversionError
from tf2ir.frontend.translator_table import TranslatorTable

TABLE = TranslatorTable(is_pure=True)
TABLE.translates("Two", "Pair")(lambda b, node, x, y: (node, x, y))
TABLE.translates("Optional", is_pure=False)(lambda b, node, x, y=5: y)
TABLE.translates("Many")(lambda b, node, x, *others: others)


def test_a_translator_gets_its_node_and_inputs():
    assert TABLE["Pair"](None, "node", [1, 2]) == ("node", 1, 2)
    assert [TABLE["Optional"](None, None, inputs) for inputs in ([1], [1, 2], [1, None])] == [5, 2, None]
    assert TABLE["Many"](None, None, [1, 2, 3]) == (2, 3)
    assert [op for op, translator in TABLE.items() if not translator.traits["is_pure"]] == ["Optional"]


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("Two", [1], "takes 2 inputs, not 1"),
        ("Optional", [1, 2, 3], "takes 1 to 2 inputs, not 3"),
        ("Many", [], "takes 1 or more inputs, not 0"),
        ("Optional", [None, 2], "lacks an input"),
        ("Many", [1, None], "lacks an input"),
    ],
)
def test_wrong_inputs_are_refused(op, inputs, message):
    with pytest.raises(ConversionError, match=message):
        TABLE[op](None, None, inputs)
