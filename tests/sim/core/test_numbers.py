"""Floating-point conditions, FP8, and random numbers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ipuflow.asm import decode
from ipuflow.driver.faults import ChipError
from ipuflow.sim import Tile
from ipuflow.sim.core.cpu import MEANINGS
from ipuflow.target.isa.forms import all_forms

ONE, LARGE, NAN = 0x3F800000, 0x7F000000, 0x7FC00000


def each_pair(instruction, data, set_up=""):
    """Apply an instruction to each 64 bits of `data`, as $a0:1, and return the bytes that it leaves in $a2:3."""
    tile, count = Tile(), data.nbytes // 8
    tile.write(0x60000, data)
    tile.run_worker(
        f"""entry: {set_up}; setzi $m0, 0x60000; setzi $m1, {count - 1}
        1: ld64 $a0:1, $m0, 0; zero $a2:3; {instruction}
        st64step $a2:3, $mzero, $m0+=, 1; brnzdec $m1, 1b; exitz $mzero"""
    )
    return np.frombuffer(tile.read(0x60000, data.nbytes), np.uint8).reshape(count, 8)


def put(register, value):
    return f"ldconst $a7, {value}; uput ${register}, $a7; "


@pytest.mark.parametrize(
    ("instruction", "a", "b", "flags"),
    [
        ("f32add $a2, $a0, $a1", ONE, ONE, 0),
        ("f32mul $a2, $a0, $a1", LARGE, LARGE, 4),
        ("f32add $a2, $a0, $a1", 0x7F800000, ONE, 0),
        ("f32div $a2, $a0, $a1", ONE, 0, 2),
        ("f32div $a2, $a0, $a1", 0, 0, 1),
        ("f32cmplt $a2, $a0, $a1", NAN, ONE, 1),
        ("f32max $a2, $a0, $a1", NAN, ONE, 1),
        ("f32toui32 $a2, $a0", LARGE, 0, 1),
        ("f16v2add $a2, $a0, $a1", 0x7BFF, 0x7BFF, 4),
    ],
)
def test_conditions_are_sticky_and_trap_when_enabled(instruction, a, b, flags):
    data = np.uint32([a, b])
    status = each_pair(
        f"{instruction}; uget $a2, $FP_STS; {put('FP_CLR', 7)} uget $a3, $FP_STS", data, put("FP_CTL", 7 & ~flags)
    )
    assert status.view(np.uint32).tolist() == [[flags, 0]]
    if flags:
        with pytest.raises(ChipError, match=f"floating-point trap: conditions {flags:#05b}"):
            each_pair(instruction, data, put("FP_CTL", flags))


def fp8_values(fraction, bias):
    exponent, mantissa = np.divmod(np.arange(128), 1 << fraction)
    positive = np.where(exponent, 1 + mantissa / 2**fraction, 2 * mantissa / 2**fraction) * 2.0 ** (exponent - bias)
    return np.concatenate([positive, [np.nan], -positive[1:]])


@pytest.mark.parametrize("scale", [0, -3])
@pytest.mark.parametrize(("formats", "values"), [(3, fp8_values(3, 8)), (0, fp8_values(2, 16))], ids=["f143", "f152"])
def test_fp8_conversions(formats, values, scale):
    set_up = put("FP_NFMT", formats) + put("FP_SCL", scale)
    widened = each_pair(
        "f8v4tof16 $a2:3, $a0", np.arange(256, dtype=np.uint8).view(np.uint32).astype(np.uint64), set_up
    )
    assert_array_equal(widened.view(np.float16).ravel(), np.float16(values * 2.0**scale))

    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16)
    narrowed = each_pair("zero $a2:3; f16v8tof8 $a2:3, $a0:3", np.concatenate([halves, -halves]), set_up)[
        :, :4
    ].reshape(2, -1)
    distance = np.abs(halves[:, None].astype(float) * 2.0**scale - values[:128])
    nearest = np.argmin(distance * (1 + 1e-12 * (np.arange(128) % 2)), axis=1)  # a tie goes to the even code
    assert_array_equal(narrowed, [nearest, np.where(nearest, nearest + 128, 0)])


def test_rounding_lane_by_lane_agrees_with_numpy(rng):
    values = np.float32(rng.standard_normal(8000) * 10.0 ** rng.uniform(-9, 4, 8000))
    pairs = np.stack([values, np.full_like(values, 1e9)], axis=1)  # the overflow sends both down the slow path
    assert_array_equal(each_pair("f32v2tof16 $a2, $a0:1", pairs).view(np.float16)[:, 0], values.astype(np.float16))


def test_stochastic_rounding_is_unbiased_and_leaves_exact_values():
    pairs = np.tile(np.float32([1 + 2**-12, 1.5]), (8000, 1))
    rounded = each_pair("f32v2tof16 $a2, $a0:1", pairs, put("FP_CTL", 1 << 19) + put("PRNG_SEED", 1)).view(np.float16)
    assert set(rounded[:, 0].tolist()) == {1, 1 + 2**-10}
    assert (rounded[:, 0] > 1).mean() == pytest.approx(0.25, abs=0.02)  # four standard deviations
    assert (rounded[:, 1] == 1.5).all()


def test_random_bits_are_xoroshiro128aox():
    def rotated(value, by):
        return (value << by | value >> 64 - by) % 2**64

    seed, inverse, expected = 77, 77 ^ 0xFFFFFFFF, []
    s0, s1 = seed | inverse << 32, (seed << 13 | inverse >> 19) % 2**32 | (inverse << 13 | seed >> 19) % 2**32 << 32
    for _ in range(20):
        x, y = s0 ^ s1, s0 & s1
        expected.append(x ^ (rotated(y, 1) | rotated(y, 2)))
        s0, s1 = rotated(s0, 55) ^ x ^ (x << 14) % 2**64, rotated(x, 36)
    assert each_pair("urand64 $a2:3", np.zeros(20), put("PRNG_SEED", seed)).view(np.uint64).ravel().tolist() == expected


def test_distributions():
    ones, seeded = np.ones(16000, np.float32), put("PRNG_SEED", 5)
    normal = each_pair("f32v2grand $a2:3", ones, seeded).view(np.float32)
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.04)
    kept = each_pair("setzi $a4, 0x4000; f32v2rmask $a2:3, $a0:1, $a4", ones, seeded).view(np.float32)
    assert kept.mean() == pytest.approx(0.25, abs=0.02)
    uniform = each_pair("f16v4sufromui $a2:3, $a0:1", np.uint16([0, 0x7FFF, 0x8000, 0xC000]), seeded).view(np.float16)
    assert uniform.tolist() == [[-0.5, -(2**-17), 2**-17, 0.25]]


def test_classes():
    assert each_pair("f16v4class $a2, $a0:1", np.uint16([0x7C01, 0x7E00, 0x8000, 0x3C00]))[0, :4].tolist() == [
        1,
        2,
        5,
        3,
    ]


def test_only_instructions_of_unknown_meaning_are_refused_and_those_by_name():
    unknown = [form for form in all_forms() if form.mnemonic not in MEANINGS]
    assert {form.mnemonic for form in unknown if not form.mnemonic.endswith("slic")} == {"ldb16b16", "f8v4class"}
    for form in unknown:
        with pytest.raises(ChipError, match=f"does not model.*{form.mnemonic}"):
            Tile().run_worker("entry: " + decode([form.match], "worker"))


@pytest.mark.parametrize("name", ["exp", "exp2", "ln", "log2", "tanh", "sigm"])
def test_a_function_of_any_half_is_that_of_the_same_single_rounded(name):
    """The first is looked up in a table, and the second is computed."""
    halves = np.arange(1 << 16, dtype=np.uint16)
    operands = np.stack([halves, halves[::-1], halves, halves], axis=1)
    both = f"""f16v2{name} $a2, $a0
        f16v2tof32 $a4:5, $a1; f32{name} $a4, $a4; f32{name} $a5, $a5; f32v2tof16 $a3, $a4:5"""
    results = each_pair(both, operands).view(np.uint16)
    assert_array_equal(results[:, 0], results[:, 2])
    assert_array_equal(results[::-1, 1], results[:, 3])
