"""Fourier transforms, and the front ends of audio models."""

import math

import numpy as np

from tf2ir.frontend.building import fft
from tf2ir.frontend.building.builder import EagerBuilder, FoldingBuilder
from tf2ir.frontend.building.operands import MAX_LIST_LENGTH, dim_list, limit_pieces, require_rank, scalar
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Dim, Node
from tf2ir.ir.dims import maximum
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term

_RANKS = {"": 1, "2D": 2, "3D": 3}


@translates(*(f"{name}{suffix}" for name in ("FFT", "IFFT") for suffix in _RANKS), complex_too=True)
def transform(b: FoldingBuilder, node: TensorFlowNode, z: Node) -> Node:
    return fft.fft(b, z, range(-_RANKS[node.op.partition("FFT")[2]], 0), inverse=node.op.startswith("I"))


@translates(*(f"{name}{suffix}" for name in ("RFFT", "IRFFT") for suffix in _RANKS), complex_too=True)
def real_transform(b: FoldingBuilder, node: TensorFlowNode, x: Node, fft_length: Node) -> Node:
    lengths = dim_list(b, fft_length, "fft_length", _RANKS[node.op.partition("FFT")[2]])
    is_inverse = node.op.startswith("I")
    if node.flag("_ignores_length", False) and x.rank:  # The reader of TensorFlow.js sets it.
        implied = maximum(x.shape[-1], 2 * x.shape[-1] - 2) if is_inverse else x.shape[-1]
        b.guards.equal(
            lengths[0], implied, "fft_length, which TensorFlow.js ignores, and the length that the data gives"
        )
    return (fft.inverse_rfft if is_inverse else fft.rfft)(b, x, lengths)


@translates("AudioSpectrogram")
def spectrogram(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    """In float64, as in TensorFlow: a logarithm comes next, and would show the noise of float32 in quiet bins."""
    require_rank(x, 2, "the samples")
    size, stride = node.integer("window_size"), node.integer("stride")
    require(2 <= size <= MAX_LIST_LENGTH and stride >= 1, f"window_size {size} or stride {stride} is out of range")
    count, length = maximum((x.shape[0] - size) // stride + 1, 0), 1 << (size - 1).bit_length()
    indices = b.add(b.mul(b.positions(count, 0, 2), stride), b.positions(size, 1, 2))
    frames = b.gather(b.cast(b.transpose(x, (1, 0)), np.float64), indices, 1)
    windowed = b.pad_axis(b.mul(frames, b.constant(np.hanning(size + 1)[:-1])), 2, (0, length - size))
    power = b.cast(fft.squared_magnitude(b, fft.rfft(b, windowed, [length])), np.float32)
    return power if node.flag("magnitude_squared", False) else b.elementwise("sqrt", power)


@translates("Mfcc")
def cepstrum(b: FoldingBuilder, node: TensorFlowNode, power: Node, sample_rate: Node) -> Node:
    require_rank(power, 3, "the spectrogram")
    require_rank(sample_rate, 0, "the sample rate")
    low, high = node.number("lower_frequency_limit", 20.0), node.number("upper_frequency_limit", 4000.0)
    channels, kept = node.integer("filterbank_channel_count", 40), node.integer("dct_coefficient_count", 13)
    require(0 <= low < high < math.inf, f"the frequency limits {low} and {high} must rise from 0 or more")
    require(
        1 <= kept <= limit_pieces(channels, "the channel count"), f"{channels} channels cannot give {kept} coefficients"
    )
    bins = power.shape[2]
    b.guards.at_least(bins, 2, "the count of frequencies")
    is_known = sample_rate.constant is not None and isinstance(bins, int) and bins * channels <= 1 << 24
    bank = _mel_weights(EagerBuilder() if is_known else b, sample_rate, bins, low, high, channels)
    energies = b.dot(b.elementwise("sqrt", power), bank if bank.constant is None else b.constant(bank.constant))
    waves = np.cos(np.outer(np.arange(channels) + 0.5, np.arange(kept)) * np.pi / channels) * math.sqrt(2 / channels)
    return b.dot(b.elementwise("log", b.elementwise("max", energies, 1e-12)), b.constant(waves, np.float32))


def _mel_weights(b: FoldingBuilder, sample_rate: Node, bins: Dim, low: float, high: float, channels: int) -> Node:
    """Triangles that are evenly spaced in mels, as `[bins, channels]`."""
    spacing = Term(b, scalar(b, sample_rate, np.float64)) * 0.5 / Term.of_size(b, bins - 1, np.float64)
    number = Term(b, b.positions(bins, 0, 2, np.float64))
    first, last = (low / spacing + 1.5).apply("floor"), (high / spacing).apply("floor")
    # TensorFlow gives no result past the highest bin. Reading a table at `last` fails there.
    last = Term(b, b.gather(number.node, last.astype(np.int64).node, 0))
    edges = np.linspace(math.log1p(low / 700), math.log1p(high / 700), channels + 2)
    distance = abs((number * spacing / 700).apply("log1p") - b.constant(edges[1:-1])) / (edges[1] - edges[0])
    return ((number >= first) & (number <= last)).choose((1 - distance).apply("max", 0), 0).astype(np.float32).node
