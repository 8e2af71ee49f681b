"""Reads each form of a model into a Model. The code for a form is imported only when a source has it."""

import os
from pathlib import Path

from tf2ir.frontend.options import Options
from tf2ir.frontend.tf_graph.sources import files
from tf2ir.frontend.tf_graph.sources.model import Model
from tf2ir.ir.errors import ConversionError, Option, Remedy, UsageError, blaming


def load_model(source: object, options: Options | None = None) -> Model:
    """Read a path or a live object, whether or not it can be converted."""
    options = options or Options.of()
    is_path = isinstance(source, str | os.PathLike)
    label = os.fsdecode(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"
    if not label:
        raise UsageError("the model's path is empty")
    with blaming(label):
        if not is_path:
            from tf2ir.frontend.tf_graph.sources import keras_models, live

            read = keras_models.read_keras_model if keras_models.is_keras_model(source) else live.read_object
            return _checked(read(source, label, options), options)
        return _checked(files.read_file(files.locate(Path(label)), label, options.tag), options)


def _checked(model: Model, options: Options) -> Model:
    if options.tag not in (None, "serve") and not model.tags:
        raise ConversionError(
            f"only a SavedModel's files have tags, and this is a {model.format}",
            remedy=Remedy("leave out ", Option("tag")),
        )
    if options.use_graph_names:
        model.signatures = {key: signature.under_graph_names() for key, signature in model.signatures.items()}
    return model
