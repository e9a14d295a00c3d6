"""Each operator on the 8-bit and 16-bit types, against NumPy."""

import ml_dtypes
import numpy as np
import operator_cases
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ipuflow as ipu
from ipuflow.ir.evaluate import evaluate
from ipuflow.ops import OPERATORS

FLOAT8 = np.dtype(ml_dtypes.float8_e4m3fnuz)
COLLECTIVES = ("all_gather", "all_reduce", "reduce_scatter")  # which NumPy cannot evaluate for one replica alone


def mapped(arguments, convert):
    """With `convert` applied to each array, and to the class that stands for the graph."""
    if isinstance(arguments, list):
        return [mapped(argument, convert) for argument in arguments]
    return convert(arguments) if arguments is ipu.Graph or isinstance(arguments, np.ndarray | np.generic) else arguments


def flattened(results):
    return [leaf for part in results for leaf in flattened(part)] if isinstance(results, list | tuple) else [results]


def add_case(g, inputs, name, dtype, rng):
    """Apply an operator to values from all of an integer type's range, and give NumPy's results by output."""
    if dtype == FLOAT8:
        x = (3 * rng.standard_normal((3, 19))).astype(dtype).astype(np.float16)
    else:
        x = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (3, 19), dtype, endpoint=True)

    if "prod" in name:  # a product that does not fit in 32 bits is an error
        x = x[:2, :2] // 2 if dtype.itemsize == 1 else x[:2, :2] // 512

    def narrowed(array):
        return array.astype(dtype) if array is not ipu.Graph and array.dtype == x.dtype else array

    def tensor(array):
        if array is ipu.Graph:
            return g
        inputs[key := f"x{len(inputs)}"] = np.asarray(array)
        return g.input(key, array.shape, array.dtype)

    def widened(array):
        return array.astype(np.float64) if array is not ipu.Graph and array.dtype == FLOAT8 else array

    case = operator_cases.CASES[name]
    arguments = mapped(list(case.arguments(x)), narrowed)
    results = flattened(OPERATORS[name](*mapped(arguments, tensor)))
    with np.errstate(all="ignore"):
        references = flattened(case.reference(*mapped(arguments, widened)))
    for number, result in enumerate(results):
        g.output(f"{name} {number}", result)
    return {f"{name} {number}": np.asarray(reference) for number, reference in enumerate(references)}


def assert_right(actual, dtype, expected, label):
    if expected.dtype.kind == "f":
        scale = np.abs(expected).max(initial=0, where=np.isfinite(expected))
        assert_allclose(actual.astype(float), expected, rtol=2e-3, atol=2e-3 * scale, err_msg=label)
    else:
        assert_array_equal(actual, expected, label)
        assert dtype == (expected.dtype if expected.itemsize < 4 else np.int32), label


def names_for(dtype):
    wide = "float16" if dtype == FLOAT8 else "int32"
    return [name for name in operator_cases.CASES if wide in OPERATORS[name].dtypes and name not in COLLECTIVES]


@pytest.mark.parametrize("dtype", [np.dtype("int8"), np.dtype("uint8"), np.dtype("int16"), FLOAT8], ids=str)
def test_each_operator_means_what_numpy_does(rng, dtype):
    for name in names_for(dtype):
        g = ipu.Graph()
        inputs = {}
        expected = add_case(g, inputs, name, dtype, rng)
        for label, value in evaluate(g.traced().computation, inputs).items():
            assert_right(value.array, g.tensor(label).dtype, expected[label], label)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.dtype("int8"), FLOAT8], ids=str)
def test_each_operator_on_the_chip(rng, dtype):
    g = ipu.Graph()
    inputs = {}
    expected = {}
    for name in names_for(dtype):
        # Attention rounds its weights to FP8, so its test is with those of the FP8 products.
        if dtype.name in OPERATORS[name].dtypes and name != "attention":
            expected |= add_case(g, inputs, name, dtype, rng)
    result = ipu.Pipeline(g, inputs, tiles=5).run()
    for label, actual in result.outputs.items():
        assert_right(actual, actual.dtype, expected[label], label)
    assert result.check.passed, result.check.reason
