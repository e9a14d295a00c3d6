"""The public calls refuse arguments of the wrong kind, and never take them for something else."""

import numpy as np
import pytest

import ipuflow as ipu
from ipuflow import baremetal, exchange
from ipuflow.base.arguments import whole_number
from ipuflow.sim import Chip, Tile

KEEP = ".supervisor\nkeep: setzi $m0, 0x60000\nst32 $m2, $m0, 0\nbr $lr"
PHASE = exchange.schedule([(0, 0x60000, {1: 0x60000}, 4)])


def pipeline(x=None):
    g = ipu.Graph()
    g.output("y", g.input("x", (4,), "float32") + 1.0)
    return ipu.Pipeline(g, {"x": x or np.ones(4, np.float32)}, tiles=1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Tile().write(0x60000, 5), "bytes or an array, not with 5"),
        (lambda: Tile().write(0x60000, [1, 2]), r"np.array\(data, np.uint32\)"),
        (lambda: Tile().read(0x60000, 4.0), "a size must be a whole number"),
        (lambda: Tile().set_weights(np.ones(4, np.float16)), "a word of weights must be a whole number"),
        (lambda: Tile().set_weights([2**64]), "not 0x10000000000000000"),
        (lambda: Tile().call(KEEP, "keep", 1.5), "no np.float32 must be a whole number"),
        (lambda: Tile().call(KEEP, "keep", 2**40), "not 0x10000000000"),
        (lambda: Tile().run_worker("start: exitz $mzero"), 'no label "entry" to enter; it has start'),
        (lambda: Tile().run_worker("k.S"), r'give Path\("k.S"\)'),
        (lambda: Chip().exchange(PHASE), r"a phase's \.rows"),
        (lambda: Chip().exchange(PHASE.rows, incoming_base=0x60000), "incoming_base must be a dict"),
        (lambda: exchange.verify(PHASE, []), r"a phase's \.rows"),
        (lambda: exchange.point_to_point(0, 1, 16 / 4), "the count must be a whole number"),
        (lambda: exchange.multicast(0, 0x60000, [1, 2], 4), "{tile: address}"),
        (lambda: exchange.fan_out(0, 0x60000, [1, 2], 4), "{tile: address}"),
        (lambda: ipu.load(pipeline()), "--out DIR"),
        (lambda: ipu.load("application.ipuexe", "parameters.npz"), "np.load"),
        (lambda: pipeline().run({"x": np.ones(4)}), "run takes no inputs"),
        (lambda: pipeline().run(check=lambda outputs: False), r"Pipeline\(g, check="),
        (lambda: pipeline().run(cache=True), "cache must be a path"),
        (lambda: ipu.Profile("profile.capnp"), "Profile.read"),
        (lambda: pipeline(ipu.File(__file__)).run(), "test_arguments.py is used as an array"),
        (lambda: baremetal.link([], regions=range(0x4C010, 0x80000)), "a list of ranges"),
        (lambda: baremetal.convert("model.popef"), "ipu.File"),
        (lambda: baremetal.link(baremetal.assemble("nop")), "must be a list"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(ipu.Error, match=message):
        mistake()


@pytest.mark.parametrize("seven", [np.int32(7), np.array([7], ">u4"), bytearray([7, 0, 0, 0])])
def test_a_tile_is_written_with_a_value_in_its_own_byte_order(seven):
    tile = Tile()
    tile.write(np.uint32(0x60000), seven)
    assert tile.read(0x60000, np.uint8(4)) == bytes([7, 0, 0, 0])


def test_a_routine_is_passed_the_bits_of_a_float():
    tile = Tile()
    tile.call(KEEP, "keep", np.float32(1.5))
    assert tile.read(0x60000, 4) == np.float32(1.5).tobytes()


def test_narrow_integers_give_the_same_rows():
    assert exchange.point_to_point(*np.uint8([5, 200, 100])) == exchange.point_to_point(5, 200, 100)


@pytest.mark.parametrize(
    ("value", "limits", "message"),
    [
        (2.0, {}, "n must be a whole number, not 2.0"),
        (True, {}, "n must be a whole number, not True"),
        (0, {"least": 1}, "n must be a whole number of at least 1, not 0"),
        (2000, {"allowed": range(1, 1473)}, "n must be a whole number from 1 to 1,472, not 2,000"),
        (6, {"allowed": range(0, 20, 4), "in_hex": True}, "n must be a multiple of 4 from 0x0 to 0x10, not 0x6"),
        (1 << 20_000, {"allowed": range(2)}, "n must be a whole number from 0 to 1, not one of 20,001 bits"),
    ],
    ids=range(6),
)
def test_a_wrong_whole_number_is_described(value, limits, message):
    with pytest.raises(ipu.Error) as raised:
        whole_number("n", value, **limits)
    assert str(raised.value) == message


def test_a_narrow_integer_does_not_wrap():
    assert whole_number("n", np.uint8(200)) + 100 == 300
