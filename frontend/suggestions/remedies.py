"""Gives a refusal the options that were found to convert the model."""

import numpy as np

from tf2ir.frontend.options import Options
from tf2ir.frontend.reader import Attempt, Reader
from tf2ir.frontend.suggestions.search import Search, Tried
from tf2ir.ir import ConversionError
from tf2ir.ir.errors import Option, Remedy


def add_tried_remedy(error: ConversionError, reader: Reader, options: Options, attempt: Attempt) -> None:
    """Set the error's remedy. A node that its translator refuses keeps its own; only `inspect` cuts it off."""
    search = Search(reader, Tried(options, attempt, None, error), cuts_refused_nodes=False)
    advised = search.last.options
    if advised is options:
        return
    constants = {
        name: value
        for name, value in advised.constants.items()
        if not np.array_equal(value, options.constants.get(name, []))
    }
    changes = [Option("constants", constants)] if constants else []
    if search.last.error:
        if constants:
            cause = (search.uncut.error or search.last.error).cause.removeprefix(f"{reader.label}: ")
            error.remedy = Remedy("it is refused for inference too, with ", *changes, f": {cause}")
        return
    if advised.inputs and advised.inputs != options.inputs:
        changes.append(Option("inputs", {name: x if x is None else list(x) for name, x in advised.inputs.items()}))
    if advised.outputs and advised.outputs != options.outputs:
        changes.append(Option("outputs", list(advised.outputs)))
    if not changes:  # the error's own remedy was enough
        return
    changes += [
        Option(name, True) for name, value in vars(advised).items() if value is True and not vars(options)[name]
    ]
    if search.is_cut:
        part = "between" if search.starts and search.outputs_were_cut else "after" if search.starts else "before"
        lead = f"to convert the part {part} them, use "
    else:
        lead = "give the shape that it was made for; this one converts: " if search.shapes else "for inference, add "
    error.remedy = Remedy(lead, *changes)
