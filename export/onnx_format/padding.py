"""What convs and pools share: their pads as attributes, and their windows as slices."""

from collections.abc import Iterator, Sequence
from itertools import product

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.records import Attribute
from tf2ir.ir import Dim, Node, Window, same_pads
from tf2ir.ir.tensor_type import static_shape


def are_plain(pads: Sequence[Dim]) -> bool:
    return all(isinstance(pad, int) and pad >= 0 for pad in pads)


def pads_attribute(pads: Sequence[tuple[Dim, Dim]]) -> dict[str, Attribute]:
    lows, highs = zip(*pads, strict=True)
    return {"pads": static_shape(lows + highs)}


def native_padding(window: Window, lengths: Sequence[Dim], size: Sequence[int]) -> dict[str, Attribute] | None:
    """The attribute that pads as the window does, if there is one."""
    if all(map(are_plain, window.pads)):
        return pads_attribute(window.pads)
    # ONNX Runtime gets SAME_UPPER wrong with dilation, and for a window that is shorter than its stride.
    axes = zip(lengths, size, window.strides, window.dilations, window.pads, strict=True)
    if all(dilation == 1 and k >= s and pads == same_pads(n, k, s) for n, k, s, dilation, pads in axes):
        return {"auto_pad": "SAME_UPPER"}
    return None


def tap_slices(
    b: OnnxLowering, padded: Node, window: Window, size: Sequence[int], counts: Sequence[Dim]
) -> Iterator[Node]:
    """For each tap in row-major order, the cells that it reads in every window. The last axes are the spatial ones."""
    leading = padded.shape[: padded.rank - len(size)]
    for tap in product(*map(range, size)):
        starts = [place * dilation for place, dilation in zip(tap, window.dilations, strict=True)]
        yield b.slice(padded, [0] * len(leading) + starts, [*leading, *counts], (1,) * len(leading) + window.strides)
