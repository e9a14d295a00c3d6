import pytest
import vectors

from ipuflow.faults import ChipError
from ipuflow.sim import Tile

PROGRAMS = vectors.load("tile-programs.json")


def is_unmodelled(program):
    return "f8" in program["name"] or "prng" in program["name"]


def run(program):
    tile = Tile()
    for address, data in program["memory"].items():
        tile.write(int(address, 16), bytes.fromhex(data))
    tile.set_weights(int(word, 16) for word in program.get("weights", []))
    tile.run_worker(program["source"], vertex_base=0x90000)
    return tile


@pytest.mark.parametrize("program", [p for p in PROGRAMS if not is_unmodelled(p)], ids=lambda p: p["name"])
def test_program_leaves_the_known_bytes(program):
    tile = run(program)
    for address, data in program["expect"].items():
        assert tile.read(int(address, 16), len(data) // 2).hex() == data


@pytest.mark.parametrize("program", [p for p in PROGRAMS if is_unmodelled(p)], ids=lambda p: p["name"])
def test_an_instruction_that_is_not_modelled_is_refused_by_name(program):
    with pytest.raises(ChipError, match=r"does not model.*(f8v8hihov4amp|f16v4rmask)"):
        run(program)
