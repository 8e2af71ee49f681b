"""Where a kernel puts its result: through the elementwise ops that are fused to it, one tile at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from tf2ir.ir import ops
from tf2ir.ir.ops.quantized import Requantizing
from tf2ir.ir.tensor_type import Array, DType
from tf2ir.runtime.fast.execution.schedule import Lane
from tf2ir.runtime.fast.execution.step import ELEMENT_NANOSECONDS, TILE_ELEMENTS, Region, Step, view_of
from tf2ir.runtime.fast.kernels import elementwise as elementwise_kernels
from tf2ir.runtime.fast.kernels import planar, quantized

MAX_NARROW_CHANNELS = 4


class Link(NamedTuple):
    """A fused op. An operand is the value so far (None), a constant scalar, or an array of the result's shape."""

    op: ops.Op
    operands: list[Array | None]
    source: DType
    """The dtype of the value so far."""


@dataclass(slots=True)
class Epilogue:
    out: Array
    links: list[Link]
    is_planar: bool = False
    """Whether the layer works on planar rows. The result itself may lie in either order."""

    @property
    def nanoseconds(self) -> float:
        return self.out.size * (1 + len(self.links)) * ELEMENT_NANOSECONDS

    def viewed(self, view: Callable[[Array], Array]) -> "Epilogue":
        """The epilogue of a part of the result, or of the result with its leading axes regrouped."""
        links = self.links.copy()
        for index, (op, operands, source) in enumerate(links):
            if len(operands) > 1:
                links[index] = Link(op, [view(x) if x is not None and x.ndim else x for x in operands], source)
        return Epilogue(view(self.out), links, self.is_planar)

    def __getitem__(self, region: Region) -> "Epilogue":
        if view_of(self.out, region).shape == self.out.shape:
            return self
        return self.viewed(itemgetter(region))

    def channels(self, part: slice) -> "Epilogue":
        return self.viewed(lambda array: array[..., part])

    def buffer(self, lane: Lane, link: int = 0) -> Array:
        """An array without gaps in which to compute the value that a link takes, or else the result."""
        dtype = self.links[link].source if link < len(self.links) else self.out.dtype
        if dtype == self.out.dtype and planar.memory_order(self.out, self.is_planar).flags.c_contiguous:
            return self.out
        return planar.scratch(lane, self.out.shape, dtype, self.is_planar)

    def finish(self, lane: Lane, value: Array, is_donated: bool = True) -> None:
        """Apply the fused ops and store the result. `value` is overwritten if it `is_donated`."""
        if not self.links and value is not self.out:
            _store(lane, value, self.out)
        if self.links and self.is_planar:
            self._finish_planar(lane, value, is_donated)
            return
        is_donated &= value.flags.c_contiguous
        for following, link in enumerate(self.links, 1):
            if following == len(self.links):
                target = self.out
            else:
                target = (
                    value
                    if is_donated and value.dtype == self.links[following].source
                    else self.buffer(lane, following)
                )
            (quantized.apply if isinstance(link.op, Requantizing | ops.Quantize) else elementwise_kernels.apply)(
                lane, link.op, [value if x is None else x for x in link.operands], target
            )
            value, is_donated = target, True

    def _finish_planar(self, lane: Lane, value: Array, is_donated: bool) -> None:
        """The fused ops see each row as one run, or NumPy would start its loop anew for each channel."""
        result = self.out if planar.merged(self.out) is not None else self.buffer(lane, len(self.links))
        rows = Epilogue(result, self.links).viewed(partial(planar.merged_operand, lane))
        rows.finish(lane, rows.out if value is result else planar.merged_operand(lane, value), is_donated)
        if result is not self.out:
            _store(lane, result, self.out)


def _store(lane: Lane, x: Array, out: Array) -> None:
    """A copy's inner loop runs along the last axis, so a few scattered channels are faster one by one."""
    is_narrow = out.ndim > 1 and out.shape[-1] <= MAX_NARROW_CHANNELS and out.size >= TILE_ELEMENTS // 64
    if is_narrow and out.strides[-1] == out.itemsize and not x.flags.c_contiguous:
        for channel in range(out.shape[-1]):
            lane.copy(x[..., channel], out[..., channel])
    else:
        lane.copy(x, out)


def elementwise(step: Step, epilogue: Epilogue, x: Array) -> None:
    """Pass an array through the fused ops alone. With none, this is a copy."""
    for lane, region in step.tiles(epilogue.out.shape, TILE_ELEMENTS, epilogue.nanoseconds):
        epilogue[region].finish(lane, view_of(x, region), is_donated=False)
