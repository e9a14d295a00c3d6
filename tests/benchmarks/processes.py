"""Timing fresh Python processes."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

MLP = Path(__file__).resolve().parents[2] / "pipelines" / "mlp.py"
TINY = ("--set=tokens=1", "--set=hidden=64", "--set=tiles=2")


class Spent(NamedTuple):
    seconds: float
    gigabytes: float  # resident, at the peak
    output: bytes
    cpu_seconds: float


def timed(*arguments):
    """What a fresh Python process takes, and its standard output."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    output = process.stdout.read()
    usage = os.wait4(process.pid, 0)[2]
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return Spent(time.perf_counter() - started, gigabytes, output, usage.ru_utime + usage.ru_stime)


def run_mlp(cache, *arguments, repeats=1):
    runs = [timed("-m", "ipuflow", "run", MLP, "--json", "--cache", cache, *arguments) for _ in range(repeats)]
    run = sorted(runs)[repeats // 2]
    ran = sum(stage["ran"] > 0 for stage in json.loads(run.output)["stages"])
    return f"{run.seconds:.2f} s ({run.cpu_seconds:.2f} CPU s), {run.gigabytes:.2f} GB, {ran} stages ran"
