"""How a build grows with its graph, on 1,472 tiles, from an empty cache through `package`."""

import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import ipuflow as ipu
from ipuflow.formats.package_file import parse_package


def block(x, up, down):
    return [ipu.ops.gelu(x @ up, approximate="tanh") @ down]


def blocks(count):
    g, shapes = ipu.Graph(), {"up": (1152, 4304), "down": (4304, 1152)}
    weights = [
        [g.parameter(f"{name}{layer}", np.zeros(shape, np.float16)) for layer in range(count)]
        for name, shape in shapes.items()
    ]
    g.output("y", *g.repeat(count, block, [g.input("x", (729, 1152), "float16")], iterated=weights))
    return g


def chain(layers):
    """Unrolled. The widths all differ, so that no work is shared between layers."""
    g = ipu.Graph()
    x = g.input("x", (256, 256), "float16")
    for layer in range(layers):
        weights = np.zeros((x.shape[1], 256 + 16 * (layer * 7 % 23) + layer // 23), np.float16)
        x = ipu.ops.relu(x @ g.parameter(f"w{layer}", weights))
    g.output("y", x)
    return g


def mixed(rows):
    g = ipu.Graph()
    hidden = ipu.ops.gelu(g.input("x", (rows, 1024), "float16") @ g.input("w", (1024, 1024), "float16"))
    g.output("y", ipu.ops.softmax(ipu.ops.reshape(hidden, (rows * 4, 256))))
    return g


def build(make, size):
    """CPU seconds, peak GB, and the bytes in the longest tile image. Imports are done first, by a tiny build."""
    with tempfile.TemporaryDirectory() as warm_up, tempfile.TemporaryDirectory() as folder:
        ipu.Pipeline(chain(1), tiles=8).package.compute(warm_up)
        pipeline, started = ipu.Pipeline(make(size)), time.process_time()
        package = pipeline.package.compute(folder)
        seconds = time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return seconds, peak, max(sum(len(each.data) for each in tile.segments) for tile in parse_package(package).tiles)


def compared(make, *sizes, repeats=1):
    """Medians, with the sizes taken in turn."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rounds = [[pool.submit(build, make, size).result() for size in sizes] for _ in range(repeats)]
    results = np.median(rounds, axis=0)
    forms = ("{:.1f} and {:.1f} CPU s", "{:.2f} and {:.2f} GB", "{:,.0f} and {:,.0f} bytes")
    return [f"{form.format(a, b)}: {b / a:.2f} times" for form, a, b in zip(forms, *results, strict=True)]


def measure() -> Iterator[tuple[str, str]]:
    seconds, _, code = compared(blocks, 1, 27, repeats=5)
    yield "building 1 and 27 MLP blocks", f"{seconds} (target: 1.3)"
    yield "their code on the fullest tile", f"{code} (target: 1.3)"
    for what, *how in (("20 and 200 operators", chain, 10, 100), ("1,000 and 10,000 rows", mixed, 1000, 10_000)):
        seconds, memory, _ = compared(*how)
        yield f"building {what}", f"{seconds} (target: 12)"
        yield "their peak memory", f"{memory} (target: 12)"
