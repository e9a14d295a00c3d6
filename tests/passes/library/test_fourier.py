"""The fast Fourier transform, against NumPy's."""

import numpy as np
import pytest
from library_runs import assert_near, code_bytes, on_chip, pipeline_of

import ipuflow as ipu
from ipuflow.ops import fft

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("shape", "tiles"),
    [
        ((13, 120), 2),  # every radix, and whole signals for each worker
        ((2, 3600), 11),  # in four steps
        pytest.param((1,), 1, marks=slow),
        pytest.param((3, 2, 2), 7, marks=slow),
        pytest.param((5, 3**6), 2, marks=slow),
        pytest.param((5**5,), 30, marks=slow),
        pytest.param((2**16,), 67, marks=slow),
    ],
)
def test_both_directions(shape, tiles, rng):
    x = rng.standard_normal((*shape, 2), np.float32)
    signal = x.view(np.complex64)[..., 0].astype(np.complex128)
    results = on_chip(lambda x: [fft.fft(x), fft.ifft(x)], x, tiles=tiles)
    for result, expected in zip(results, [np.fft.fft(signal), np.fft.ifft(signal)], strict=True):
        assert_near(result[..., 0] + 1j * result[..., 1], expected, 1e-6)


@slow
def test_a_convolution_between_other_operators(rng):
    x, y = rng.standard_normal((2, 3, 96), np.float32)

    def convolve(x, y):
        a, b = (fft.fft(ipu.ops.stack([signal, 0 * signal], -1)) for signal in (x, y))
        parts = [a[..., 0] * b[..., 0] - a[..., 1] * b[..., 1], a[..., 0] * b[..., 1] + a[..., 1] * b[..., 0]]
        return fft.ifft(ipu.ops.stack(parts, -1))[..., 0]

    assert_near(on_chip(convolve, x, y, tiles=5), np.fft.ifft(np.fft.fft(x) * np.fft.fft(y)).real)


@slow
def test_other_operators_get_complex_numbers_without_padding(rng):
    """With a line for each number, these would not fit."""
    x = rng.standard_normal((2, 4096, 2), np.float32)
    gains = rng.random((4096, 1), np.float32)
    result = on_chip(lambda x, gains: fft.ifft(fft.fft(x) * gains), x, gains, tiles=2)
    assert_near(result.view(np.complex64), np.fft.ifft(np.fft.fft(x.view(np.complex64), axis=1) * gains, axis=1))


@slow
@pytest.mark.parametrize(("small", "large"), [((2000, 2), (50_000, 2)), ((15, 1000, 2), (100, 1000, 2))])
def test_the_code_hardly_grows_with_the_signals(small, large):
    small, large = (code_bytes(fft.fft, np.ones(shape, np.float32), tiles=7) for shape in (small, large))
    assert large <= 1.5 * small


def test_4096_points_meet_their_target_on_a_tile(rng):
    assert pipeline_of(fft.fft, rng.standard_normal((4096, 2), np.float32), tiles=1).run().cycles <= 400_000


@pytest.mark.parametrize(("shape", "message"), [((1001, 2), "nearest are 1000 and 1024"), ((8, 3), "real and imag")])
def test_other_shapes_are_refused(shape, message):
    with pytest.raises(ipu.Error, match=message):
        fft.ifft(ipu.Graph().input("x", shape, "float32"))
