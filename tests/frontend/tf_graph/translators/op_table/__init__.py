"""A small graph for every op that has a translator. Importing a file enters its rows in `TABLE`."""

from tests.frontend.tf_graph.translators.op_table import arithmetic, images, layers, movement  # noqa: F401
from tests.frontend.tf_graph.translators.op_table.rows import TABLE

__all__ = ["TABLE"]
