"""Square matrix products of several sizes and precisions, plotted under the roofs of the matrix unit and the fabric.

ipuflow run pipelines/peak_flops.py                             # writes roofline.png
ipuflow run pipelines/peak_flops.py --set sizes=64,128 --set tiles=16
"""

import numpy as np
from matplotlib.figure import Figure

import ipuflow as ipu

sizes = [int(size) for size in ipu.option("sizes", "512,1024,2048,4096").split(",")]
tiles = ipu.option("tiles", 1472)
picture = ipu.option("picture", "roofline.png")

# The operands, the partial sums, and the FLOP that a tile can then do in a cycle.
MODES = {"FP32": ("float32", "float32", 32), "mixed": ("float16", "float32", 64), "FP16": ("float16", "float16", 128)}
FABRIC = 8  # the most bytes that a tile can receive in a cycle
TERAFLOPS = tiles * 1.5e-3  # for one FLOP a cycle a tile, at 1.5 GHz


def product(mode, size):
    dtype, partials, _ = MODES[mode]
    a, b = ((np.random.default_rng(0).random((2, size, size), np.float32) - 0.5) * size**-0.25).astype(dtype)
    g = ipu.Graph()
    g.output("c", ipu.ops.matmul(g.input("a", a.shape, dtype), g.input("b", b.shape, dtype), partials=partials))
    return ipu.Pipeline(g, {"a": a, "b": b}, tiles=tiles)


pipeline = ipu.Sweep(product, mode=MODES, size=sizes)

# The plot needs the results now. They are cached, so nothing is run twice.
swept = pipeline.run()
points = swept.results[swept.results.fits].set_index(["mode", "size"])
points["rate"] = points.flops / points.cycles * TERAFLOPS / tiles
points["intensity"] = (
    points.flops / swept.exchanges.eval("moved = bytes * passes").groupby(["mode", "size"]).moved.sum()
)
kind = "Simulated" if points.simulated.all() else "Measured"

figure = Figure(layout="constrained")
axes = figure.subplots(subplot_kw={"xlabel": "FLOP for each byte exchanged", "ylabel": f"{kind} TFLOP/s"})
intensities = np.geomspace(1, 300, 300)
for mode, of_mode in points.reset_index().groupby("mode"):
    (roof,) = axes.loglog(intensities, TERAFLOPS * np.minimum(FABRIC * intensities, MODES[mode][2]), label=mode)
    axes.plot(of_mode.intensity, of_mode.rate, "o", color=roof.get_color())
    for size, intensity, rate in zip(of_mode["size"], of_mode.intensity, of_mode.rate, strict=True):
        axes.annotate(f" {size}", (intensity, rate), fontsize="small")
        share = rate / TERAFLOPS / MODES[mode][2]
        print(f"{mode:<6}{size:>6}: {rate:7.2f} {kind.lower()} TFLOP/s, {share:.0%} of the peak")
axes.legend()
figure.savefig(picture)
