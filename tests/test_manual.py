"""Runs the examples, and the snippets of the README and of docs/."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tf2ir
from tests.support.commands import tf2ir_command
from tests.support.graphs import assert_close
from tf2ir.cli.main import COMMANDS
from tf2ir.frontend.tf_graph.translators import registry
from tf2ir.ir import ops
from tf2ir.ir.ops.arithmetic import FUNCTIONS
from tf2ir.passes.pipeline import PASSES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, small_model, monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})
    namespace = {}
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", read(page), re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(compile(block, str(page), "exec"), namespace)
        for line in block.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if line.startswith("tf2ir "):
                outcome = tf2ir_command(*shlex.split(line, comments=True)[1:])
                assert outcome.status == 0, (line, outcome.err)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"```.*?```", "", read(page), flags=re.DOTALL))
    assert [target for target in targets if not (page.parent / target).exists()] == []
    assert page.name == "README.md" or page.relative_to(ROOT).as_posix() in read("README.md")


def test_the_references_are_complete():
    def missing(names, page):
        return [name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", read(page))]

    assert missing([*FUNCTIONS, *(op.mnemonic for op in ops.ALL_OPS)], "docs/ir.md") == []
    assert missing([*PASSES, *tf2ir.passes.__all__], "docs/passes.md") == []
    assert missing([*tf2ir.__all__, *tf2ir.ir.__all__], "docs/api.md") == []
    flags = {
        flag
        for name in COMMANDS
        for flag in re.findall(r"--[\w-]+\w", tf2ir_command(name, "--help").out.split("\n\n")[0])
    }
    assert missing(sorted(flags), "docs/commands.md") == []


def test_the_command_line_example(tmp_path, small_model_scores):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", ROOT / "examples/command_line.sh", tmp_path], check=True, env={**os.environ, "PATH": path})
    assert_close(np.load(tmp_path / "scores.npz")["scores:0"], small_model_scores)
    assert (tmp_path / "model.onnx").exists()


def example(name):
    return subprocess.run([sys.executable, ROOT / "examples" / name], check=True, capture_output=True, text=True).stdout


def test_the_python_example(small_model, small_model_scores):
    assert f"class {small_model_scores.argmax()}" in example("python_api.py")


def test_the_compiler_example():
    kinds = [line.split()[0] for line in example("compiler_pipeline.py").splitlines()]
    assert (kinds.count("transpose"), kinds.count("pad"), kinds.count("mul")) == (2, 2, 0)


def test_the_toy_back_end(capsys):
    runpy.run_path(str(ROOT / "examples/toy_back_end.py"))
    assert [line.split(":")[0] for line in capsys.readouterr().out.splitlines()] == ["u_net", "mobile_net"]
