"""Whole commands, as a user waits for them."""

import statistics
import tempfile
from pathlib import Path

from processes import MLP, TINY, run_mlp, timed


def measure():
    with tempfile.TemporaryDirectory() as name:
        cache = Path(name) / "cache"
        yield "a tiny MLP, which may compile the simulator", run_mlp(Path(name) / "tiny", *TINY)
        yield "run mlp.py, empty cache", f"{run_mlp(cache)} (target: 8 s)"
        for seed in (1, 2, 3):
            yield "run mlp.py, new input values", f"{run_mlp(cache, f'--set=seed={seed}')} (target: 2.5 s)"
        yield "run mlp.py, no change", f"{run_mlp(cache, repeats=5)} (target: 0.5 s)"
        seconds = timed("-m", "ipuflow", "run", MLP, "--cache", cache, "--set=tiles=34")[0]
        yield "refusing the MLP on 34 tiles", f"{seconds:.1f} s"
    seconds = statistics.median(timed("-m", "ipuflow", "--help")[0] for _ in range(5))
    yield "ipuflow --help", f"{seconds:.2f} s (target: 0.3 s)"
