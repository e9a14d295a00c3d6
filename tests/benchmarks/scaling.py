"""How a build grows with its graph, on 1,472 tiles, from an empty cache through `package`."""

import sys
import tempfile
import time
from collections.abc import Iterator

import numpy as np

import ipuflow as ipu
from ipuflow.cache.executor import Executor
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


def build(graph):
    """CPU seconds, and the bytes in the longest tile image."""
    pipeline = ipu.Pipeline(graph)
    with tempfile.TemporaryDirectory() as folder:
        started, executor = time.process_time(), Executor(folder, scheduler="sync")
        (package,) = executor.values([pipeline.package])
        seconds = time.process_time() - started
    return seconds, max(sum(len(each.data) for each in tile.segments) for tile in parse_package(package).tiles)


def measure() -> Iterator[tuple[str, str]]:
    build(chain(1))  # imports, and native code
    (one, code), (many, more_code) = build(blocks(1)), build(blocks(27))
    yield "building 1 and 27 MLP blocks", f"{one:.1f} and {many:.1f} CPU s: {many / one:.2f} times (target: 1.3)"
    yield (
        "their code on the fullest tile",
        f"{code:,} and {more_code:,} bytes: {more_code / code:.2f} times (target: 1.3)",
    )
    few, many = build(chain(10))[0], build(chain(100))[0]
    yield "building 20 and 200 operators", f"{few:.1f} and {many:.1f} CPU s: {many / few:.1f} times (target: 12)"


if __name__ == "__main__":
    sys.stdout.writelines(f"{what:<60}{figure}\n" for what, figure in measure())
