import pytest
import vectors

from ipuflow.sim import Tile

PROGRAMS = vectors.load("tile-programs.json")


def run(program):
    tile = Tile()
    for address, data in program["memory"].items():
        tile.write(int(address, 16), bytes.fromhex(data))
    tile.set_weights(int(word, 16) for word in program.get("weights", []))
    tile.run_worker(program["source"], vertex_base=0x90000)
    return tile


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda p: p["name"])
def test_program_leaves_the_known_bytes(program):
    tile = run(program)
    for address, data in program["expect"].items():
        assert tile.read(int(address, 16), len(data) // 2).hex() == data
