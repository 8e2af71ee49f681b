"""What a prompt and a notebook show of a graph."""

import subprocess
import sys
from html.parser import HTMLParser

import numpy as np

from tf2ir import ir


class Table(HTMLParser):
    def __init__(self, graph):
        super().__init__()
        self.rows, self.tags = [[""]], set()
        self.feed(graph._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("th", "td"):
            self.rows[-1].append("")

    def handle_data(self, data):
        self.rows[-1][-1] += data.replace("\N{NO-BREAK SPACE}", " ")


def chains(names):
    b = ir.Builder()
    return b.finish({f"{name}!": b.elementwise("tanh", b.input(name, np.float32, ["n"])) for name in names})


def test_a_notebook_shows_the_inputs_the_outputs_and_the_ops_of_bodies_too():
    b = ir.Builder()
    x, inner = b.input("x", np.float32, ["steps", 4]), b.body()
    total = inner.add(inner.input("total", np.float32, [4]), inner.input("row", np.float32, [4]))
    (last,) = b.scan(inner.finish({"total": total}), x.shape[0], [b.constant(np.zeros(4, np.float32))], [x])
    graph = b.finish({"last": last, "twice": b.add(x, x)})
    assert Table(graph).rows == [
        ["Graph of 5 nodes"],
        ["Inputs", "x", "f32[steps, 4]"],
        ["Outputs", "last", "f32[4]"],
        ["", "twice", "f32[steps, 4]"],
        ["Ops", "2 add, 1 scan, 1 result"],
    ]
    assert repr(graph) == "<Graph of 5 nodes: {'x': f32[steps, 4]} -> {'last': f32[4], 'twice': f32[steps, 4]}>"


def test_markup_in_names_stays_text():
    name = "</code></table><img src=x onerror=alert(1)>&amp;"
    table = Table(chains([name]))
    assert [row[1] for row in table.rows[1:3]] == [name, f"{name}!"]
    assert table.tags == {"table", "caption", "tr", "th", "td", "code"}


def test_a_large_graph_takes_little_room():
    graph = chains([f"{'long' * 500}{k}" for k in range(1000)])
    rows = Table(graph).rows
    assert (rows[13], rows[-1]) == (["", "and 988 more"], ["Ops", "1,000 tanh"])
    assert len(graph._repr_html_()) < 10_000
    assert len(repr(graph)) < 1100
    assert repr(graph).endswith("long3!': f32[n], and 996 more}>")


def test_the_display_is_imported_only_when_it_is_used():
    code = "import sys, tf2ir.ir; sys.exit('tf2ir.ir.display' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
