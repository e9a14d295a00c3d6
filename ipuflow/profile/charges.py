"""Sharing a run's cycles among its operations.

Each step is timed once, the first time that it is taken, and each loop as a whole. So the time of a loop's later passes
is shared among its steps, by how long each took and by how often it was taken. A step of a loop that was rolled up from
layers is charged to one operation in each layer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Floats, Ints, ints

# What a step that holds other steps may be.
REPEAT = "repeat"
WHILE = "while"
LAYERS = "layers"
STAGES = "stages"  # a loop within one operation, which the compiler has made
BRANCH = "branch"

_STAMP_CYCLES = 45  # about what a step's first run takes more than the others, since only that one stores a stamp
_LEAST_SCALE = 0.25


@dataclass(frozen=True)
class TimedSteps:
    """The steps that were taken, in the order in which they finish. A branch may cut a loop's own step in several."""

    entry: Sequence[str]
    operation: Sequence[str]
    control: Sequence[str]  # one of the names above, or empty
    is_loop: Sequence[bool]
    phase: Ints
    body: Ints  # a loop's first phase
    passes: Ints
    first_run: Ints  # how far it moved the time of the last tile to finish
    layers: Mapping[int, Mapping[str, Sequence[str]]]  # by a rolled loop's phase and an operation, its name by layer


@dataclass(frozen=True)
class Charges:
    """A charge is a part of one step's time that goes to one operation."""

    operations: list[tuple[str, str]]  # entry point and name, in the order in which they first run
    operation: Ints
    step: Ints
    cycles: Ints  # they add up to the run's
    scale: Floats  # the step's first run, times this, is those cycles
    runs: Floats  # how many of the step's runs it stands for


class _Share(NamedTuple):
    turn: tuple[int, int, int]  # sorts the layers of a rolled loop one after another
    operation: tuple[str, str]
    step: int
    runs: float
    has_first_run: bool


def charges_of(steps: TimedSteps) -> Charges:
    later_scale, is_shared = _later_scales(steps)
    shares = sorted(share for share in _shares(steps) if not is_shared[share.step])
    numbers = {operation: number for number, operation in enumerate(dict.fromkeys(share.operation for share in shares))}
    step = ints([share.step for share in shares])
    runs = np.array([share.runs for share in shares], float)
    first = np.array([share.has_first_run for share in shares], float)
    scale = first + np.maximum(runs - first, 0) * later_scale[step]
    operation = ints([numbers[share.operation] for share in shares])
    return Charges(list(numbers), operation, step, rounded(scale * steps.first_run[step]), scale, runs)


def rounded(amounts: Floats) -> Ints:
    """To whole numbers that have the same sum."""
    return np.diff(ints(np.round(np.cumsum(amounts))), prepend=0)


def inside(steps: TimedSteps, loop: int) -> Ints:
    """The steps of a loop's body, at any depth."""
    return np.flatnonzero((steps.body[loop] <= steps.phase) & (steps.phase < steps.phase[loop]))


def loops_of(steps: TimedSteps) -> list[int]:
    """The last piece of each loop's own step. A loop comes after those inside it."""
    last_pieces = {int(steps.phase[step]): step for step in np.flatnonzero(steps.is_loop).tolist()}
    return [last_pieces[phase] for phase in sorted(last_pieces)]


def _later_scales(steps: TimedSteps) -> tuple[Floats, Floats]:
    """By step: a later run's cycles over its first's; and whether it is a loop whose time has gone to its body.

    An inner loop is timed only when it is first entered. That tells what its steps take at other times, but only if
    it does the same each time.
    """
    is_loop = np.array(steps.is_loop, bool)
    depends_on_data = np.isin(np.array(steps.control, object), (WHILE, BRANCH))
    loops = loops_of(steps)
    nested = {step for loop in loops for step in inside(steps, loop).tolist()}
    unstamped = np.maximum(1 - _STAMP_CYCLES / np.maximum(steps.first_run, 1), _LEAST_SCALE)
    scales = np.where(is_loop, 0.0, unstamped)
    is_shared = np.zeros(len(is_loop), bool)
    for loop in loops:
        body = inside(steps, loop)
        if loop in nested and (depends_on_data[loop] or depends_on_data[body].any()):
            continue
        pieces = np.union1d(body[is_loop[body]], np.flatnonzero(is_loop & (steps.phase == steps.phase[loop])))
        later_runs = np.maximum(steps.passes[body] / max(steps.passes[loop], 1) - 1, 0)
        if expected := (steps.first_run[body] * scales[body] * later_runs).sum():
            scales[body] *= steps.first_run[pieces].sum() / expected
            is_shared[pieces] = True
    return scales, is_shared


def _shares(steps: TimedSteps) -> list[_Share]:
    # By step: the first step of its loop, and the names of that loop's operations.
    rolled: dict[int, tuple[int, Mapping[str, Sequence[str]]]] = {}
    for loop in loops_of(steps):
        body = inside(steps, loop).tolist()
        if names := steps.layers.get(int(steps.phase[loop])):
            rolled |= dict.fromkeys(body, (body[0], names))

    shares: list[_Share] = []
    for step, (entry, operation) in enumerate(zip(steps.entry, steps.operation, strict=True)):
        start, names = rolled.get(step, (step, {}))
        by_layer = names.get(operation, [operation])
        runs = steps.passes[step] / len(by_layer)
        shares += (
            _Share((start, layer, step), (entry, name), step, runs, layer == 0) for layer, name in enumerate(by_layer)
        )
    return shares
