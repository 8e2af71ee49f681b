"""Imports the libraries that a conversion is compared with, and keeps their logs off the terminal."""

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from importlib import import_module
from typing import Any


def onnxruntime() -> Any:
    """The module, or None where it is not installed."""
    is_decided = "ORT_DISABLE_TELEMETRY" in os.environ
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read on import
    try:
        return import_module("onnxruntime")
    except ImportError:
        return None
    finally:
        if not is_decided:
            del os.environ["ORT_DISABLE_TELEMETRY"]


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drop what is logged inside. TensorFlow's own switches would hold for the rest of the caller's process."""
    level, environment = logging.root.manager.disable, set(os.environ)
    sys.stderr.flush()
    kept = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere, warnings.catch_warnings():
            os.dup2(nowhere.fileno(), 2)
            warnings.simplefilter("ignore")
            logging.disable(logging.ERROR)
            yield
    finally:
        logging.disable(level)
        os.dup2(kept, 2)
        os.close(kept)
        for name in os.environ.keys() - environment:  # importing TensorFlow sets some
            del os.environ[name]
