"""Plain loops: the definitions that convs and pools are compared with. They share no code with the product."""

import itertools

import numpy as np


def conv_loop(data, kernel, strides, pads, dilations=None, input_dilations=None, groups=1, batch_groups=1):
    """Correlate data [N, ..., C] with a kernel [..., C/groups, O], in float64."""
    rank = data.ndim - 2
    dilations, input_dilations = dilations or [1] * rank, input_dilations or [1] * rank
    lengths, size = data.shape[1:-1], kernel.shape[:-2]
    counts = [
        max(((n and (n - 1) * u + 1) + low + high - (k - 1) * d - 1) // s + 1, 0)
        for n, k, s, (low, high), d, u in zip(lengths, size, strides, pads, dilations, input_dilations, strict=True)
    ]
    batch, (inputs, outputs) = len(data) // batch_groups, kernel.shape[-2:]
    block = outputs // (groups * batch_groups)
    result = np.zeros((batch, *counts, outputs))
    for cell, tap in itertools.product(np.ndindex(*counts), np.ndindex(*size)):
        places = [j * s + t * d - low for j, t, s, d, (low, _) in zip(cell, tap, strides, dilations, pads, strict=True)]
        if any(p % u or not 0 <= p // u < n for p, u, n in zip(places, input_dilations, lengths, strict=True)):
            continue
        pixel = data[:, *(p // u for p, u in zip(places, input_dilations, strict=True))].astype(np.float64)
        for g in range(groups * batch_groups):
            part = pixel[g * batch : (g + 1) * batch] if batch_groups > 1 else pixel[:, g * inputs : (g + 1) * inputs]
            owned = slice(g * block, (g + 1) * block)
            result[:, *cell, owned] += part @ kernel[*tap, :, owned]
    return result


def transposed_conv_loop(data, kernel, lengths, strides, low_pads, dilations, groups=1):
    """The adjoint of `conv_loop`: scatter data [N, ..., O] through a kernel [..., C/groups, O] to `lengths`."""
    inputs, outputs = kernel.shape[-2:]
    block = outputs // groups
    result = np.zeros((len(data), *lengths, inputs * groups))
    for cell, tap in itertools.product(np.ndindex(*data.shape[1:-1]), np.ndindex(*kernel.shape[:-2])):
        places = [j * s + t * d - low for j, t, s, d, low in zip(cell, tap, strides, dilations, low_pads, strict=True)]
        if all(0 <= p < n for p, n in zip(places, lengths, strict=True)):
            for g in range(groups):
                owned = slice(g * block, (g + 1) * block)
                part = data[:, *cell, owned].astype(np.float64) @ kernel[*tap, :, owned].T
                result[:, *places, g * inputs : (g + 1) * inputs] += part
    return result


def pool_loop(data, combine, size, strides, pads):
    """Apply `combine` (np.max or np.mean) to the real elements of each window of data [N, ..., C]."""
    lengths = data.shape[1:-1]
    counts = [(n + sum(pad) - k) // s + 1 for n, k, s, pad in zip(lengths, size, strides, pads, strict=True)]
    result = np.zeros((len(data), *counts, data.shape[-1]))
    for cell in np.ndindex(*counts):
        starts = [j * s - low for j, s, (low, _) in zip(cell, strides, pads, strict=True)]
        window = data[:, *(slice(max(start, 0), start + k) for start, k in zip(starts, size, strict=True))]
        result[:, *cell] = combine(window, axis=tuple(range(1, data.ndim - 1)))
    return result


def same_pads_loop(length, kernel, stride, dilation=1):
    """TensorFlow's SAME pads."""
    total = max((-(-length // stride) - 1) * stride + (kernel - 1) * dilation + 1 - length, 0)
    return total // 2, total - total // 2
