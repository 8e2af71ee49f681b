"""Reads each form of a model into a Model."""

import os
from collections.abc import Mapping
from pathlib import Path

from tf2ir.frontend.options import InputSpec, Options
from tf2ir.frontend.tf_graph.sources import files, keras_models, live
from tf2ir.frontend.tf_graph.sources.model import Model
from tf2ir.ir.errors import ConversionError, Option, Remedy, UsageError, blaming


def load_model(
    source: object,
    signature: str | None = None,
    tag: str | None = None,
    shapes: Mapping[str, InputSpec] | None = None,
    options: Options | None = None,
) -> Model:
    """Read a path or a live object, whether or not it can be converted.

    `signature` matters only to a loaded SavedModel, whose signatures are separate graphs.
    `shapes` are the inputs to trace with, for a tf.function or a Keras model that does not know its own.
    """
    if options:
        signature, tag, shapes = options.signature, options.tag, options.tracing_shapes
    if not isinstance(source, str | os.PathLike):
        label = f"the {type(source).__name__}"
        with blaming(label):
            if keras_models.is_keras_model(source):
                return _checked(keras_models.read_keras_model(source, label, shapes or {}), tag)
            return _checked(live.read_object(source, label, signature, shapes or {}), tag)
    label = os.fsdecode(source)
    if not label:
        raise UsageError("the model's path is empty")
    with blaming(label):
        path = files.locate(Path(label))
        if path.suffix.lower() in files.KERAS_SUFFIXES:
            return _checked(keras_models.read_keras_file(path, label, shapes or {}), tag)
        return _checked(files.read_file(path, label, tag), tag)


def _checked(model: Model, tag: str | None) -> Model:
    if tag not in (None, "serve") and not model.tags:
        raise ConversionError(
            f"only a SavedModel's files have tags, and this is a {model.format}",
            remedy=Remedy("leave out ", Option("tag")),
        )
    return model
