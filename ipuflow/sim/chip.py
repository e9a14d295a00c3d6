"""A whole chip, for testing exchange rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ipuflow.asm import encode
from ipuflow.base.arguments import addresses_by_tile, by_tile, whole_number
from ipuflow.base.errors import Error
from ipuflow.driver.faults import ChipError
from ipuflow.sim.core.state import SUPERVISOR
from ipuflow.sim.machine import Machine
from ipuflow.sim.tile import Tile
from ipuflow.target import chip, memory
from ipuflow.target.isa.registers import LINK, SupervisorCsr

_ROW = 0x7C000
_CYCLE_LIMIT = 200_000_000


class Chip:
    """1,472 tiles, by logical number. `strict_reads` is as for a `Tile`."""

    def __init__(self, strict_reads: bool = False) -> None:
        self._machine = Machine(chip.TILES, strict_reads=strict_reads)

    def tile(self, logical: int) -> Tile:
        if not 0 <= whole_number("a tile", logical) < chip.TILES:
            raise Error(f"there is no tile {logical}; they are numbered 0 to {chip.TILES - 1}")
        return Tile._within(self._machine, int(chip.physical_tiles()[logical]))

    def exchange(
        self,
        rows: Mapping[int, Sequence[int]],
        incoming_base: Mapping[int, int] | None = None,
        outgoing_base: Mapping[int, int] | None = None,
    ) -> int:
        """Run one phase, with each row at 0x7c000. A row that does not start with `sync 3` is given one.

        Bases that are not given are 0. Returns the cycles from the tiles' arrival to the last one's exit.
        """
        incoming = addresses_by_tile("incoming_base", incoming_base or {})
        outgoing = addresses_by_tile("outgoing_base", outgoing_base or {})
        phase = {
            logical: (self.tile(logical), _words(logical, row))
            for logical, row in by_tile("rows, such as a phase's .rows,", rows, "words").items()
        }
        machine = self._machine
        started = self._machine.now
        sync, call, halt = (encode(text, "supervisor")[0] for text in ("sync 3", f"bri {_ROW // 4}", "br $mzero"))
        for state in machine.tiles:
            state.credit = bool(rows)
            state.credit_time = started
        for logical, (tile, words) in phase.items():
            tile.write(_ROW, np.array([*words, halt, sync, call], dtype="<u4"))
            state = machine.tiles[tile._number]
            ending = _ROW + 4 * len(words)
            state.contexts[SUPERVISOR].m[LINK] = ending
            state.csr[SupervisorCsr.INCOMING_BASE] = incoming.get(logical, 0)
            state.csr[SupervisorCsr.OUTGOING_BASE] = outgoing.get(logical, 0)
            machine.start([tile._number], _ROW if words[:1] == [sync] else ending + 4)
        try:
            machine.run_to_halt(_CYCLE_LIMIT)
        except ChipError as error:
            logical_of = chip.logical_tiles()
            stops = [
                replace(stop, tile=int(logical_of[stop.physical_tile]), symbol=f"row+{(stop.pc or 0) - _ROW:#x}")
                for stop in error.stops
                if int(logical_of[stop.physical_tile]) in rows
            ]
            raise ChipError(error.summary, tuple(stops)) from None
        return machine.now - started


def _words(tile: int, row: Sequence[int]) -> list[int]:
    words = [whole_number(f"a word in the row of tile {tile}", word, range(2**32), in_hex=True) for word in row]
    if len(words) > (memory.ELEMENT - memory.FETCH_AHEAD) // 4 - 3:
        raise Error(f"the row of tile {tile} has {len(words)} words, which is more than one element holds")
    return words
