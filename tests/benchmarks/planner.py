"""The planner on ipu-stack's workloads, with 1,472 tiles. It asserts nothing. Name some workloads to run only those."""

import os
import re
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ipuflow.cache import options

PIPELINES = Path(__file__).resolve().parents[2] / "pipelines"
AS_IPU_STACK = {"partials": "float16", "replicate": "true"}


class Workload(NamedTuple):
    title: str
    file: str
    settings: dict[str, str]
    their_cycles: int
    target_cycles: int
    target_seconds: int


WORKLOADS = {
    "gemm": Workload("GEMM 1024^3", "gemm.py", {}, 29_402, 24_000, 6),
    "inputs": Workload(
        "GEMM 1024^3 of two inputs, sent once",
        "gemm.py",
        {"second": "input", "replicate": "false"},
        1_918_086,
        50_000,
        6,
    ),
    "large": Workload("GEMM 4096^3", "gemm.py", {"size": "4096"}, 2_262_696, 1_300_000, 10),
    "mlp": Workload("MLP", "mlp.py", {"approximate": "tanh", "bias": "false"}, 172_236, 172_000, 15),
    "mlp-fp8": Workload(
        "MLP in FP8", "mlp.py", {"approximate": "tanh", "bias": "false", "float8": "true"}, 127_872, 100_000, 15
    ),
    "attention": Workload("QKV and attention", "attention.py", {}, 195_096, 195_000, 15),
}


def build_seconds(file, settings, cache):
    """CPU time of a fresh process that builds as far as the package."""
    arguments = [f"--set={name}={value}" for name, value in settings.items()]
    command = [
        sys.executable,
        "-m",
        "ipuflow",
        "run",
        PIPELINES / file,
        "--until=package",
        "--cache",
        cache,
        *arguments,
    ]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid, 0)
    return float("nan") if status else usage.ru_utime + usage.ru_stime


def simulate(file, settings, cache):
    """The run's figures, and how the planner's estimates compare with the cycles of the steps that they are for."""
    with options.entering(options.Scope(settings)):
        pipeline = runpy.run_path(str(PIPELINES / file))["pipeline"]
    result = pipeline.run(cache)
    estimates = re.findall(r"estimated ([\d,]+) cycles", str(pipeline.plan.compute(cache)))
    estimated = sum(int(each.replace(",", "")) for each in estimates)

    steps = result.profile.steps
    phases = steps.groupby("phase").agg(end=("end", "max"), operation=("operation", "first"))
    spent = phases.end.diff().fillna(phases.end.iloc[0] - steps.start[steps.phase == phases.index[0]].max())
    planned = int(spent[phases.operation.astype(str).str.match("matmul|attention")].sum())
    return (
        f"{result.cycles:,} simulated cycles, {result.host_bytes:,} host bytes, check passed: {result.check.passed}",
        f"{estimated:,} cycles against {planned:,} simulated, {estimated / planned - 1:+.1%} (target: within 10%)",
    )


def measure(names=WORKLOADS) -> Iterator[tuple[str, str]]:
    for title, file, settings, their_cycles, target_cycles, target_seconds in map(WORKLOADS.get, names):
        with tempfile.TemporaryDirectory() as cache:
            seconds = build_seconds(file, AS_IPU_STACK | settings, cache)
            yield f"{title}: build", f"{seconds:.1f} CPU s (target: {target_seconds})"
            figures, estimate = simulate(file, AS_IPU_STACK | settings, cache)
            yield f"{title}: FP16 partials", f"{figures} (target: {target_cycles:,}; ipu-stack: {their_cycles:,})"
            yield f"{title}: FP16 partials, estimate", estimate
            figures, estimate = simulate(file, settings, cache)
            yield f"{title}: defaults", figures
            yield f"{title}: defaults, estimate", estimate


if __name__ == "__main__":
    for what, figure in measure(sys.argv[1:] or WORKLOADS):
        print(f"{what:<62}{figure}", flush=True)
