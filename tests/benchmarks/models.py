"""What the real models cost to build and to simulate, and how many of ONNX's node tests pass."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "tests/support"), str(ROOT / "tests/support/importers")]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float
    report: dict

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} CPU s), {self.gigabytes:.1f} GB"


def run(file: Path, folder: Path, *arguments: str) -> Cost:
    return measured("run", file, "--json", "--cache", folder / file.stem, *arguments)


def measured(*arguments: object) -> Cost:
    """Of an `ipuflow` command that prints JSON."""
    command = [sys.executable, "-m", "ipuflow", *map(str, arguments)]
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    report, usage = json.loads(process.stdout.read()), os.wait4(process.pid, 0)[2]
    memory = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, memory, report)


def minilm(folder: Path) -> Iterator[tuple[str, str]]:
    file = ROOT / "pipelines/minilm.py"
    run(file, folder / "download", "--until=assemble")  # the download is not timed
    cold = run(file, folder)
    yield "MiniLM, 3 sentences of 128 tokens, checked, from an empty cache", f"{cold} (target 120 s)"
    warm = run(file, folder, "--set=sentences=Tiles exchange words.|Each has its own memory.|Nothing is shared.")
    ran = ", ".join(stage["name"] for stage in warm.report["stages"] if stage["ran"])
    yield "MiniLM, 3 new sentences", f"{warm}; ran {ran} (target 15 s, compiling nothing)"
    yield "MiniLM, one sentence", f"{warm.report['cycles'] // 3:,} simulated cycles"


def smollm(folder: Path) -> Iterator[tuple[str, str]]:
    file, more = ROOT / "pipelines/smollm.py", 16
    run(file, folder / "download", "--until=assemble")
    yield "SmolLM2, build", f"{run(file, folder, '--until=package')} (target 90 s)"
    short, long = (run(file, folder, f"--set=tokens={count}", "--no-check") for count in (1, 1 + more))
    seconds, cpu_seconds = ((long[field] - short[field]) / more for field in (0, 1))
    yield "SmolLM2, simulating each further token", f"{seconds:.2f} s ({cpu_seconds:.2f} CPU s) (target 1.5 s)"
    checked = run(file, folder, "--out", str(folder / "out"))
    passed = checked.report["check"]["passed"]
    yield "SmolLM2, 8 tokens once it is built", f"{checked}; check passed: {passed} (target 8 GB)"
    yield "SmolLM2, one token", f"{np.load(folder / 'out/outputs.npz')['cycles'][-1]:,} simulated cycles"


def bert_base(folder: Path) -> Iterator[tuple[str, str]]:
    import onnx_models

    file = onnx_models.bert_base(folder / "bert.onnx")
    flags = ("--shape=input_ids=1,128", "--dtype=float16")
    yield "BERT-base at 128 tokens, build", str(run(file, folder, *flags, "--until=package"))
    yield "BERT-base at 128 tokens", f"{run(file, folder, *flags, '--no-check').report['cycles']:,} simulated cycles"


def node_tests(folder: Path) -> Iterator[tuple[str, str]]:
    import onnx
    import onnx_node_cases as nodes

    os.environ["IPUFLOW_CACHE"] = str(folder / "nodes")
    counts = Counter(nodes.outcome(case, folder) for case in nodes.cases().values())
    what = f"onnx {onnx.__version__}'s {counts.total()} node tests"
    yield what, ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())


def measure(parts=(minilm, smollm, bert_base)) -> Iterator[tuple[str, str]]:
    """The node tests take minutes, so they run only when they are named."""
    with tempfile.TemporaryDirectory() as folder:
        for part in parts:
            yield from part(Path(folder))


if __name__ == "__main__":
    for what, figure in measure([globals()[name] for name in sys.argv[1:]]) if sys.argv[1:] else measure():
        print(f"{what}: {figure}", flush=True)
