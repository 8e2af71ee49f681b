"""Models that other people made, which the caller brings. Each is a folder with a `case.json`.

That file gives the `model`'s path in the folder, its `outputs`, perhaps `constants` (each a `value` and a `dtype`),
and its `inputs`: each a `dtype`, a `range` of random values, and `shapes`, of which the first is used. A `feeds.npz`
with the arrays `0_0`, `0_1` and so on replaces the random values.
"""

import argparse
import json
from pathlib import Path

import numpy as np


class Case:
    def __init__(self, folder):
        self.folder = Path(folder)
        spec = json.loads((self.folder / "case.json").read_text())
        self.name, self.model = self.folder.name, self.folder / spec["model"]
        self.inputs, self.outputs = spec["inputs"], spec["outputs"]
        self.constants = {name: np.array(c["value"], c["dtype"]) for name, c in spec.get("constants", {}).items()}

    def feeds(self):
        stored = np.load(path) if (path := self.folder / "feeds.npz").exists() else None
        rng = np.random.default_rng(0)
        return {
            name: (stored[f"0_{k}"] if stored else rng.uniform(*x["range"], x["shapes"][0])).astype(x["dtype"])
            for k, (name, x) in enumerate(self.inputs.items())
        }


def argument_parser(description):
    parser = argparse.ArgumentParser(description=description, epilog=__doc__)
    parser.add_argument("cases", nargs="+", type=Case, metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender takes")
    return parser
