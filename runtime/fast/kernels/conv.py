"""Chooses the kernel of each conv, and holds the general one: gather the windows as rows, and multiply."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.tensor_type import Array, static
from tf2ir.ir.window import Window, data_layout, kernel_layout, reorder
from tf2ir.runtime.fast.execution.memory import broadcast_view, view_as
from tf2ir.runtime.fast.execution.schedule import Lane
from tf2ir.runtime.fast.execution.step import ELEMENT_NANOSECONDS, Region, Step, extent
from tf2ir.runtime.fast.kernels import accuracy_fallback, depthwise, matmul, planar_conv, winograd, winograd_choice
from tf2ir.runtime.fast.kernels.epilogue import Epilogue, elementwise
from tf2ir.runtime.fast.kernels.windows import AxisWindow, channels_last, padded, patches, reach

RUN_NANOSECONDS = 3
"""The cost of starting to copy a run of elements."""

WORTHWHILE = 0.9
"""A kernel that approximates must cost less than this share of the direct one."""


def conv(step: Step, epilogue: Epilogue, op: ops.Conv, x: Array, kernel: Array) -> str:
    """For a constant kernel and one batch group."""
    x = channels_last(x, op.layout)
    if op.result_layout != data_layout(x.ndim - 2, channels_first=False):
        epilogue = epilogue.viewed(lambda array: channels_last(array, op.result_layout))
    kernel = kernel.transpose(reorder(op.kernel_layout, kernel_layout(x.ndim - 2, channels_first=False)))
    axes = [_phases(op.window, axis, kernel.shape[axis], count) for axis, count in enumerate(epilogue.out.shape[1:-1])]
    names = {}
    for phase in itertools.product(*axes):
        elements, taps, slides = zip(*phase, strict=True) if phase else ((), (), ())
        target, weights = epilogue[slice(None), *elements], kernel[*taps]
        if weights.size:
            names[_direct(step.part(tuple(part.start for part in taps)), target, x, weights, slides, op.groups)] = True
        else:
            elementwise(step, target, broadcast_view(np.zeros((1,) * x.ndim, x.dtype), target.out.shape))
    return "/".join(names) + (" by phase" if max(op.window.input_dilations, default=1) > 1 else "")


def planar_gain(op: ops.Conv, kernel: Sequence[int], shape: Sequence[int], may_approximate: bool) -> float:
    """About the nanoseconds that a 2-D conv with a result of that shape saves on planar rows."""
    *taps, inputs, outputs = (kernel[axis] for axis in reorder(op.kernel_layout, "HWIO"))
    is_depthwise = op.groups > 1 and (inputs, outputs) == (1, op.groups)
    if {op.layout, op.result_layout} != {"NHWC"} or not (may_approximate if is_depthwise else op.groups == 1):
        return -math.inf
    phases = [list(_phases(op.window, axis, taps[axis], shape[axis + 1])) for axis in (0, 1)]
    slides = [max((slide for *_, slide in axis), key=lambda slide: slide.taps) for axis in phases]
    kernel, width = (*(slide.taps for slide in slides), inputs, outputs), -(-shape[2] // len(phases[1]))
    pixels, depth = math.prod(shape[:3]), math.prod(kernel[:3])
    if not depth:
        return -math.inf
    if is_depthwise:
        cost = pixels * outputs * (depth * depthwise.TAP_NANOSECONDS + 4 * ELEMENT_NANOSECONDS * slides[1].stride ** 2)
    elif depth == inputs:
        cost = matmul.product_nanoseconds(pixels, inputs, outputs)
    else:
        cost = min(_im2col_cost(pixels, kernel, slides, run) for run in ((1, 2, 4, 8) if may_approximate else (1,)))
    if may_approximate and depth > inputs and winograd_choice.fits(slides):
        cost = min(cost, winograd_choice.rough_nanoseconds(pixels, kernel, is_depthwise))
    return cost - pixels / width * planar_conv.best_band(kernel, slides, width, op.groups, may_approximate)[0]


def _phases(window: Window, axis: int, taps: int, count: int) -> Iterator[tuple[slice, slice, AxisWindow]]:
    """Sets of result elements that meet real data at the same taps. Each is a conv without input dilation."""
    stride, dilation, spacing = window.strides[axis], window.dilations[axis], window.input_dilations[axis]
    if spacing == 1 and count:
        yield slice(0, None), slice(0, None), AxisWindow(-static(window.pads[axis][0]), stride, taps, dilation)
        return
    period, tap_period = spacing // math.gcd(stride, spacing), spacing // math.gcd(dilation, spacing)
    for element in range(min(period, count)):
        start = element * stride - static(window.pads[axis][0])
        first = next((tap for tap in range(min(tap_period, taps)) if (start + tap * dilation) % spacing == 0), taps)
        used = len(range(first, taps, tap_period))
        slide = AxisWindow(
            (start + first * dilation) // spacing, period * stride // spacing, used, tap_period * dilation // spacing
        )
        yield slice(element, None, period), slice(first, None, tap_period), slide


def _direct(step: Step, epilogue: Epilogue, x: Array, kernel: Array, slides: Sequence[AxisWindow], groups: int) -> str:
    *taps, inputs, outputs = kernel.shape
    multiplier = outputs // groups
    if epilogue.is_planar:
        planar_conv.planar_conv(step, epilogue, x, kernel, slides, groups)
        return "planar conv" if groups == 1 else "planar depthwise"
    if inputs == 1 and groups > 1 and multiplier < 8 and slides:
        for index in range(multiplier):
            owned = slice(index, None, multiplier)
            name = _depthwise(step.part(index), epilogue.channels(owned), x, kernel[..., 0, owned], slides)
        return name
    if groups > 1:
        _im2col(step, epilogue, x, kernel, slides, groups)
        return "grouped im2col"
    region = reach(slides, tuple(slice(0, n) for n in epilogue.out.shape[:-1]))
    if math.prod(taps) == 1 and all(
        part.start >= 0 and part.stop <= n for part, n in zip(region, x.shape, strict=False)
    ):
        pixels = x[region][:, *(slice(None, None, slide.stride) for slide in slides)]
        matmul.dense(step, epilogue, pixels, kernel.reshape(inputs, outputs))
        return "matmul"
    width = epilogue.out.shape[-2]
    cost = _im2col_cost(epilogue.out.size // outputs, kernel.shape, slides, 1)
    if step.may_approximate and WORTHWHILE * cost > winograd_choice.FIXED_NANOSECONDS:
        costs = {
            n: _im2col_cost(epilogue.out.size // outputs, kernel.shape, slides, n)
            for n in range(2, 33)
            if width % n == 0
        }
        run = min(costs, key=costs.__getitem__, default=1)
        run_cost = costs.get(run, cost) + winograd_choice.FIXED_NANOSECONDS
        if choice := winograd_choice.choose(x, kernel, slides, epilogue.out.shape, min(WORTHWHILE * cost, run_cost)):
            winograd.winograd(step, epilogue, x, kernel, slides, choice)
            return "winograd"
        if run_cost < WORTHWHILE * cost:
            _im2col_in_runs(step, epilogue, x, kernel, slides, run)
            return "wide im2col"
    _im2col(step, epilogue, x, kernel, slides, 1)
    return "im2col"


def _depthwise(step: Step, epilogue: Epilogue, x: Array, kernel: Array, slides: Sequence[AxisWindow]) -> str:
    limit = WORTHWHILE * depthwise.cost(epilogue, kernel)
    if step.may_approximate and (choice := winograd_choice.choose(x, kernel, slides, epilogue.out.shape, limit)):
        winograd.winograd(step, epilogue, x, kernel, slides, choice)
        return "depthwise winograd"
    depthwise.depthwise(step, epilogue, x, kernel, slides)
    return "depthwise"


def _im2col_cost(pixels: int, kernel: tuple[int, ...], slides: Sequence[AxisWindow], run: int) -> float:
    """The cost when each row of the product gives a run of neighbouring pixels."""
    *taps, inputs, outputs = kernel
    last = slides[-1]
    width = last.taps if run == 1 else last.span(run)
    depth, copies = math.prod(taps[:-1]) * width * inputs, math.prod(taps[:-1])
    gather = depth * ELEMENT_NANOSECONDS + copies * (width if run == 1 and last.dilation > 1 else 1) * RUN_NANOSECONDS
    fetch = matmul.fetch_nanoseconds(depth * outputs * run)
    return pixels / run * gather + matmul.product_nanoseconds(pixels / run, depth, outputs * run) + fetch


def _im2col_in_runs(
    step: Step, epilogue: Epilogue, x: Array, kernel: Array, slides: Sequence[AxisWindow], run: int
) -> None:
    """With few channels, one wide window for a run of pixels fills the vectors, and shares the elements it gathers."""
    last = slides[-1]
    span = (last.taps - 1) * last.dilation + 1
    wide = AxisWindow(last.first, last.stride * run, (run - 1) * last.stride + span)
    banded = np.zeros((*kernel.shape[:-3], wide.taps, kernel.shape[-2], run, kernel.shape[-1]), kernel.dtype)
    for pixel in range(run):
        banded[..., pixel * last.stride : pixel * last.stride + span : last.dilation, :, pixel, :] = kernel
    runs = epilogue.viewed(lambda array: view_as(array, *array.shape[:-2], -1, run, array.shape[-1]))

    def repair(lane: Lane, region: Region, result: Array) -> None:
        pixels = (*region[:-1], slice(region[-1].start * run, region[-1].stop * run))
        accuracy_fallback.after_zero_taps(lane, x, kernel, slides, pixels, result.reshape(*extent(pixels), -1))

    _im2col(step.part(run), runs, x, banded.reshape(*banded.shape[:-2], -1), [*slides[:-1], wide], 1, repair)


def _im2col(
    step: Step,
    epilogue: Epilogue,
    x: Array,
    kernel: Array,
    slides: Sequence[AxisWindow],
    groups: int,
    repair: Callable[[Lane, Region, Array], None] | None = None,
) -> None:
    leading, depth, outputs = epilogue.out.shape[: x.ndim - 1], math.prod(kernel.shape[:-1]), kernel.shape[-1]
    pixels, columns = math.prod(leading), outputs // groups
    cost = groups * (matmul.product_nanoseconds(pixels, depth, columns) + pixels * depth * ELEMENT_NANOSECONDS)
    cost += matmul.fetch_nanoseconds(kernel.size)
    if groups == 1 and epilogue.out.ndim == x.ndim and matmul.shares_columns(step, pixels, depth, outputs):
        for part, owned in step.by_channels(outputs, cost):
            _im2col(part, epilogue.channels(owned), x, kernel[..., owned], slides, 1)
        return
    by_group = (groups, depth, columns)
    panels = matmul.pack(step, by_group, pixels, lambda: kernel.reshape(depth, groups, columns).swapaxes(0, 1))
    for lane, region in step.with_calls(2).tiles(leading, matmul.tile_rows(depth * groups, outputs), cost):
        tile = epilogue[region]
        result = tile.buffer(lane)
        view = patches(padded(lane, x, reach(slides, region)), slides)
        view = np.moveaxis(view_as(view, *view.shape[:-1], groups, -1), -2, 0) if groups > 1 else view[None]
        rows = matmul.gather_rows(lane, view, (groups, -1, depth))
        matmul.multiply(lane, rows, panels, result.reshape(-1, groups, columns).swapaxes(0, 1))
        if repair:
            repair(lane, region, result)
        tile.finish(lane, result)
