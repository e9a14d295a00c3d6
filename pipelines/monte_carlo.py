"""Pi, and an integral over four dimensions, from the tiles' random number generators, with error bars.

ipuflow run pipelines/monte_carlo.py
ipuflow run pipelines/monte_carlo.py --set tiles=8 --set samples=1000
"""

import math

import ipuflow as ipu
from ipuflow import lang

tiles = ipu.option("tiles", 1472)
samples = ipu.option("samples", 10_000)  # for each worker
WORKERS = 6


def dart():
    x, y = lang.uniform(), lang.uniform()
    return lang.where(x * x + y * y < 1, 4.0, 0.0)


def bell():
    point = lang.uniform(lang.f32v4)
    return lang.exp(-sum(point * point))


QUANTITIES = {"pi": (dart, math.pi), "integral": (bell, (math.sqrt(math.pi) / 2 * math.erf(1)) ** 4)}


def averaging(sample):
    @ipu.kernel
    def average(means: lang.Out[lang.float32]):
        total = 0.0
        for _ in range(samples):
            total += sample()
        means[lang.worker()] = total / samples

    return average


g = ipu.Graph()
for name, (sample, _) in QUANTITIES.items():
    # Every worker has a generator of its own, so the scatter of their means gives the standard error.
    means = ipu.tiles.map(averaging(sample), (tiles, WORKERS), graph=g, cycles=200 * samples)
    mean = ipu.ops.mean(means)
    variance = ipu.ops.sum(ipu.ops.square(means - mean)) / (means.size - 1)
    g.output(name, ipu.ops.stack([mean, ipu.ops.sqrt(variance / means.size)]))


def drive(session):
    outputs = session.run()
    for name, (mean, error) in outputs.items():
        print(f"{name} = {mean:.6f} +- {error:.6f}, and is exactly {QUANTITIES[name][1]:.6f}")
    return outputs


def check(outputs):
    for name, (mean, error) in outputs.items():
        assert abs(mean - QUANTITIES[name][1]) < 4 * error, f"{name} is more than four standard errors out"
    darts = tiles * WORKERS * samples
    assert 0.5 < outputs["pi"][1] / math.sqrt(math.pi * (4 - math.pi) / darts) < 2, "the error bar of pi is wrong"


pipeline = ipu.Pipeline(g, tiles=tiles, drive=drive, check=check)
