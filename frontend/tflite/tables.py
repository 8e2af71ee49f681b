"""TFLite's hash tables, which map integers to strings or strings to integers.

Each string that the file stores gets a number, and a string tensor is held as those. So a lookup of integers, which
takes two tables, converts, while a string input or output is still refused.
"""

from collections.abc import Sequence

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.lookup import Table
from tf2ir.frontend.tflite.file.model import LiteTensor, Operator
from tf2ir.frontend.tflite.file.weights import strings_of
from tf2ir.ir import ConversionError, Node
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import Array

TABLE_OPS = {"HASHTABLE", "HASHTABLE_FIND", "HASHTABLE_IMPORT", "HASHTABLE_SIZE"}
TAKE_STRINGS = TABLE_OPS.union(
    ["EQUAL", "NOT_EQUAL", "SHAPE", "IF", "WHILE"],
    ["EXPAND_DIMS", "GATHER", "GATHER_ND", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TILE"],
)
"""These ops mean the same on the numbers of strings."""


class LiteTables:
    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}
        self._tables: dict[str, Table] = {}
        self._dtypes: dict[str, list[str]] = {}

    def numbered(self, tensor: LiteTensor) -> Array:
        numbers = [self._numbers.setdefault(text, len(self._numbers)) for text in strings_of(tensor)]
        return np.array(numbers, np.int64).reshape(tensor.shape)

    def decoded(self, tensor: LiteTensor, array: Array) -> Array:
        """Give an array that has the dtype of a tensor its strings back."""
        if tensor.dtype != "string":
            return array
        is_sound = array.dtype == np.int64 and bool(np.all((array >= 0) & (array < len(self._numbers))))
        require(is_sound, "its table holds no strings")
        return np.asarray(np.array(list(self._numbers), object)[array], object)

    def of(self, handle: object) -> Table:
        if not isinstance(handle, str) or handle not in self._tables:
            raise ConversionError("its table is read before it is filled")
        return self._tables[handle]

    def translate(self, b: FoldingBuilder, operator: Operator, inputs: Sequence[object]) -> list[Node | str]:
        match operator.op, inputs:
            case "HASHTABLE", []:
                return [f"table {operator.options['table_id']}"]
            case "HASHTABLE_IMPORT", [str(handle), Node() as keys, Node() as values]:
                arrays = (b.known(x, "a table's contents").reshape(-1) for x in (keys, values))
                self._tables.setdefault(handle, Table(*arrays))  # LiteRT fills a table only once.
                self._dtypes.setdefault(handle, [tensor.dtype for tensor in operator.sources[1:]])
                return []
            case "HASHTABLE_SIZE", [handle]:
                return [b.constant([self.of(handle).size], np.int64)]
            case "HASHTABLE_FIND", [str(handle), Node() as keys, Node() as default]:
                table, dtypes = self.of(handle), self._dtypes[handle]
                own = [tensor.dtype for tensor in (*operator.sources[1:], *operator.outputs)]
                require(own == [*dtypes, dtypes[1]], f"its table maps {' to '.join(dtypes)}")
                require(default.type.size == 1, f"the default must be one value, not {default.type}")
                return [table.find(b, keys, default)]
        raise ConversionError("its inputs are not of the kinds that it takes")
