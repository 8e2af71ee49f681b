"""Decodes the attributes of convs and pools into one value for each spatial axis."""

from collections.abc import Sequence
from typing import TypeVar

from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.ir import Dim, Window, same_pads
from tf2ir.ir.frozen import frozen
from tf2ir.ir.ops.base import require
from tf2ir.ir.window import data_layout

T = TypeVar("T")


@frozen
class Format:
    """Where a tensor of `count` spatial axes has its channels. Attributes that list every axis follow it."""

    count: int
    channels_first: bool = False

    @staticmethod
    def of(node: TensorFlowNode, count: int) -> "Format":
        last, first = data_layout(count, False), data_layout(count, True)
        return Format(count, node.choice("data_format", (last, first), last) == first)

    @property
    def layout(self) -> str:
        return data_layout(self.count, self.channels_first)

    @property
    def channel_axis(self) -> int:
        return 1 if self.channels_first else self.count + 1

    def spatial(self, values: Sequence[T]) -> list[T]:
        return list(values[2:] if self.channels_first else values[1:-1])

    def only_spatial(self, values: Sequence[T], neutral: T, what: str) -> list[T]:
        """The spatial entries of a list whose batch and channel entries must be `neutral`."""
        require(len(values) == self.count + 2, f"{what} {list(values)} must have {self.count + 2} entries")
        is_neutral = values[0] == values[self.channel_axis] == neutral
        require(is_neutral, f"{what} {list(values)} must be {neutral} on the batch and channel axes of {self.layout}")
        return self.spatial(values)

    def steps(self, values: Sequence[int], what: str) -> list[int]:
        """Strides, dilations or the size of a window."""
        require(all(value >= 1 for value in values), f"{what} {list(values)} must be positive")
        return self.only_spatial(values, 1, what)


def read_window(
    node: TensorFlowNode,
    format: Format,
    lengths: Sequence[Dim],
    size: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations_name: str = "dilations",
) -> Window:
    """How a window of `size` slides over spatial axes of these `lengths`."""
    strides = format.steps(node.integers("strides") if strides is None else strides, "strides")
    dilations = format.steps(node.integers(dilations_name, ()) or [1] * (format.count + 2), dilations_name)
    padding = node.choice("padding", ("SAME", "VALID", "EXPLICIT"))
    explicit = node.integers("explicit_paddings", ())
    pads: Sequence[tuple[Dim, Dim]] = [(0, 0)] * format.count
    if padding == "EXPLICIT":
        is_sound = len(explicit) % 2 == 0 and min(explicit, default=0) >= 0
        require(is_sound, f"explicit_paddings {explicit} must be pairs of amounts that are not negative")
        pads = format.only_spatial(list(zip(explicit[::2], explicit[1::2], strict=True)), (0, 0), "explicit_paddings")
    else:
        require(not explicit, f"explicit_paddings {explicit} needs the padding EXPLICIT, not {padding}")
    if padding == "SAME":
        pads = list(map(same_pads, lengths, size, strides, dilations))
    return Window.of(format.count, strides, pads, dilations)
