"""Each operator, on awkward shapes and in each of its dtypes, against NumPy."""

import zlib
from itertools import groupby

import numpy as np
import operator_cases
import pytest
from helpers import relative_rms
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow.ops import OPERATORS

# The RMS errors that the manual promises.
TOLERANCE = {"float16": 2e-3, "float32": 1e-5}
# Around a line, six workers, a word of two halves, and the tiles.
SHAPES = [(), (1,), (7,), (1473,), (17, 1), (5, 33), (37, 101), (3, 1, 16), (2, 7, 19), (2, 3, 1, 5, 6)]
WIDE = ("float16", "float32", "int32", "bool")  # test_narrow_types.py has the others
CASES = [(name, dtype) for name in operator_cases.CASES for dtype in OPERATORS[name].dtypes if dtype in WIDE]


def draw(rng, shape, dtype):
    values = 3 * rng.standard_normal(shape)
    return np.asarray(values > 0 if dtype == "bool" else values).astype(dtype)


def converted(arguments, convert):
    """With `convert` applied to each array, and to the class that stands for the graph."""
    return [
        converted(each, convert)
        if isinstance(each, list)
        else convert(each)
        if each is ipu.Graph or isinstance(each, np.ndarray | np.generic)
        else each
        for each in arguments
    ]


def wide(array):
    return array.astype(np.float64) if array is not ipu.Graph and array.dtype.kind == "f" else array


def flattened(results):
    if not isinstance(results, list | tuple):
        return [results]
    return [result for part in results for result in flattened(part)]


def check(cases, tiles, computed):
    """Many trials share a graph, since a build costs more than an operator. `computed` operands have a layout."""
    g, inputs, expected = ipu.Graph(), {}, {}

    def tensor(array):
        if array is ipu.Graph:
            return g
        inputs[name := f"x{len(inputs)}"] = np.asarray(array)
        given = g.input(name, array.shape, array.dtype)
        return ipu.ops.maximum(given, given) if computed else given

    for name, dtype, shape in cases:
        case, label = operator_cases.CASES[name], f"{name} of {dtype}{list(shape)}"
        arguments = case.arguments(draw(np.random.default_rng(zlib.crc32(label.encode())), shape, dtype))
        results = flattened(OPERATORS[name](*converted(arguments, tensor)))
        with np.errstate(all="ignore"):
            references = flattened(case.reference(*converted(arguments, wide)))
        for number, (result, reference) in enumerate(zip(results, references, strict=True)):
            g.output(f"{label}, result {number}", result)
            expected[f"{label}, result {number}"] = np.asarray(reference)

    result = ipu.Pipeline(g, inputs, tiles=tiles).run()
    for label, actual in result.outputs.items():
        reference = expected[label]
        assert actual.shape == reference.shape, label
        assert (actual.dtype.kind == "f") == (reference.dtype.kind == "f"), label
        if actual.dtype.kind != "f":
            assert_array_equal(actual, reference, label)
            continue
        finite = np.isfinite(reference)
        assert_array_equal(actual[~finite], reference[~finite], label)
        if reference[finite].any():
            assert relative_rms(actual[finite], reference[finite]) <= TOLERANCE[actual.dtype.name], label
        else:
            assert not actual[finite].any(), label
    assert result.check.passed is not False, result.check.reason


@pytest.mark.parametrize("batch", range(4))
def test_each_operator_once(batch):
    """The dtypes and the shapes take turns."""
    cases = []
    for number, (name, own) in enumerate(groupby(CASES, key=lambda case: case[0])):
        dtypes = [dtype for _, dtype in own]
        cases.append((name, dtypes[number % len(dtypes)], SHAPES[3 + number % 7]))
    check(cases[batch::4], tiles=5, computed=batch // 2)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_on_every_awkward_shape(name, dtype):
    tiles, computed = [(1, False), (7, True), (64, False), (67, True)][zlib.crc32((name + dtype).encode()) % 4]
    check([(name, dtype, shape) for shape in SHAPES], tiles, computed)
