"""The library against NumPy and SciPy in double precision."""

import numpy as np
import pytest
from scipy import special, stats

import ipuflow as ipu

SPECIAL = [0, 1, -1, 2, -2, 3, -3, 0.5, np.inf, -np.inf, np.nan]
# With the worst error allowed, in units in the last place of a single. A half is allowed 1.5, or none if this is 0.
UNARY = {
    "exp": (np.exp, 1),
    "exp2": (np.exp2, 1),
    "log": (np.log, 1),
    "log2": (np.log2, 1),
    "sqrt": (np.sqrt, 1),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 1),
    "tanh": (np.tanh, 1),
    "sigmoid": (special.expit, 3),
    "erf": (special.erf, 4),
    "erfc": (special.erfc, 6),
    "sin": (np.sin, 3),
    "cos": (np.cos, 3),
    **{name: (getattr(np, name), 0) for name in ("floor", "ceil", "trunc", "rint")},
}
BINARY = {
    "x[i] ** y[i]": (np.power, 4),
    "x[i] % y[i]": (np.remainder, 1),
    "x[i] // y[i]": (np.floor_divide, 2),
    "x[i] / y[i]": (np.divide, 1),
    "maximum(x[i], y[i])": (np.maximum, 0),
    "minimum(x[i], y[i])": (np.minimum, 0),
    "copysign(x[i], y[i])": (np.copysign, 0),
    **{f"x[i] ** {n}": (lambda x, y, n=n: x**n, 4) for n in (0, 3, -1, -2.5)},
}

tile = pytest.fixture(scope="module")(lambda: ipu.sim.Tile())


def evaluate(tile, formula, x, y=None, overflow="saturate"):
    arrays = f"out: Out[{x.dtype}], x: In[{x.dtype}], y: In[{x.dtype}]"
    out = np.zeros_like(x)
    ipu.kernel(f"def k({arrays}):\n for i in parallel({len(x)}): out[i] = {formula}").run(
        tile, out, x, x if y is None else y, overflow=overflow
    )
    return out


def samples(dtype, rng):
    """Every half; or singles of every size, but for those so small that a result may be flushed."""
    if dtype == "float16":
        return np.arange(1 << 16).astype(np.uint16).view(dtype)
    anything = rng.integers(0, 1 << 32, 6000).astype(np.uint32).view(dtype)
    near_zeros = np.float32(np.arange(-4000, 4000) * (np.pi / 2))
    scaled = rng.standard_normal(12000) * np.repeat([0.3, 4, 40, 5000], 3000)
    return np.concatenate([anything[~(abs(anything) < 1e-30)], near_zeros, scaled, SPECIAL]).astype(dtype)


def assert_close(actual, expected, units):
    limits, actual = np.finfo(actual.dtype), actual.astype(np.float64)
    if limits.bits == 16:  # halves saturate
        actual, expected, units = *np.clip([actual, expected], -65504, 65504), units and 1.5
    expected = np.where(abs(expected) > limits.max, expected * np.inf, expected)
    unit = np.spacing(np.minimum(abs(expected), float(limits.max) * 0.9).astype(limits.dtype)).astype(np.float64)
    flushed = (limits.bits == 32) & (abs(expected) < 2 * limits.tiny) & (abs(actual) < 2 * limits.tiny)
    is_right = (actual == expected) | (np.isnan(actual) & np.isnan(expected)) | (abs(actual - expected) <= units * unit)
    wrong = np.flatnonzero(~is_right & ~flushed)[:5]
    assert not len(wrong), (wrong, actual[wrong], expected[wrong])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", UNARY)
def test_unary(name, dtype, tile, rng):
    function, units = UNARY[name]
    with np.errstate(all="ignore"):
        x = samples(dtype, rng)
        assert_close(evaluate(tile, f"{name}(x[i])", x), function(x.astype(np.float64)), units)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("formula", BINARY)
def test_binary(formula, dtype, tile, rng):
    function, units = BINARY[formula]
    with np.errstate(all="ignore"):
        x = [rng.choice(samples(dtype, rng), 1500), 1 + 0.2 * rng.standard_normal(1500), np.repeat(SPECIAL, 11)]
        y = [np.round(rng.standard_normal(1500) * 16) / 4, 200 * rng.standard_normal(1500), np.tile(SPECIAL, 11)]
        x, y = np.concatenate(x).astype(dtype), np.concatenate(y).astype(dtype)
        assert_close(evaluate(tile, formula, x, y), function(x.astype(np.float64), y.astype(np.float64)), units)


@pytest.mark.parametrize("name", UNARY)
def test_a_function_of_halves_raises_no_error_where_its_result_fits(name, tile, rng):
    function, units = UNARY[name]
    with np.errstate(all="ignore"):
        x = samples("float16", rng)[::7]
        x = x[np.isfinite(x) & (abs(function(x.astype(np.float64))) < 65000)]
        assert_close(evaluate(tile, f"{name}(x[i])", x, overflow="raise"), function(x.astype(np.float64)), units)


def test_results_that_should_be_exact(tile):
    zero = np.zeros(2, np.float32)
    assert [evaluate(tile, f"{name}(x[i])", zero)[0] for name in ("cos", "erfc", "sin", "sigmoid")] == [1, 1, 0, 0.5]
    assert list(evaluate(tile, "x[i] ** y[i]", np.float32([2, 10, 9]), np.float32([10, 3, 0.5]))) == [1024, 1000, 3]


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
@pytest.mark.parametrize("divisor", ["y[i]", "1", "7", "16", "641", "1000000007"])
def test_integer_division(divisor, dtype, tile, rng):
    x, y = rng.integers(0, 1 << 32, (2, 4000)).astype(dtype) >> rng.integers(0, 32, (2, 4000)).astype(dtype)
    edges = np.array([0, 1, -1, 2**31 - 1, -(2**31), 2**31 - 2, 6, -7]).astype(dtype)
    x[:64], y[:64] = np.repeat(edges, 8), np.tile(edges, 8)
    by = y if divisor == "y[i]" else np.array(int(divisor), dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(evaluate(tile, f"x[i] // {divisor}", x, y), x // by)
        np.testing.assert_array_equal(evaluate(tile, f"x[i] % {divisor}", x, y), x % by)


@pytest.mark.parametrize(("largest", "divisor"), [(65535, 3), (65535, 7), (4095, 1000), (131071, 6), (131071, 14)])
def test_division_of_a_small_number_at_every_value(largest, divisor, tile):
    x = np.arange(max(0, largest - 60000), largest + 1, dtype=np.int32)
    np.testing.assert_array_equal(evaluate(tile, f"(x[i] & {largest}) // {divisor}", x), x // divisor)


def test_integer_powers(tile, rng):
    x, y = rng.integers(-9, 10, 500, np.int32), rng.integers(0, 40, 500, np.int32)
    np.testing.assert_array_equal(evaluate(tile, "x[i] ** y[i]", x, y), x**y)
    np.testing.assert_array_equal(evaluate(tile, "x[i] ** 13", x), x**13)


def draws(tile, type, function, seeding):
    out = np.zeros(24000, "float16" if "16" in type else "float32")
    count = len(out) // int(type[-1] if "v" in type else 1)
    text = f"def k(out: Out[{type}]):\n {seeding}\n for i in parallel({count}): out[i] = {function}({type})"
    ipu.kernel(text).run(tile, out)
    return out


@pytest.mark.parametrize("type", ["float32", "f32v2", "f32v4", "float16", "f16v2", "f16v4"])
def test_random_numbers_have_their_distributions(type, tile):
    uniform, normal = (draws(tile, type, function, "seed(5, 0)") for function in ("uniform", "normal"))
    assert uniform.min() >= 0
    assert uniform.max() < 1
    assert stats.kstest(uniform.astype(float), "uniform").pvalue > 1e-3
    assert stats.kstest(normal.astype(float), "norm").pvalue > 1e-3
    for lag in (1, 2, 4):  # neighbours come from other lanes and other workers
        assert abs(np.corrcoef(normal[lag:], normal[:-lag])[0, 1]) < 4 / np.sqrt(len(normal))


def test_a_seed_repeats_and_streams_differ(tile):
    first, again, *others = (
        draws(tile, "f32v2", "uniform", f"seed({each})") for each in ("1, 0", "1, 0", "1, 1", "2, 0")
    )
    np.testing.assert_array_equal(first, again)
    for other in others:
        assert np.isin(other, first).mean() < 0.01  # by chance, 24,000 in 2 ** 23


def test_tiles_draw_different_numbers_from_one_seed():
    chip = ipu.sim.Chip()
    first, second = (draws(chip.tile(number), "f32v2", "uniform", "seed(1)") for number in (0, 700))
    assert np.isin(second, first).mean() < 0.01
