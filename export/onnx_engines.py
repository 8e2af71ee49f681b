"""Loads an ONNX file on OpenVINO, OpenCV or tract, and runs it in a process of its own, since these engines can crash.

A loader takes the path and the names of the file's outputs. It gives a function from the feeds, by name and in the
file's order, to the results. This file is the child's whole program, so it imports nothing of the package.
"""

import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Run: TypeAlias = Callable[[Mapping[str, npt.NDArray[Any]]], list[npt.NDArray[Any]]]


def openvino(path: Path, outputs: Sequence[str]) -> Run:
    """In float32, where a processor that has bfloat16 would get that by default."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # It would report the import.
    model = import_module("openvino").Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    # An input also has the names of the ops on it that were dropped.
    return lambda feeds: list(model({x: feeds[min(x.names & feeds.keys())] for x in model.inputs}).values())


def opencv(path: Path, outputs: Sequence[str]) -> Run:
    cv2 = import_module("cv2")
    net = cv2.dnn.readNetFromONNX(str(path))

    def run(feeds: Mapping[str, npt.NDArray[Any]]) -> list[npt.NDArray[Any]]:
        for name, x in feeds.items():
            # An array of three axes would be taken for an image with channels.
            net.setInput(cv2.Mat(np.array(x, order="C"), wrap_channels=False), name)
        return list(map(np.array, net.forward(list(outputs))))

    return run


def tract(path: Path, outputs: Sequence[str]) -> Run:
    os.environ["RUST_BACKTRACE"] = "0"  # A backtrace would bury each error's message, and is slow.
    model = import_module("tract").onnx().load(str(path)).into_model().into_runnable()
    return lambda feeds: [y.to_numpy() for y in model.run([np.array(x, order="C") for x in feeds.values()])]


def _answer(job: Path) -> None:
    """Replace a pickled job with its results, or with the text of its error."""
    loader, path, feeds, outputs = pickle.loads(job.read_bytes())
    try:
        answer: object = globals()[loader](path, outputs)(feeds)
    except Exception as error:
        answer = str(error)
    job.write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
