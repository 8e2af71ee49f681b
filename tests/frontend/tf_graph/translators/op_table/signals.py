"""Fourier transforms, complex tensors and audio."""

import tensorflow as tf

from tests.frontend.tf_graph.translators.op_table.rows import (
    ROWS,
    below,
    row,
)
from tests.support.tensorflow_graphs import op


def on_complex(name, function, dtypes="f32"):
    def parts(x, y):
        results = tf.nest.flatten(function(tf.complex(x, y)))
        return [tf.stack([tf.math.real(z), tf.math.imag(z)]) if z.dtype.is_complex else z for z in results]

    row(name, parts, ROWS, ROWS, dtypes=dtypes)


for suffix, lengths in ("", [5]), ("2D", [4, 6]), ("3D", [2, 3, 5]):
    on_complex(f"FFT{suffix}", lambda z, suffix=suffix: [op(f"FFT{suffix}", z), op(f"IFFT{suffix}", z)])
    on_complex(
        f"RFFT{suffix}",
        lambda z, suffix=suffix, n=lengths: [
            y := op(f"RFFT{suffix}", tf.math.real(z), n),
            op(f"IRFFT{suffix}", y * y, n),
        ],
    )
on_complex("FFT in float64", lambda z: [tf.signal.fft(z), tf.signal.irfft(z)], "f64")
on_complex("ComplexAbs", lambda z: [tf.abs(z), tf.abs(z * 1e25), tf.abs(z * 0), tf.math.angle(z), tf.math.conj(z)])
on_complex(
    "complex arithmetic",
    lambda z: [z * z - z / (z + (1 + 2j)), tf.exp(-z), tf.sin(z), tf.cos(z), tf.square(z), tf.reduce_mean(z, 1)],
)
on_complex("complex products", lambda z: [tf.matmul(z, z, adjoint_a=True), tf.matmul(z[0], z[1], transpose_b=True)])
on_complex("complex casts", lambda z: [tf.cast(tf.cast(z, tf.float32), tf.complex128), tf.cast(z, tf.complex128)])
on_complex(
    "complex movement",
    lambda z: [
        tf.signal.fftshift(z),
        tf.concat(tf.split(z, 2, -1), 1)[..., -1],
        tf.pad(tf.transpose(z), [[1, 0]] * 3),
        tf.shape(z),
    ],
)


def short_time(x):
    spectrum = tf.signal.stft(tf.tile(x, [1, 9]), 12, 5, 16, pad_end=True)
    return tf.abs(spectrum), tf.signal.inverse_stft(spectrum, 12, 5, 16), tf.signal.dct(x, norm="ortho")


row("stft", short_time, "T[n,w]")


def audio(x):
    samples = tf.tile(x, [tf.shape(x)[0], 1]) * tf.sin(tf.range(tf.cast(tf.shape(x)[0] ** 2, tf.float32)))[:, None]
    power = op("AudioSpectrogram", samples, window_size=30, stride=7, magnitude_squared=True)
    rate = 8000 + 1000 * below(x[0, 0], 8)
    cepstra = [op("Mfcc", power, r, filterbank_channel_count=6, dct_coefficient_count=4) for r in (16000, rate)]
    return [power, op("AudioSpectrogram", samples, window_size=16, stride=9), *cepstra]


row("AudioSpectrogram and Mfcc", audio, "T[w,2]", tolerance=1e-4)
