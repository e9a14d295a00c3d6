"""How short the scheduler's phases are, and how long it takes."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from exchange_patterns import TILES, all_to_all, busiest, halo, permutation, rows_and_columns, scattered

from ipuflow import exchange

GRID = TILES.reshape(32, 46)
PATTERNS = {
    "a random permutation": lambda: permutation(256),
    "an all-to-all in groups of 32": lambda: all_to_all(256, TILES.reshape(46, 32)),
    "row and column multicasts on 32 x 46 tiles": lambda: rows_and_columns(256, GRID),
    "a halo exchange on 32 x 46 tiles": lambda: halo(256, GRID),
}


def measure() -> Iterator[tuple[str, str]]:
    for name, pattern in PATTERNS.items():
        transfers = pattern()
        phase, words = exchange.schedule(transfers), busiest(transfers)
        exchange.verify(phase.rows, transfers)
        figure = f"{phase.horizon:,} events for {words:,} words (target {int(1.15 * words + 300):,})"
        yield f"Exchange of 256-word messages: {name}", figure
    transfers = rows_and_columns(256, GRID)
    yield "The same multicasts with 64-bit items", f"{exchange.schedule(transfers, paired=True).horizon:,} events"

    transfers, started = scattered(200_000), time.process_time()
    exchange.schedule(transfers)
    yield "Scheduling and encoding 200,000 transfers", f"{time.process_time() - started:.2f} s (target 10 s)"


if __name__ == "__main__":
    for line in measure():
        print(*line, sep=": ", flush=True)
