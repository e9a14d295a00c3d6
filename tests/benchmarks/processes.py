"""Timing fresh Python processes."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

MLP = Path(__file__).resolve().parents[2] / "pipelines" / "mlp.py"
TINY = ("--set=tokens=1", "--set=hidden=64", "--set=tiles=2")


def timed(*arguments):
    """Seconds, peak resident GB and standard output of a fresh Python process."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    output = process.stdout.read()
    usage = os.wait4(process.pid, 0)[2]
    return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, output


def run_mlp(cache, *arguments, repeats=1):
    runs = [timed("-m", "ipuflow", "run", MLP, "--json", "--cache", cache, *arguments) for _ in range(repeats)]
    seconds, memory, output = sorted(runs)[repeats // 2]
    return (
        f"{seconds:.1f} s, {memory:.2f} GB, {sum(each['ran'] > 0 for each in json.loads(output)['stages'])} stages ran"
    )
