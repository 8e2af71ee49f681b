"""Keeps a small file from filling the memory with constants that are computed from one another."""

from tf2ir.frontend.tf_graph.sources.model import Model
from tf2ir.frontend.tf_graph.sources.tensors import Array
from tf2ir.ir import Node
from tf2ir.ir.buffer_donation import owner_of

MAX_COMPUTED_BYTES = 1 << 30
COMPUTED_PER_STORED_BYTE = 16


class Growth:
    """Counts each buffer once, however many views of it there are. The builder keeps them all alive."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._seen: set[int] = set()
        self._read = self._computed = 0

    def add_read(self, array: Array) -> None:
        self._read += self._new_bytes(array)

    def add_computed(self, value: Node) -> None:
        if (array := value.constant) is not None:
            self._computed += self._new_bytes(array)

    def _new_bytes(self, array: Array) -> int:
        array = owner_of(array)
        is_new = id(array) not in self._seen
        self._seen.add(id(array))
        return array.nbytes if is_new else 0

    @property
    def excess(self) -> str | None:
        """The message for a model that is past the limit."""
        if self._computed <= MAX_COMPUTED_BYTES:
            return None
        stored = max(self._read - self._model.repeated_bytes, 0)
        if self._computed <= MAX_COMPUTED_BYTES + COMPUTED_PER_STORED_BYTE * stored:
            return None
        return (
            f"the constants that the graph computes pass the limit of {MAX_COMPUTED_BYTES >> 30} GiB and "
            f"{COMPUTED_PER_STORED_BYTE} times its stored weights; save the model with those constants folded"
        )
