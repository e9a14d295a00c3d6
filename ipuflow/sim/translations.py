"""Choosing what to translate. Code is translated once interpreting it has cost about as much as compiling it would."""

from collections import Counter
from typing import Any

import numpy as np

from ipuflow.arrays import Bytes
from ipuflow.sim.regions import Region, find_region
from ipuflow.sim.state import Core, Translation, Translations
from ipuflow.sim.translator import translate
from ipuflow.target import chip
from ipuflow.trace import pointer_to
from ipuflow.trace.records import blank

# In interpreted instructions: how often a site asks, and what compiling it costs.
WARM = 300_000
_FIXED_COST, _COST_OF_AN_INSTRUCTION = 2_000_000, 250_000
_MOST_TRANSLATIONS, _MOST_OF_ONE_HASH = 1024, 12

_Key = tuple[Region, bytes]
_interpreted: Counter[_Key] = Counter()  # by every machine of this process, which also share the machine code


class Translator:
    """With `warm` below WARM, code is translated as soon as it asks, and with 0 never."""

    def __init__(self, warm: int) -> None:
        self._entries, self._is_eager = blank(Translation, _MOST_TRANSLATIONS), warm < WARM
        self.table = Translations(entries=pointer_to(self._entries, Translation), warm=chip.WORKERS * warm)
        self._installed: dict[int, list[Region]] = {}  # by site
        self._put_off: dict[tuple[int, int], int] = {}  # by core and site: the instructions until it may warm up
        self.count = 0

    def serve(self, core: Core, memory: Bytes) -> None:
        """Answer the request that a core has made, if any."""
        pc, site = core.hot_pc, core.hot_site
        if not pc:
            return
        body = (core.hot_repeat_first - pc, core.hot_repeat_end - pc) if core.hot_repeat_end else None
        region = find_region(memory[core.hot_tile].view(np.uint32), pc, body)
        steps: Any = core.amp_steps
        key, siblings = (region, bytes(steps)), self._installed.setdefault(site, [])
        _interpreted[key] += core.heat[site] // chip.WORKERS + self._put_off.pop((id(core), site), 0)
        cost = _FIXED_COST + _COST_OF_AN_INSTRUCTION * sum(len(chunk.issues) for chunk in region)
        has_room = len(siblings) < _MOST_OF_ONE_HASH and self.count + 1 < _MOST_TRANSLATIONS
        core.hot_pc = core.heat[site] = 0
        if region in siblings:  # another core asked at the same time
            return
        if has_room and (self._is_eager or _interpreted[key] >= cost):
            self.count += 1
            self._entries[self.count] = translate(*key).address, self.table.first[site]
            self.table.first[site] = self.count
            siblings.append(region)
        else:
            self._put_off[id(core), site] = wait = max(cost - _interpreted[key], 0) // 2 if has_room else 100 * cost
            core.heat[site] = -chip.WORKERS * wait
