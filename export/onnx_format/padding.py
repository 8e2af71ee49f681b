"""The pads of convs and pools, as attributes."""

from collections.abc import Sequence

from tf2ir.export.onnx_format.records import Attribute
from tf2ir.ir import Dim, Window, same_pads
from tf2ir.ir.tensor_type import static_shape


def are_static_pads(pads: Sequence[Dim]) -> bool:
    return all(isinstance(pad, int) and pad >= 0 for pad in pads)


def pads_attribute(pads: Sequence[tuple[Dim, Dim]]) -> dict[str, Attribute]:
    lows, highs = zip(*pads, strict=True)
    return {"pads": static_shape(lows + highs)}


def native_padding(window: Window, lengths: Sequence[Dim], size: Sequence[int]) -> dict[str, Attribute] | None:
    """The attribute that pads as the window does, if there is one."""
    if all(map(are_static_pads, window.pads)):
        return pads_attribute(window.pads)
    # ONNX Runtime gets SAME_UPPER wrong with dilation, and for a window that is shorter than its stride.
    axes = zip(lengths, size, window.strides, window.dilations, window.pads, strict=True)
    if all(dilation == 1 and k >= s and pads == same_pads(n, k, s) for n, k, s, dilation, pads in axes):
        return {"auto_pad": "SAME_UPPER"}
    return None
