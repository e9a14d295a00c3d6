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
TINY = ("--set=tokens=1", "--set=hidden=64", "--set=tiles=2")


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
    run_mlp("a tiny MLP, which may compile the simulator", folder / "tiny", *TINY)
    cold = run_mlp("MLP, empty cache", folder / "mlp")
    run_mlp("MLP, no change", folder / "mlp", repeats=5)
    run_mlp("MLP, new input values", folder / "mlp", "--set=seed=1")
    fast = run_mlp("MLP, FP16 partials", folder / "mlp", "--set=partials=float16")
    for name, report in (("FP32", cold), ("FP16", fast)):
        figures = f"{report['cycles']:,} cycles, {report['tiles_used']:,} tiles, {report['host_bytes']:,} host bytes"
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
    for scheduler in ("threads", "processes"):
        run_mlp(f"MLP, empty cache, {scheduler}", folder / f"whole-{scheduler}", "--scheduler", scheduler)
        run_mlp(f"a tiny MLP, empty cache, {scheduler}", folder / f"tiny-{scheduler}", "--scheduler", scheduler, *TINY)
    times = []
    for workers in (1, 2):
        with LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
            times.append(median_build(f"cluster of {workers}", cluster.scheduler_address))
    show("speed-up of two workers over one", f"{times[0] / times[1]:5.2f}")


def write_full_size_popef(path):
    """No two tiles share a byte and nothing compresses, which is the worst case."""
    import numpy as np

    from ipuflow.elf.link import Image, Segment
    from ipuflow.elf.write import write_executable
    from ipuflow.formats.popef import write_popef

    rng = np.random.default_rng(0)
    tiles = (Image(0x4C010, (Segment(0x4C010, rng.bytes(643 * 992)),), {}) for _ in range(1472))
    Path(path).write_bytes(write_popef(list(map(write_executable, tiles))))


def conversion(folder):
    popef = folder / "full.popef"
    measure("-c", f"import runpy; runpy.run_path({__file__!r})['write_full_size_popef']({str(popef)!r})")
    (folder / "pipeline.py").write_text(
        f"import ipuflow as ipu\nconversion = ipu.baremetal.convert(ipu.File({str(popef)!r}))\n"
        "pipeline = dict(enumerate(conversion.frames))\n"
    )
    frames = (
        f"from ipuflow.cli.images import *\nfolder = Path({str(folder)!r})\n"
        "for row in range(23): write_frames(folder / 'out', 64 * row, 64, folder / 'frames')"
    )
    for name, command in (
        ("popef-to-ipuimg", ("-m", "ipuflow", "popef-to-ipuimg", popef, folder / "out")),
        ("bootloader-frames, all 23 rows", ("-c", frames)),
        (
            "POPEF to frames, as cached stages",
            ("-m", "ipuflow", "run", folder / "pipeline.py", "--cache", folder / "cache"),
        ),
    ):
        seconds, memory, output = measure(*command)
        show(
            f"{popef.stat().st_size / 1e6:.0f} MB: {name}",
            f"{seconds:5.1f} s  {memory:.2f} GB" + "  FAILED" * (not output),
        )


BENCHMARKS = {each.__name__: each for each in (mlp, schedulers, conversion)}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or BENCHMARKS:
        show("yardstick", f"{measure('-c', 'sum(i*i for i in range(20_000_000))')[0]:5.1f} s")
        with tempfile.TemporaryDirectory() as scratch:
            BENCHMARKS[chosen](Path(scratch))
