"""How fast the simulator is. Times are CPU seconds over all threads, unless they say otherwise."""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

sys.path.insert(0, str(SUPPORT := Path(__file__).resolve().parents[1] / "support"))
import processes
from exchange_patterns import SOURCE, TARGET, TILES, all_to_all
from processes import Spent

import ipuflow as ipu
from ipuflow.program import Binding, Compute, Exchange, Pointer, Repeat, Stamp
from ipuflow.sim import Tile
from ipuflow.sim.machine import Machine

PASSES = 2_000_000
SCALAR = f"""
entry: setzi $m0, {PASSES // 4 - 1}; shl $m0, $m0, 2; setzi $m1, 0x90000; setzi $m2, 1
1:  ld32 $m3, $m1, 0
    add $m3, $m3, $m2
    shl $m4, $m2, 3
    xor $m2, $m2, $m4
    and $m5, $m2, 255
    brz $m5, 2f
    mul $m3, $m3, 3
2:  st32 $m3, $m1, 1
    add $m2, $m2, 7
    brnzdec $m0, 1b
"""

GEMM = """
import numpy as np
import ipuflow as ipu

def matrix(seed):
    values = np.linspace(-0.2, 0.2, 1 << 16).astype(np.float16)
    return values[np.random.default_rng(seed).integers(1 << 16, size=(4096, 4096), dtype=np.uint16)]

g = ipu.Graph()
a, b = g.input("a", (4096, 4096), "float16"), g.parameter("b", matrix(0))
g.output("c", ipu.ops.matmul(a, b, partials=ipu.option("partials", "float16")))
pipeline = ipu.Pipeline(g, {"a": matrix(1)})
"""
ENCODER = f"""
import sys
sys.path.append({str(SUPPORT)!r})
import ipuflow as ipu
from encoders import BERT_BASE

pipeline = BERT_BASE._replace(layers=ipu.option("layers", 12), batch=ipu.option("batch", 16)).pipeline()
"""
PRODUCT = """
import os, time
os.environ |= dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1")
import numpy as np
a, b = np.random.default_rng(0).standard_normal((2, 4096, 4096), np.float32)
started = time.process_time()
a @ b
print(time.process_time() - started)
"""

ADD = """
#include "kernel.inc"
WORKER_KERNEL add_pairs, 4              // add_pairs(out, a, b, pairs of FP32 values)
    WORKER_NUMBER $m0
    SHARE $m5, $m0, $m1
    shl $m0, $m0, 3
    REPEAT $m5, 1f
    { ld64 $a0:1, $m3, $m0, 0 ; fnop }
    { ld64 $a2:3, $m4, $m0, 0 ; fnop }
    { nop ; f32v2add $a0:1, $a0:1, $a2:3 }
    { st64step $a0:1, $m2, $m0+=, CTXT_WORKERS ; fnop }
1:  exitz $mzero
END add_pairs
"""
LAYERS, WEIGHTS, WEIGHT_BYTES = 30, 0xA8000, 6144  # a tile's share of a layer


def timed(work: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    started = clock()
    work()
    return clock() - started


def scalar() -> Iterator[tuple[str, str]]:
    worker, supervisor = f".worker\n{SCALAR}exitz $mzero", f".supervisor\n{SCALAR}br $lr"
    Tile().run_worker(".worker\nentry: exitz $mzero")
    for what, run in {
        "a worker, with the time to translate it": lambda: Tile().run_worker(worker),
        "a worker, interpreted": lambda: Tile._within(Machine(1, warm=0), 0).run_worker(worker),
        "the supervisor": lambda: Tile().call(supervisor, "entry"),
    }.items():
        yield f"Scalar code on {what}", f"{timed(run) / (10 * PASSES) * 1e9:.1f} ns an instruction (target 8)"


def load_stage(folder: Path, source: str, *settings: str) -> Spent:
    """The whole command that boots, runs and stores the result, with all before `load` cached."""
    (folder / "pipeline.py").write_text(source)
    command = ("-m", "ipuflow", "run", folder / "pipeline.py", "--cache", folder / "cache", "--json", *settings)
    processes.timed(*command, "--until=frames")
    spent = processes.timed(*command, "--until=load", "--no-check")
    assert json.loads(spent.output)["cycles"]
    return spent


def gemm(folder: Path) -> Iterator[tuple[str, str]]:
    for partials in ("float16", "float32"):
        spent = load_stage(folder, GEMM, f"--set=partials={partials}")
        product = float(processes.timed("-c", PRODUCT).output)
        figure = f"{spent.cpu_seconds:.1f} s, {spent.cpu_seconds / product:.1f} times NumPy's {product:.2f} s"
        yield f"GEMM 4096^3 with {partials} partials", f"{figure}, {spent.gigabytes:.1f} GB (target 5 times, 4 GB)"


def bert(folder: Path) -> Iterator[tuple[str, str]]:
    spent = load_stage(folder, ENCODER)
    figure = f"{spent.cpu_seconds:.1f} s, {spent.gigabytes:.1f} GB"
    yield "12 layers of BERT-base's size, batch 16", f"{figure} (target 16 s, 4 GB)"


def layers(folder: Path) -> Iterator[tuple[str, str]]:
    few, many = (load_stage(folder, ENCODER, f"--set=layers={count}", "--set=batch=2") for count in (3, 30))
    times = f"{few.cpu_seconds:.1f} and {many.cpu_seconds:.1f} s: {many.cpu_seconds / few.cpu_seconds:.1f} times"
    yield "3 and 30 such layers, batch 2", f"{times} (target 12)"
    sizes = f"{few.gigabytes:.1f} and {many.gigabytes:.1f} GB: {many.gigabytes / few.gigabytes:.1f} times"
    yield "their peak memory", f"{sizes} (target 12)"


def short_phases() -> ipu.TileProgram:
    """Shaped like a token of a small language model: 450 phases, and 135 M multiply-adds in short kernels."""
    everyone = [(s, SOURCE, {r: TARGET + 32 * s for r in TILES.tolist() if r != s}, 8) for s in range(36)]
    spread, partials = (ipu.exchange.schedule(each).rows for each in (everyone, all_to_all(8, TILES.reshape(-1, 4))))
    stamp, steps = Stamp(0x70000), {}
    for tile in TILES.tolist():
        layer = []
        for third in range(3):
            share = Pointer(WEIGHTS + WEIGHT_BYTES // 3 * third, WEIGHT_BYTES)
            product = Compute("gemv_f16_f32", SOURCE, TARGET, share, 1, 4, 1, 1 | 1 << 16, 16)
            layer += [Exchange(spread[tile]), stamp, product, stamp]
            layer += [Exchange(partials[tile]), stamp, Compute("add_pairs", 0x68000, TARGET, SOURCE, 8), stamp] * 4
        steps[tile] = [Repeat(LAYERS, layer)]
    size = LAYERS * WEIGHT_BYTES
    slices = [(tile, WEIGHTS, size * tile, size) for tile in steps]
    weights = Binding("weights", "float16", (len(steps) * size // 2,), slices)
    return ipu.TileProgram(steps, assembly=ADD, parameters=[weights])


def token(folder: Path) -> Iterator[tuple[str, str]]:
    weights = {"weights": np.full(len(TILES) * LAYERS * WEIGHT_BYTES // 2, 0.01, np.float16)}
    package = folder / "token.ipuexe"
    package.write_bytes(ipu.Pipeline(short_phases(), {}, parameters=weights).package.compute())
    started = time.perf_counter()
    with ipu.load(package, parameters=weights) as session:
        yield "Booting 1,472 tiles with 270 MB of weights", f"{time.perf_counter() - started:.1f} s of wall time"
        first, *later = (timed(session.run, time.perf_counter) for _ in range(5))
        figure = (
            f"{np.median(later):.2f} s of wall time, {timed(session.run):.2f} s of CPU; {first:.2f} s the first time"
        )
        yield "660,000 tile-phases with 135 M multiply-adds", f"{figure} (target 1.5 s)"


def measure(parts=(gemm, bert, layers, token)) -> Iterator[tuple[str, str]]:
    yield from scalar()
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            yield from part(Path(folder))


if __name__ == "__main__":
    for line in measure([globals()[name] for name in sys.argv[1:]]) if sys.argv[1:] else measure():
        print(*line, sep=": ", flush=True)
