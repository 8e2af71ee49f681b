"""One table of small IR graphs that holds every op. Each file here enters a family of cases in `CASES`."""

import importlib
import pkgutil

from tests.back_ends.cases.table import CASES

__all__ = ["CASES", "FAMILIES"]

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")

FAMILIES = sorted({case.family for case in CASES.values()})
