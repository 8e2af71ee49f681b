import json
import shutil
import zipfile
from pathlib import Path

import h5py
import pytest


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """A folder for each library's files, which the scripts in recorded/ wrote."""
    root = tmp_path_factory.mktemp("recorded")
    for path in Path(__file__).with_name("recorded").glob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            archive.extractall(root / path.stem)
    return root


@pytest.fixture
def edited(recorded, tmp_path):
    """Makes a copy of Keras 2's sequential.h5, with a change to its list of layers or to the file."""

    def edit(change):
        with h5py.File(shutil.copy(recorded / "keras_2.15/sequential.h5", tmp_path), "r+") as file:
            config = json.loads(file.attrs["model_config"])
            change(config["config"]["layers"], file)
            file.attrs["model_config"] = json.dumps(config)
        return tmp_path / "sequential.h5"

    return edit
