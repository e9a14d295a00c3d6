"""The 8-bit and 16-bit types on the chip, against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow import ops

FLOAT8S = [np.dtype(ml_dtypes.float8_e4m3fnuz), np.dtype(ml_dtypes.float8_e5m2fnuz)]
INTEGERS = [np.dtype(name) for name in ("int8", "uint8", "int16", "uint16")]


def random_bits(rng, shape, dtype):
    return rng.integers(0, 1 << 8 * dtype.itemsize, shape).astype(f"u{dtype.itemsize}").view(dtype)


def run(function, inputs, tiles):
    """The outputs of `function`, which gives a dict of tensors."""
    g = ipu.Graph()
    tensors = {name: g.input(name, array.shape, array.dtype) for name, array in inputs.items()}
    for name, tensor in function(**tensors).items():
        g.output(name, tensor)
    result = ipu.Pipeline(g, inputs, tiles=tiles).run()
    assert result.check.passed, result.check.reason
    return result.outputs


def assert_same_bits(actual, expected, name):
    assert actual.dtype == expected.dtype, name
    assert_array_equal(actual.view(f"u{actual.itemsize}"), expected.view(f"u{actual.itemsize}"), name)


def saturated(values, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.clip(values.astype(np.float32), -largest, largest).astype(dtype)


@pytest.mark.parametrize("dtype", FLOAT8S, ids=str)
def test_every_float8_value_and_every_half_convert_as_in_ml_dtypes(dtype):
    (other,) = set(FLOAT8S) - {dtype}
    codes = np.arange(256, dtype=np.uint8).view(dtype)
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    # Just either side of each tie, where rounding through float16 would go the wrong way.
    ordered = np.sort(codes.astype(np.float32))[:-1]
    ties = (ordered[1:] + ordered[:-1]) / 2
    singles = np.concatenate([ties, ties * 1.000001, ties * 0.999999, [np.nan, np.inf, -1e30, -0.0]], dtype=np.float32)

    def casts(codes, halves, singles):
        widened = {name: codes.astype(name) for name in ("float16", "float32", "int8", "bool", other.name)}
        return widened | {"from halves": halves.astype(dtype), "from singles": singles.astype(dtype)}

    outputs = run(casts, {"codes": codes, "halves": halves, "singles": singles}, tiles=3)
    values = codes.astype(np.float32)
    for name in ("float16", "float32", "bool"):
        assert_array_equal(outputs[name], values.astype(name), name)
    assert_array_equal(outputs["int8"], np.clip(np.nan_to_num(values), -128, 127).astype(np.int8))
    assert_same_bits(outputs[other.name], saturated(values, other), "to the other format")
    with np.errstate(invalid="ignore"):
        assert_same_bits(outputs["from halves"], saturated(halves, dtype), "from halves")
    assert_same_bits(outputs["from singles"], saturated(singles, dtype), "from singles")


@pytest.mark.parametrize("dtype", [INTEGERS[0], INTEGERS[3], FLOAT8S[0]], ids=str)
def test_views_and_gathers_keep_every_bit(rng, dtype):
    inputs = {
        "x": random_bits(rng, (37, 53), dtype),
        "rows": random_bits(rng, (5, 53), dtype),
        "columns": random_bits(rng, (37, 3), dtype),
        "positions": rng.integers(-37, 37, 23).astype(np.int8),
        "start": np.array(13, np.int32),
    }

    def moves(xp, x, rows, columns, positions, start):
        x = xp.where(start > 0, x, x[::-1])  # so that it has been placed, and the host does none of this
        return {
            "transposed": x.T,
            "sliced": x[3:, 1:50:3],
            "reshaped": x.reshape(53, 37),
            "padded": xp.pad(x, ((1, 2), (3, 0)), constant_values=3),
            "joined": xp.concatenate([columns, x, columns], axis=1),
            "rows taken": xp.take(x, positions, axis=0),
            "columns taken": xp.take(x, positions, axis=1),
        }

    def on_chip(x, rows, columns, positions, start):
        return moves(ops, x, rows, columns, positions, start) | {
            "window": ops.dynamic_slice(x, start, 21, axis=1),
            "rows updated": ops.dynamic_update(x, rows, start, axis=0),
            "columns updated": ops.dynamic_update(x, columns, start, axis=1),
        }

    x = inputs["x"]
    expected = moves(np, **inputs) | {
        "window": x[:, 13:34],
        "rows updated": np.concatenate([x[:13], inputs["rows"], x[18:]]),
        "columns updated": np.concatenate([x[:, :13], inputs["columns"], x[:, 16:]], axis=1),
    }
    for name, actual in run(on_chip, inputs, tiles=7).items():
        assert_same_bits(actual, np.ascontiguousarray(expected[name]), name)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_narrow_integers_wrap_and_promote_as_in_numpy(rng, dtype):
    inputs = {
        "a": random_bits(rng, (9, 35), dtype),
        "b": random_bits(rng, (35,), dtype),
        "c": random_bits(rng, (9, 1), np.dtype("int8" if dtype.kind == "u" else "uint8")),
        "h": rng.standard_normal((9, 35)).astype(np.float16),
    }

    def arithmetic(a, b, c, h):
        return {
            "wraps at each step": ((a * b + 100) >> 1) - (-a ^ b) // 3,
            "mixed": a + c,
            "compared": a < c,
            "with halves": a + h,
            "narrowed": (a.astype("int32") * 3).astype("int8"),
        }

    expected = arithmetic(**inputs)
    for name, actual in run(arithmetic, inputs, tiles=2).items():
        assert_same_bits(actual, expected[name], name)


def test_bytes_are_pooled_exactly(rng):
    x = random_bits(rng, (1, 3, 6, 8), INTEGERS[0])
    pooled = run(lambda x: {"pooled": ops.max_pool2d(x, 2)}, {"x": x}, tiles=1)["pooled"]
    assert_same_bits(pooled, x.reshape(1, 3, 3, 2, 4, 2).max(axis=(3, 5)), "pooled")


def test_float8_is_taken_from_the_bytes_of_a_npy_file(tmp_path):
    x = np.float32([1.5, -240]).astype(FLOAT8S[0])
    np.save(tmp_path / "x.npy", x)
    g = ipu.Graph()
    g.output("y", g.input("x", x.shape, x.dtype).astype("float16"))
    assert_array_equal(ipu.Pipeline(g, {"x": ipu.File(tmp_path / "x.npy")}, tiles=1).run().outputs["y"], [1.5, -240])


@pytest.mark.parametrize("dtype", [INTEGERS[1], FLOAT8S[1]], ids=str)
def test_loops_states_and_streams_carry_narrow_values(rng, dtype):
    rows, first, second, item = (random_bits(rng, shape, dtype) for shape in [(5, 3, 7), (3, 7), (3, 7), (3, 7)])
    g = ipu.Graph()
    state = g.state("state", (3, 7), dtype, initial=first)
    (last,), (stacked,) = g.scan(lambda old, row: ([row], [old[::-1]]), [state], [g.input("rows", rows.shape, dtype)])
    layers = [g.parameter("a", second), g.parameter("b", first)]
    g.output(
        "repeated", g.repeat(2, lambda old, new: [ops.concatenate([old[1:], new[:1]])], [last], iterated=[layers])[0]
    )
    g.output("stacked", stacked)
    g.send("sent", g.receive("received", item.shape, dtype).T)
    g.update(state, last)

    with ipu.Pipeline(g, tiles=3).load() as session:
        for start in (first, rows[-1]):
            outputs = session.run({"rows": rows}, streams={"received": [item]})
            assert_same_bits(outputs["stacked"], np.concatenate([start[None], rows[:-1]])[:, ::-1], "stacked")
            assert_same_bits(outputs["repeated"], np.stack([rows[-1, 2], second[0], first[0]]), "repeated")
            assert_same_bits(outputs["sent"][0], item.T, "sent")
