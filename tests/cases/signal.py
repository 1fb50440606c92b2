"""Fourier and cosine transforms, frames and windows."""

import tensorflow as tf
from op_cases import f, i, without_gradient, z

SMOOTH, KINKS = {}, {}
s = tf.signal


def parts(x):
    return [tf.math.real(x), tf.math.imag(x)]


KINKS["fft"] = (lambda x: [s.fft(x), s.ifft(x), s.fft2d(x), s.ifft3d(x)]), z(2, 3, 4)
SMOOTH["rfft"] = (lambda x: [parts(s.rfft(x, n)) for n in (None, [5], [8])]), f(2, 5)
SMOOTH["rfft2d"] = (lambda x: parts(s.rfft2d(x, [4, 5]))), f(2, 3, 5)
SMOOTH["irfft"] = (
    (lambda x, y: [s.irfft(tf.complex(x, y), n) for n in (None, [7])]),
    f(4),
    f(4) ** 2,
)
KINKS["irfft2d"] = s.irfft2d, z(4, 3)
KINKS["real_resized"] = (
    without_gradient(
        lambda x, y: [s.rfft3d(x, [3, 2, 4]), s.irfft3d(y, [2, 4, 3]), s.irfft(y, [9])]
    ),
    f(2, 3, 5),
    z(2, 3, 4),
)
KINKS["fft_empty"] = without_gradient(lambda x: [s.rfft(x), s.rfft(x, [2])]), f(0, 4)
SMOOTH["shifts"] = (lambda x: [s.fftshift(x), s.ifftshift(x, -1), s.fftshift(x, [0])]), f(4, 3)
SMOOTH["frame"] = (
    lambda x: [s.frame(x, 3, 2), s.frame(x, 4, 3, True, 9), s.frame(x, 2, 1, True, axis=0)],
    f(2, 7),
)
KINKS["frame_short"] = (lambda x: s.frame(x, 5, 2)), i([1, 2, 3])
SMOOTH["overlap_and_add"] = (lambda x: [s.overlap_and_add(x, n) for n in (1, 3, 5)]), f(2, 3, 4)
KINKS["windows"] = (
    lambda n: [
        [
            s.hann_window(size),
            s.hamming_window(size, False),
            s.kaiser_window(size, 3.0),
            s.vorbis_window(size),
            s.kaiser_bessel_derived_window(size + 1),
        ]
        for size in (n, 1, 5)
    ],
    i(6),
)
SMOOTH["stft"] = (lambda x: parts(s.stft(x, 6, 4, pad_end=True))), f(2, 11)
SMOOTH["inverse_stft"] = (
    lambda x: s.inverse_stft(s.stft(x, 6, 2), 6, 2, window_fn=s.inverse_stft_window_fn(2)),
    f(12),
)
for kind in (1, 2, 3, 4):
    SMOOTH[f"dct_{kind}"] = (
        lambda x, kind=kind: [
            s.dct(x, kind),
            s.idct(x, kind, 4, norm="ortho" if kind > 1 else None),
        ],
        f(2, 5),
    )
SMOOTH["mdct"] = (lambda x: [y := s.mdct(x, 8), s.inverse_mdct(y, None, "ortho")]), f(2, 16)
SMOOTH["mfccs"] = s.mfccs_from_log_mel_spectrograms, f(2, 5)
KINKS["mel"] = (lambda rate: s.linear_to_mel_weight_matrix(4, 9, rate, 0.0)), i(8000)
