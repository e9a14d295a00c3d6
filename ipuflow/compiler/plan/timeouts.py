"""How long the host waits for a program before it reports a hang. The driver allows three times this."""

from collections.abc import Iterator, Sequence

from ipuflow.compiler.plan import Plan
from ipuflow.compiler.plan.steps import ComputeStep, ExchangeStep, RepeatStep, Step, WhileStep, blocks
from ipuflow.exchange.rows import Rows

LONGEST = 1 << 52

_STEP_CYCLES = 500  # its barrier, calls and stamp
_MARGIN = 3  # on estimates that aim to be right
_INNER_WHILE_PASSES = 30


def spare_cycles(tiles: int) -> int:
    """A user's kernel may take far longer than it declares. Waiting costs the simulator more with more tiles."""
    return min(100_000_000, 4_000_000_000 // tiles)


def cycle_allowance(plan: Plan, rows: dict[int, Rows]) -> int:
    horizons = (rows[index].horizon for index in sorted(rows))
    while_passes = min(200_000, 5_000_000 // plan.tiles)
    longest = max(_cycles(entry.steps, horizons, while_passes) for entry in plan.entries)
    return min(LONGEST, _MARGIN * longest + spare_cycles(plan.tiles))


def _cycles(steps: Sequence[Step], horizons: Iterator[int], while_passes: int) -> int:
    """`horizons` gives the length of each exchange in turn. A `WhileStep` is taken to make `while_passes`."""
    total = 0
    for step in steps:
        cycles = _STEP_CYCLES
        passes = 1
        inner_passes = while_passes
        match step:
            case ComputeStep():
                cycles += int(step.cycles)
            case ExchangeStep():
                cycles += next(horizons)
            case RepeatStep():
                passes = step.count
            case WhileStep():
                passes = while_passes
                inner_passes = _INNER_WHILE_PASSES
        total += passes * (cycles + sum(_cycles(block, horizons, inner_passes) for block in blocks(step)))
    return total
