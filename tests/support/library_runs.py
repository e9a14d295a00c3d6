"""Running the numerical library's routines on the simulator."""

import numpy as np

import ipuflow as ipu


def pipeline_of(function, *arrays, tiles, **how):
    g = ipu.Graph()
    inputs = {f"x{number}": array for number, array in enumerate(arrays)}
    results = function(*(g.input(name, array.shape, array.dtype) for name, array in inputs.items()))
    for number, result in enumerate(results if isinstance(results, list | tuple) else [results]):
        g.output(f"y{number}", result)
    return ipu.Pipeline(g, inputs, tiles=tiles, **how)


def on_chip(function, *arrays, tiles, is_comparable=True):
    """The results. Unless they are ill-conditioned or not unique, the check stage must have passed them."""
    result = pipeline_of(function, *arrays, tiles=tiles).run()
    assert result.check.passed if is_comparable else result.check.passed is not False, result.check.reason
    outputs = list(result.outputs.values())
    return outputs[0] if len(outputs) == 1 else outputs


def code_bytes(function, *arrays, tiles):
    """Of the fullest tile's image: its code, its rows for the exchange and its tables."""
    images = pipeline_of(function, *arrays, tiles=tiles).images.compute()
    return max(sum(len(segment.data) for segment in image.segments) for image in images)


def assert_near(actual, expected, tolerance=1e-5):
    """As a share of the largest value. The manual promises 1e-4."""
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()
