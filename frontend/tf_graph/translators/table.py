"""The table of built-in translators."""

from tf2ir.frontend.translator_table import TranslatorTable

BUILT_IN = TranslatorTable(complex_too=False)
"""A translator with `complex_too` knows that a complex tensor is pairs of floats."""

translates = BUILT_IN.translates
