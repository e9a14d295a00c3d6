"""What an edit to edited_model.py costs, on 1,472 tiles. It asserts nothing. Name some edits to run only those.

A share is the CPU time of `ipuflow run FILE --until package` after the edit, over that of a cold build, each less that
of an unchanged run. Every edit is made to the original model.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

MODEL = Path(__file__).parent / "pipelines/edited_model.py"


class Edit(NamedTuple):
    title: str
    old: str
    new: str
    target: float


EDITS = {
    "activation": Edit("another activation in one layer", "{10: ops.relu}", "{10: ops.tanh}", 0.2),
    "rename": Edit("a renamed output", 'g.output("y"', 'g.output("logits"', 0.2),
    "kernel": Edit("an edit to one kernel", "(1.0 + abs(x[i]))", "(1.0 + abs(x[i]) + x[i] * x[i])", 0.2),
    "operator": Edit("one more operator", "in (7, 19)", "in (7, 13, 19)", 0.35),
    "width": Edit("one layer's width", "576, 1024)", "656, 1024)", 0.35),
}


class Build(NamedTuple):
    cpu_seconds: float
    added_bytes: int  # to the store
    stages: list[dict]


def stored_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def build(folder: Path, text: str) -> Build:
    model = folder / "model.py"
    cache = folder / "cache"
    model.write_text(text)
    before = stored_bytes(cache)
    command = [sys.executable, "-m", "ipuflow", "run", model, "--until=package", "--json", "--cache", cache]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    report = json.loads(process.stdout.read())
    usage = os.wait4(process.pid, 0)[2]
    return Build(usage.ru_utime + usage.ru_stime, stored_bytes(cache) - before, report["stages"])


def measure(names=EDITS) -> Iterator[tuple[str, str]]:
    original = MODEL.read_text()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cold = build(folder, original)
        yield "cold", f"{cold.cpu_seconds:.1f} CPU s, {cold.added_bytes / 1e6:.1f} MB"
        unchanged = statistics.median(build(folder, original).cpu_seconds for _ in range(3))
        yield "unchanged (median of three)", f"{unchanged:.1f} CPU s"
        for edit in map(EDITS.get, names):
            edited = build(folder, original.replace(edit.old, edit.new))
            share = (edited.cpu_seconds - unchanged) / (cold.cpu_seconds - unchanged)
            ran = " ".join(stage["name"] for stage in edited.stages if stage["ran"])
            cost = f"{edited.cpu_seconds:.1f} CPU s, {edited.added_bytes / 1e6:.1f} MB"
            yield edit.title, f"share {share:.2f} (target: {edit.target}); {cost}; ran {ran}"
