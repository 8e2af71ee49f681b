import configparser
import subprocess
import sys
from pathlib import Path

import tf2ir

ROOT = Path(__file__).parents[1]


def test_setup_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {"tf2ir"}
    for top in (path for path in (ROOT / "src/tf2ir").iterdir() if path.is_dir()):
        found |= {".".join(path.parent.relative_to(ROOT / "src").parts) for path in top.glob("**/*.py")}
    assert set(setup["options"]["packages"].split()) == found


def test_no_module_shadows_another():
    names = {path.stem for top in (ROOT / "src/tf2ir").iterdir() for path in [top, *top.glob("**/*.py")]}
    assert names & {*sys.stdlib_module_names, "numpy", "onnx", "tensorflow", "keras", "jax"} <= {"__main__"}


def test_every_public_name_is_reached_from_a_fresh_import():
    script = "import tf2ir; print(*(getattr(tf2ir, name).__name__.split('.')[-1] for name in tf2ir.__all__))"
    done = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True)
    assert done.stdout.split() == tf2ir.__all__
