"""Prints the figures of docs/performance.md. It asserts nothing. Name some benchmarks to run only those."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MLP = ROOT / "pipelines" / "mlp.py"


def measure(*arguments):
    """Seconds, peak resident GB and standard output of a fresh Python process."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    output = process.stdout.read()
    usage = os.wait4(process.pid, 0)[2]
    return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, output


def show(name, text):
    print(f"{name:<52}{text}", flush=True)


def run_mlp(name, cache, *arguments, repeats=1):
    runs = [measure("-m", "ipuflow", "run", MLP, "--json", "--cache", cache, *arguments) for _ in range(repeats)]
    seconds, memory, output = sorted(runs)[repeats // 2]
    report = json.loads(output)
    show(name, f"{seconds:5.1f} s  {memory:.2f} GB  {sum(stage['ran'] > 0 for stage in report['stages'])} stages ran")
    return report


def mlp(folder):
    run_mlp(
        "a tiny MLP, which compiles the simulator if need be",
        folder / "tiny",
        "--set=tokens=1",
        "--set=hidden=64",
        "--set=tiles=2",
    )
    cold = run_mlp("MLP, empty cache", folder / "mlp")
    run_mlp("MLP, no change", folder / "mlp", repeats=5)
    run_mlp("MLP, new input values", folder / "mlp", "--set=seed=1")
    fast = run_mlp("MLP, FP16 partials", folder / "mlp", "--set=partials=float16")
    for name, report in (("FP32", cold), ("FP16", fast)):
        figures = f"{report['cycles']:,} cycles, {report['tiles_used']:,} tiles, {report['host_bytes'] / 1e6:.1f} MB from the host"
        show(f"simulated, with {name} partials", f"{figures}, check passed: {report['check']['passed']}")
    seconds = measure("-m", "ipuflow", "run", MLP, "--cache", folder / "mlp", "--set=tiles=34")[0]
    show("refusing the MLP on 34 tiles", f"{seconds:5.1f} s")


def schedulers(folder):
    """Cold builds through `package`. A cluster's own start-up is not counted."""
    from distributed import LocalCluster

    def median_build(name, scheduler):
        command = ("-m", "ipuflow", "run", MLP, "--until=package", "--scheduler", scheduler, "--cache")
        seconds = statistics.median(measure(*command, folder / f"{name}-{attempt}")[0] for attempt in range(3))
        show(f"cold build, {name}", f"{seconds:5.1f} s")
        return seconds

    for scheduler in ("sync", "threads", "processes"):
        median_build(scheduler, scheduler)
    times = []
    for workers in (1, 2):
        with LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
            times.append(median_build(f"cluster of {workers}", cluster.scheduler_address))
    show("speed-up of two workers over one", f"{times[0] / times[1]:5.2f}")


BENCHMARKS = {each.__name__: each for each in (mlp, schedulers)}

if __name__ == "__main__":
    show("yardstick", f"{measure('-c', 'sum(i*i for i in range(20_000_000))')[0]:5.1f} s")
    for chosen in sys.argv[1:] or BENCHMARKS:
        with tempfile.TemporaryDirectory() as scratch:
            BENCHMARKS[chosen](Path(scratch))
