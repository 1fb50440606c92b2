"""`tf.signal` and `tf.audio`: inverses, static shapes and errors."""

import io
import wave

import numpy as np
import pytest
from helpers import assert_close, random
from op_cases import weighted_total
from test_ops import assert_numerically_right

import thalweg as tf

s = tf.signal


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_transforms_over_any_axes_match_numpy(name, norm):
    x = random(3, 4, 5, dtype="float64")
    x = tf.constant(x if name == "rfft" else x + 1j * x[::-1])
    ours, theirs = getattr(s, f"{name}nd"), getattr(np.fft, f"{name}n")
    assert_close(ours(x, norm=norm), theirs(x, norm=norm))
    assert_close(ours(x, [3, 6], [2, 0], norm), theirs(x, [3, 6], [2, 0], norm))


def test_real_transforms_have_gradients_when_they_cut_their_input():
    def total(x):
        spectrum = s.rfft3d(x, [2, 4, 3])
        return weighted_total([spectrum, s.irfft2d(spectrum, [3, 2]), s.irfft(spectrum, [7])])

    assert_numerically_right(total, [random(3, 3, 5, dtype="float64")])


def test_transforms_are_undone_by_their_inverses():
    x = random(2, 64, dtype="float64")
    spectra = s.stft(x, 12, 4)
    restored = s.inverse_stft(spectra, 12, 4, window_fn=s.inverse_stft_window_fn(4))
    assert_close(restored[:, 12:-12], x[:, 12:-12])
    assert_close(s.inverse_mdct(s.mdct(x, 16))[:, 8:-8], x[:, 8:-8])
    assert_close(s.idct(s.dct(x, axis=0, norm="ortho"), axis=0, norm="ortho"), x)


@pytest.mark.parametrize(
    ("function", "given", "expected"),
    [
        (lambda x: s.stft(x, 255, 128), [None, 16000], [None, 124, 129]),
        (lambda x: s.stft(x, 256, 128, pad_end=True), [3, None], [3, None, 129]),
        (lambda x: s.frame(x, 4, 2, True, axis=1), [None, 9, 3], [None, 5, 4, 3]),
        (lambda x: s.overlap_and_add(x, 2), [None, 5, 4], [None, 12]),
        (lambda x: s.inverse_stft(s.stft(x, 6, 2), 6, 2), [None, 12], [None, 12]),
        (s.mfccs_from_log_mel_spectrograms, [None, None, 80], [None, None, 80]),
        (lambda x: s.dct(x, 3), [None, 7], [None, 7]),
        (lambda x: s.mdct(x, 8), [None, 16], [None, 3, 4]),
        (s.fftshift, [None, 7], [None, 7]),
    ],
)
def test_static_shapes(function, given, expected):
    traced = tf.function(function).get_concrete_function(tf.TensorSpec(given))
    assert traced.structured_outputs.shape == expected


def test_a_signal_of_unknown_rank_has_a_spectrogram(tier):
    def round_trip(x):
        return s.inverse_stft(s.stft(x, 6, 2, pad_end=True), 6, 2)

    x = random(2, 12)
    assert_close(tf.function(round_trip, input_signature=[tf.TensorSpec(None)])(x), round_trip(x))


def test_the_gradient_of_frames_is_dense():
    x = tf.Variable(tf.ones(5))
    with tf.GradientTape() as tape:
        frames = s.frame(x, 3, 2, axis=0)
    assert_close(tape.gradient(frames, x), np.float32([1, 1, 2, 1, 1]))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: s.rfft([1j]), ValueError, "float32 or float64"),
        (lambda: s.fft2d([1j]), tf.errors.InvalidArgumentError, "rank of 2"),
        (lambda: s.frame([1.0], 2, 0), tf.errors.InvalidArgumentError, "frame_step"),
        (lambda: s.dct([1.0, 2.0], 5), ValueError, "type"),
        (lambda: s.mdct([1.0] * 12, 6), ValueError, "multiple of 4"),
        (lambda: s.hann_window(4, dtype=tf.int32), ValueError, "floating"),
        (lambda: s.linear_to_mel_weight_matrix(sample_rate=4000), ValueError, "upper_edge_hertz"),
    ],
)
def test_errors_name_the_argument(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_wav_files_round_clip_and_extend():
    contents = tf.audio.encode_wav([[0.5, -2.0], [1.5 / 2**15, 1.0]], 8000)
    audio, rate = tf.audio.decode_wav(contents, desired_channels=3, desired_samples=3)
    expected = np.float32([[16384, -32768, -32768], [2, 32767, 32767], [0, 0, 0]]) / 2**15
    np.testing.assert_array_equal(audio, expected)
    assert_close(rate, np.int32(8000))
    mono = tf.function(tf.audio.decode_wav).get_concrete_function(contents, 1)
    assert mono.structured_outputs.audio.shape == [None, 1]


def test_damaged_and_unsupported_wav_files_are_refused():
    whole = tf.audio.encode_wav(np.zeros((4, 1), "float32"), 8000).numpy()
    for end in range(len(whole)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="WAV"):
            tf.audio.decode_wav(whole[:end])
    narrow = io.BytesIO()
    with wave.open(narrow, "wb") as file:
        file.setparams((1, 1, 8000, 0, "NONE", ""))
    with pytest.raises(tf.errors.InvalidArgumentError, match="8-bit"):
        tf.audio.decode_wav(narrow.getvalue())
