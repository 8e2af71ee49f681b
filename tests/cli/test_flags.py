import argparse
import shlex

import pytest

from tf2ir.cli.flags import as_flag
from tf2ir.cli.model_options import add_model_options, model_options
from tf2ir.ir.errors import Option


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("inputs", {"a b:0": [1, None, "w"], "it's": None, "scalar": []}),
        ("outputs", ["-y:0", "$(z)"]),
        ("constants", {"training": False, "rate": 0.5, "axes": [[1, -2]]}),
        ("signature", "a key"),
        ("tag", "serve,gpu"),
        ("use_default", ["a", "b"]),
    ],
)
def test_an_option_as_a_flag_is_read_back_as_it_was(name, value):
    parser = argparse.ArgumentParser()
    add_model_options(parser)
    assert model_options(parser.parse_args(shlex.split(as_flag(Option(name, value)))))[name] == value


@pytest.mark.parametrize(
    ("option", "text"),
    [
        (Option("inputs"), "--inputs"),
        (Option("expose_state", True), "--expose-state"),
        (Option("opset", 19), "--opset 19"),
        (Option("outputs", ...), "--outputs NAMES"),
        (Option("constants", {"x:0": ...}), "--const x:0=VALUE"),
        (Option("inputs_as_nchw", ["a\n"]), r"--inputs-as-nchw $'a\012'"),
    ],
)
def test_blanks_and_switches(option, text):
    assert as_flag(option) == text
