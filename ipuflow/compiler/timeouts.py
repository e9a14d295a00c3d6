"""How long the host waits for a program before it reports a hang."""

from collections.abc import Iterator, Sequence

from ipuflow.compiler.plan import Compute, Exchange, Plan, Repeat, Step, While, blocks
from ipuflow.exchange.rows import Rows

_STEP_CYCLES = 500  # its barrier, calls and stamp
_WHILE_PASSES = 1_000_000
_MARGIN = 3  # on estimates that aim to be right
_LONGEST = 1 << 52

# A user's kernel may take far longer than it declares. Waiting costs the simulator more, the more tiles there are.
_SPARE_CYCLES, _SPARE_TILE_CYCLES = 100_000_000, 4_000_000_000


def spare_cycles(tiles: int) -> int:
    return min(_SPARE_CYCLES, _SPARE_TILE_CYCLES // tiles)


def cycle_allowance(plan: Plan, rows: dict[int, Rows]) -> int:
    horizons = (rows[index].horizon for index in sorted(rows))
    longest = max(_cycles(entry.steps, horizons) for entry in plan.entries)
    return min(_LONGEST, _MARGIN * longest + spare_cycles(plan.tiles))


def _cycles(steps: Sequence[Step], horizons: Iterator[int]) -> int:
    total = 0
    for step in steps:
        passes = step.count if isinstance(step, Repeat) else _WHILE_PASSES if isinstance(step, While) else 1
        own = step.cycles if isinstance(step, Compute) else next(horizons) if isinstance(step, Exchange) else 0
        total += passes * (_STEP_CYCLES + int(own) + sum(_cycles(block, horizons) for block in blocks(step)))
    return total
