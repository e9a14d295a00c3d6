"""STREAM and the heat stencil on 1,472 tiles. It asserts nothing."""

import contextlib
import io
import os
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ipuflow.cache import options

PIPELINES = Path(__file__).resolve().parents[2] / "pipelines"
STEPS = 20  # every pass of the loop takes the same time


def run(name, folder, **settings):
    with options.entering(options.Scope(settings)):
        names = runpy.run_path(str(PIPELINES / f"{name}.py"))
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        return names["pipeline"].run(folder), names


def build_seconds(name, cache):
    """CPU time of a fresh process that builds as far as the package."""
    command = [sys.executable, "-m", "ipuflow", "run", PIPELINES / f"{name}.py", "--until=package", "--cache", cache]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid, 0)
    return float("nan") if status else usage.ru_utime + usage.ru_stime


def measure() -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        yield "FP32 stencil, 2,048 x 2,048: build", f"{build_seconds('heat', folder):.1f} CPU s (target: 10)"
        result, _ = run("heat", folder, steps=str(STEPS))
        step = result.profile.loops.cycles.max() / STEPS
        yield (
            "FP32 stencil, 2,048 x 2,048",
            f"{step:,.0f} simulated cycles a step (target: 15,000), check passed: {result.check.passed}",
        )

        result, names = run("stream", folder)
        for kernel, arrays in names["arrays_moved"].items():
            rate, target = 4 * names["n"] * arrays / result.outputs[kernel], " (target: 16.8)" * (kernel == "triad")
            yield (
                f"STREAM {kernel}",
                f"{rate:.1f} bytes a simulated cycle a tile{target}, check passed: {result.check.passed}",
            )


if __name__ == "__main__":
    for what, figure in measure():
        print(f"{what:<40}{figure}", flush=True)
