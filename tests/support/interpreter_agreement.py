"""The simulator's fast paths against its interpreter: the same memory, registers, cycles and faults."""

from typing import NamedTuple

import numpy as np

from ipuflow.driver.faults import ChipError
from ipuflow.sim import Tile
from ipuflow.sim.machine import Machine


class Agreement(NamedTuple):
    outcome: int | str  # the last run's cycles, or its fault
    translations: int
    replays: int


def check_agreement(run, warm=1, times=3):
    """`run` is given a tile. Its first calls make the code hot."""
    interpreter = Machine(1, warm=0)
    fast = Machine(1, warm=warm)
    for _ in range(times):
        expected = _left_behind(run, interpreter)
        actual = _left_behind(run, fast)
        assert [name for name in expected if expected[name] != actual[name]] == []
    assert interpreter.translator.count == interpreter.cores[0].matrix_runs.replayed == 0
    return Agreement(expected["outcome"], fast.translator.count, fast.cores[0].matrix_runs.replayed)


def _left_behind(run, machine):
    try:
        outcome = run(Tile._within(machine, 0))
    except ChipError as error:
        outcome = str(error)
    tile = machine.tiles[0]
    state = {"outcome": outcome, "memory": machine.memory.tobytes(), "csr": bytes(tile.csr)}
    state["weights"] = bytes(tile.raw_weights)
    for number, context in enumerate(tile.contexts):
        for name in ("pc", "time", "repeat_count", "repeat_first", "repeat_end"):
            state[number, name] = getattr(context, name)
        for name in ("upper", "m", "a"):
            state[number, name] = getattr(context, name)[:16]
        state[number, "accumulators"] = _canonical(context.chains)
    return state


def _canonical(accumulators):
    """Which NaN a sum of two gives is the host's choice, and no instruction shows it once it is rounded."""
    values = np.frombuffer(accumulators, np.float32)
    return np.where(np.isnan(values), np.float32("nan"), values).tobytes()
