"""A small graph for every op that has a translator. Each file here enters its rows in `TABLE`."""

import importlib
import pkgutil

from tests.frontend.tf_graph.translators.op_table.rows import TABLE

__all__ = ["TABLE"]

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")
