"""Boot a simulated card with a program that makes no calls, and read a word of each tile by injection."""

import contextlib

import numpy as np

from ipuflow.arrays import Bytes, Words
from ipuflow.cache.artifacts import stage
from ipuflow.driver import boot, debug
from ipuflow.driver.card import ContextState
from ipuflow.sim.card import STAND_IN_BOOTLOADER, STAND_IN_CONFIGURATION, SimulatedCard
from ipuflow.target import chip


@stage
def load(frames: list[Bytes], address: int, cycles: int) -> Words:
    batches = [batch for batch in frames if len(batch)]
    tiles = range(chip.ROW * len(batches))
    with contextlib.closing(SimulatedCard(len(tiles))) as card:
        boot.reset(card, STAND_IN_CONFIGURATION)
        boot.load(card, STAND_IN_BOOTLOADER, batches)
        boot.start(card)
        deadline = card.clock() + cycles / chip.CLOCK_HZ
        for tile in tiles:
            while card.clock() < deadline and debug.context_state(card, tile, 0) != ContextState.FAULTED:
                pass
        return np.array([debug.read_word(card, tile, address) for tile in tiles], np.uint32)
