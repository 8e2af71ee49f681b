"""What a loop carries from iteration to iteration, and with which types."""

from collections.abc import Sequence
from dataclasses import replace

from tf2ir.frontend.building.control.regions import Failure, Region, Value, axes_with, refused
from tf2ir.frontend.building.control.tensor_lists import FirstIterationError, TensorList, Watch
from tf2ir.ir import Node
from tf2ir.ir.dims import simplicity
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.tensor_type import Shape

DynamicAxes = set[tuple[int, int]]
"""For one variable: the part and the axis of each size that changes from iteration to iteration."""


class Variable:
    """One variable of a loop. A trial iteration starts from a guess of its form, which is widened until an iteration
    keeps it.

    A list is first only watched. It becomes carried tensors once an iteration shows that it cannot be stacked instead.
    """

    def __init__(self, outer: Region, start: Value, dynamic_axes: DynamicAxes) -> None:
        self.outer = outer
        self.start = start
        self.dynamic_axes = dynamic_axes
        self.starts = [start] if isinstance(start, Node) else []
        """The carried tensors before the loop."""
        self.inputs: list[Node] = []
        self.outputs: list[Node] = []
        self.current = self.following = start
        if isinstance(start, Node):  # an empty tensor is there to grow
            dynamic_axes.update((0, axis) for axis, size in enumerate(start.shape) if size == 0)

    @property
    def broadcasts(self) -> bool:
        """Whether the variable may change its size by being broadcast."""
        return any(self.starts[0].shape[axis : axis + 1] == (1,) for _, axis in self.dynamic_axes if self.starts)

    def enter(self, region: Region) -> Value:
        self.inputs = [
            region.new_input(x.type, [axis for axis in range(x.rank) if (part, axis) in self.dynamic_axes])
            for part, x in enumerate(self.starts)
        ]
        if isinstance(self.start, Node):
            self.current = self.inputs[0]
        elif isinstance(self.start, TensorList) and self.starts:
            self.current = self.start.with_parts(self.inputs)
        else:
            taken = region.take(self.start, self.outer)
            self.current = replace(taken, watch=Watch()) if isinstance(taken, TensorList) else taken
        return self.current

    def leave(self, region: Region, value: Value) -> bool:
        """Take the value after an iteration. False if the guess had to be widened."""
        self.following, self.outputs = region.leaving(value), []
        if isinstance(self.start, Failure) or isinstance(self.following, Failure):
            return True
        if isinstance(value, TensorList) != isinstance(self.start, TensorList):
            self.following = refused(region.b, "a variable of the loop is a list on only some iterations")
            return True
        if isinstance(value, TensorList) and self.starts:
            value = value.settled(region.b).shaped(region.b, self.inputs[0].shape[1:])
            if len(value.parts) > len(self.starts):
                return self._carry((), is_ragged=True)
            self.outputs = value.shaped(region.b, (), len(self.starts) > 1).parts
        elif isinstance(value, Node):
            self.outputs = [value]
        for before, after in zip(self.inputs, self.outputs, strict=True):
            if (before.dtype, before.rank) != (after.dtype, after.rank):
                cause = f"an iteration turns {before.type} into {after.type}, but the dtype and the rank must stay"
                self.following = refused(region.b, cause, FirstIterationError)
                return True
        axes = [(part, axis) for part, x in enumerate(self.inputs) for axis in range(x.rank)]
        return False not in [self._keeps(region, part, axis) for part, axis in axes]

    def _keeps(self, region: Region, part: int, axis: int) -> bool:
        output = self.outputs[part]
        before, after = self.inputs[part].shape[axis], output.shape[axis]
        if before == after or (part, axis) in self.dynamic_axes:
            return True
        if not region.holds_equal(before, after):
            self.dynamic_axes.add((part, axis))
            return False
        # Two names for one size, such as the batches of the data and of the state: the loop uses one of them.
        if simplicity(before) < simplicity(after) or axes_with(region.local_names(), [after]):
            self.outputs[part] = region.b.reshape(output, with_item(output.shape, axis, before))
            return True
        b, start = self.outer.b, self.starts[part]
        b.guards.equal(before, after, f"axis {axis} of a variable of the loop")
        self.starts[part] = b.reshape(start, with_item(start.shape, axis, after))
        return False

    def is_sound(self) -> bool:
        """Return False the first time that an iteration gives the variable no value. It has none on the next trial."""
        if isinstance(self.following, Failure) and not isinstance(self.start, Failure):
            self.start, self.starts = self.following, []
            return False
        return True

    def stays_outside(self, region: Region, is_counted: bool) -> bool:
        """Whether a watched list needs no carrying. If it does, it is carried on the next trial."""
        before, after = self.current, self.following
        if self.starts or not (isinstance(before, TensorList) and isinstance(after, TensorList)):
            return True
        is_unread = before.watch is not None and after.watch is before.watch and not before.watch.was_read
        if after is before or (is_unread and is_counted and len(after.writes) == 1 and not _is_ragged(region, after)):
            return True
        whole = after.settled(region.b)
        shape = whole.item_shape
        local = axes_with(region.local_names(), shape)
        if whole.elements is None or local not in ([], [0]):
            self.start = refused(region.b, "the items of a list that the loop carries have no shape that holds for all")
            return False
        return self._carry(shape, whole.spans is not None or bool(local))

    def _carry(self, shape: Shape, is_ragged: bool) -> bool:
        assert isinstance(self.start, TensorList)
        start = self.start.settled(self.outer.b)
        if start.elements is None and self.starts:
            shape = self.starts[0].shape[1:]
        self.starts = start.shaped(self.outer.b, shape, is_ragged).parts
        self.dynamic_axes.clear()
        self.dynamic_axes.update((part, 0) for part, x in enumerate(self.starts) if x.shape[0] == 0)
        return False

    def result(self, parts: Sequence[Node]) -> Value:
        """The variable's value after the loop, from the results for its carried tensors."""
        if isinstance(self.start, TensorList) and parts:
            return self.start.with_parts(parts)
        return parts[0] if parts else self.start


def _is_ragged(region: Region, written: TensorList) -> bool:
    return written.may_be_ragged and axes_with(region.local_names(), written.writes[0].item.shape) == [0]
