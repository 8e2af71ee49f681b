"""Models that the caller brings. Each is a folder with a `case.json`, and a FOLDER may hold any number of them.

That file gives the `model`'s path in the folder, its `outputs`, and its `inputs`: each a `dtype`, a `range` of random
values, and `shapes`, of which the first is used. An input that is not `declared` has no shape in the model. The file
may add `constants` (each a `value` and a `dtype`), a `signature`, other `options` of `convert`, and a `tolerance`.
A `feeds.npz` with the arrays `0_0`, `0_1` and so on replaces the random values.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks import report


class Case:
    def __init__(self, folder):
        self.folder = Path(folder)
        spec = json.loads((self.folder / "case.json").read_text())
        self.name, self.model = self.folder.name, self.folder / spec["model"]
        self.inputs, self.outputs, self.signature = spec["inputs"], spec["outputs"], spec.get("signature")
        self.constants = {name: np.array(c["value"], c["dtype"]) for name, c in spec.get("constants", {}).items()}
        self.options = spec.get("options", {})
        self.tolerance = max(spec.get("tolerance", 0), report.TOLERANCE)
        self.shapes = {name: None if x.get("declared", True) else x["shapes"][0] for name, x in self.inputs.items()}

    def feeds(self):
        stored = np.load(path) if (path := self.folder / "feeds.npz").exists() else None
        rng = np.random.default_rng(0)
        return {
            name: np.asarray(stored[f"0_{k}"] if stored else rng.uniform(*x["range"], x["shapes"][0]), x["dtype"])
            for k, (name, x) in enumerate(self.inputs.items())
        }

    def convert(self):
        """Sizes stay as dynamic as the model declares them, since other converters leave them so."""
        import tf2ir

        options = {"signature": self.signature, "constants": self.constants or None, **self.options}
        return tf2ir.convert(self.model, self.shapes, self.outputs or None, **options)


class FindCases(argparse.Action):
    def __call__(self, parser, namespace, folders, option_string=None):
        namespace.cases = [Case(path.parent) for folder in folders for path in sorted(folder.glob("**/case.json"))]
        if folders and not namespace.cases:
            parser.error("no case.json was found")


def argument_parser(description):
    parser = argparse.ArgumentParser(description=description, epilog=__doc__)
    parser.add_argument("cases", nargs="+", type=Path, action=FindCases, metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender takes")
    return parser
