"""Choosing what to translate.

Code is translated once interpreting it has cost about as much as compiling it would, or is sure to when the other tiles
have had their turn.
"""

from collections import Counter
from typing import Any, NamedTuple, cast

import numpy as np

from ipuflow.base.arrays import Bytes
from ipuflow.jit import pointer_to
from ipuflow.jit.jit import MachineCode
from ipuflow.jit.records import blank
from ipuflow.sim.core.state import Core, Translation, Translations
from ipuflow.sim.translate.regions import Region, find_region
from ipuflow.sim.translate.translator import translate
from ipuflow.target import chip

WARM = 200_000  # interpreted instructions, after which a site first asks
_MOST_TRANSLATIONS = 1024
_MOST_OF_ONE_HASH = 12
_FEWEST_TILES_SEEN = 32  # before the rest are supposed to be like them

# In nanoseconds, though only their ratios matter. The second of each pair is for an aux instruction.
_TO_INTERPRET = (8, 14)
_TO_COMPILE = (500_000, 1_200_000)
_TO_START_COMPILING = 12_000_000

_Key = tuple[Region, bytes, int]  # with the steps of the matrix unit, and how closely the code is watched
_interpreted: Counter[_Key] = Counter()  # by every machine of this process, which also share the machine code


class _Request(NamedTuple):
    now: int
    tile: int
    interpreted: int


class Translator:
    """With `warm` below WARM, code is translated as soon as it asks, and with 0 never."""

    def __init__(self, warm: int) -> None:
        self._entries = blank(Translation, _MOST_TRANSLATIONS)
        self._is_eager = warm < WARM
        # The entries are bare addresses. If two threads translate one region at once, the cache keeps only one result.
        self._machine_code: list[MachineCode] = []
        self.table = Translations(entries=pointer_to(self._entries, Translation), warm=chip.WORKERS * warm)
        self._installed: dict[int, list[_Key]] = {}  # by site
        self._put_off: dict[tuple[int, int], int] = {}  # by core and site, in instructions
        self._first_requests: dict[_Key, _Request] = {}  # of the latest sweep over the tiles in which there was one

    @property
    def count(self) -> int:
        return len(self._machine_code)

    def serve(self, core: Core, memory: Bytes, now: int) -> None:
        """Answer a core's request. `now` is the chip's time, which stands still while each tile has a turn."""
        pc = core.hot_pc
        site = core.hot_site
        tile = core.hot_tile
        body = (core.hot_repeat_first - pc, core.hot_repeat_end - pc) if core.hot_repeat_end else None
        region = find_region(memory[tile].view(np.uint32), pc, body)
        steps = cast(Any, core.amp_steps)
        key = (region, bytes(steps), core.hot_watching)
        siblings = self._installed.setdefault(site, [])
        _interpreted[key] += core.heat[site] // chip.WORKERS + self._put_off.get((id(core), site), 0)
        lacking = _worth(region) - _interpreted[key] - self._still_to_come(key, now, tile, len(memory))
        put_off = 0
        if len(siblings) == _MOST_OF_ONE_HASH or self.count + 1 == _MOST_TRANSLATIONS:
            put_off = 100 * _worth(region)
        elif lacking > 0 and not self._is_eager:
            put_off = min(lacking // 2, 2 * WARM)
        elif key not in siblings:  # which another core may just have asked for
            code = translate(*key)
            self._machine_code.append(code)
            self._entries[self.count] = code.address, self.table.first[site]
            self.table.first[site] = self.count
            siblings.append(key)
        self._put_off[id(core), site] = put_off
        core.hot_pc = 0
        core.heat[site] = -chip.WORKERS * put_off

    def _still_to_come(self, key: _Key, now: int, tile: int, tiles: int) -> int:
        """The instructions that the tiles after this one will interpret, if they are like those just before it."""
        first = self._first_requests.get(key)
        if first is None or first.now != now:
            first = self._first_requests[key] = _Request(now, tile, _interpreted[key])
        if tile - first.tile < _FEWEST_TILES_SEEN:
            return 0
        return (_interpreted[key] - first.interpreted) * (tiles - tile) // (tile - first.tile)


def _worth(region: Region) -> int:
    """How many instructions can be interpreted in the time that it takes to compile."""
    issues = [issue for chunk in region for issue in chunk.issues]
    kinds = [half.form.is_aux for issue in issues for half in issue]
    compiling = _TO_START_COMPILING + sum(_TO_COMPILE[kind] for kind in kinds)
    return compiling * max(1, len(issues)) // max(_TO_INTERPRET[0], sum(_TO_INTERPRET[kind] for kind in kinds))
