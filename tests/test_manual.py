"""Runs the examples and the manual's snippets, and compares what the manual states with the code."""

import inspect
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
PUBLIC = (tf2ir, tf2ir.ir, ops, tf2ir.passes)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, small_model, monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)  # It would report the import of OpenVINO.
    namespace = {}
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", read(page), re.DOTALL | re.MULTILINE):
        if language == "python":
            assert set(re.findall(r"(?:from|import) (tf2ir\S*)", block)) <= {module.__name__ for module in PUBLIC}
            exec(compile(block, str(page), "exec"), namespace)
        for line in block.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if line.startswith("tf2ir "):
                outcome = tf2ir_command(*shlex.split(line, comments=True)[1:])
                assert outcome.status == 0, (line, outcome.err)


def prose(page):
    return re.sub(r"```.*?```", "", read(page), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def is_broken(path, anchor):
        target = page.parent / path if path else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page))
    assert [link for link in links if is_broken(*link)] == []
    assert page.name == "README.md" or page.relative_to(ROOT).as_posix() in read("README.md")


def test_the_signatures_are_those_of_the_code():
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [parameter.replace(annotation=parameter.empty) for parameter in found]

    names, shown = {**{name: getattr(tf2ir, name) for name in tf2ir.__all__}, "b": tf2ir.ir.Builder()}, set()
    for page in ("docs/api.md", "docs/passes.md", "docs/layout.md"):
        for name, arguments in re.findall(r"`([\w.]+)\(([^`]*)\)`", prose(page)):
            if page == "docs/api.md" or name.startswith("passes."):
                shown.add(function := eval(name, names))
                stated = parameters(eval(f"lambda {' '.join(arguments.removesuffix('...').split())}: 0", {"np": np}))
                assert stated == parameters(function)[: len(stated) if arguments.endswith("...") else None], name
    functions = [getattr(module, name) for module in PUBLIC for name in module.__all__]
    # The convolutions have JAX's signatures, and a plain pass takes only a graph.
    needed = [x for x in filter(inspect.isfunction, functions) if not x.__name__.startswith("conv_")]
    assert [x for x in needed if x not in shown and [p.name for p in parameters(x)] != ["graph"]] == []


def test_the_classes_have_the_attributes_that_are_listed():
    rows = re.findall(r"^\| `(\w+)` \| (.*)", read("docs/api.md"), re.MULTILINE)
    assert rows
    for name, listed in rows:
        owner = getattr(tf2ir.ir, name)
        assert set(re.findall(r"`(\w+)`", listed)) <= {*dir(owner), *inspect.get_annotations(owner)}, name


def test_the_architecture_shows_real_paths_and_graphs(small_model):
    page = read("docs/architecture.md")
    files = [
        path for top in ("src", "ir", "frontend", "passes", "runtime", "export") for path in (ROOT / top).rglob("*")
    ]
    paths = " ".join(f"{path.as_posix()}/" for path in files)
    assert [path for path in re.findall(r"`([\w/]+(?:/|\.py))`", page) if f"/{path}" not in paths] == []
    steps = re.findall(r"^   ```text\n(.*?)\n   ```", page, re.DOTALL | re.MULTILINE)
    for lines, optimize in zip(steps, (False, True), strict=True):
        printed = str(tf2ir.convert("model.pbtxt", optimize=optimize))
        assert [line for line in lines.splitlines() if line.strip().removesuffix("...)") not in printed] == []


def test_the_readme_has_the_command_that_ci_runs():
    (command,) = [line for line in read("README.md").splitlines() if "pytest" in line]
    assert command in read(".ci/run")


def test_the_changelog_has_this_version():
    assert f"\n## {tf2ir.__version__}\n" in read("CHANGELOG.md")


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
    graph = tf2ir.convert(tmp_path / "model.pb", outputs=["features:0", "scores:0"])
    assert_close(tf2ir.run(graph, {"image:0": np.load(tmp_path / "image.npy")})["scores:0"], small_model_scores)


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
