"""Running a few instructions on many sets of operands. device/selftest/harness.inc is the tile's side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import ceil_div
from ipuflow.program import Compute, TileProgram
from ipuflow.selftest.card import run, source
from ipuflow.selftest.starting import row_on_each_tile
from ipuflow.session.devices import Device
from ipuflow.target import chip

# Trials x planes x words. The first plane has the registers, and the others are memory for loads and stores.
State: TypeAlias = NDArray[np.uint32]

TRIALS = 16
RECORD_WORDS = 16
FIRST_AUX = 8  # the word of a record that holds $a0
# A paced instruction makes three accesses at once, which must be to different memory elements.
PLANES = (0x90000, 0xA0000, 0xB0000, 0xC0000)
_RECORD_BYTES = 4 * RECORD_WORDS


@dataclass(frozen=True)
class Case:
    """`name` labels its code, so that a fault names it."""

    name: str
    lines: Sequence[str]
    state: State


def blank_state() -> State:
    return np.zeros((TRIALS, len(PLANES), RECORD_WORDS), np.uint32)


def record_addresses(plane: int) -> NDArray[np.int64]:
    """Of each trial."""
    return PLANES[plane] + _RECORD_BYTES * np.arange(TRIALS)


def run_cases(device: Device, cases: Sequence[Case]) -> list[State]:
    """The state that each case leaves. Each has a tile of its own."""
    tiles = chip.ROW * ceil_div(len(cases), chip.ROW)
    words = TRIALS * RECORD_WORDS
    texts = [f"#define RECORD_BYTES {_RECORD_BYTES}", source("harness")]
    for case in cases:
        texts += [f"CASE {case.name}", *case.lines, f"END_CASE {case.name}"]
    program = TileProgram(
        {tile: [Compute(case.name, PLANES[0], TRIALS)] for tile, case in enumerate(cases)},
        tiles=tiles,
        assembly="\n".join(texts),
        inputs=[row_on_each_tile(f"before_{plane:x}", plane, words, len(cases)) for plane in PLANES],
        outputs=[row_on_each_tile(f"after_{plane:x}", plane, words, len(cases)) for plane in PLANES],
    )
    states = np.stack([case.state for case in cases])
    inputs = {f"before_{plane:x}": states[:, :, index].reshape(-1, words) for index, plane in enumerate(PLANES)}
    outputs = run(device, program, inputs)
    planes = [outputs[f"after_{plane:x}"].reshape(-1, TRIALS, RECORD_WORDS) for plane in PLANES]
    return list(np.stack(planes, axis=2))
