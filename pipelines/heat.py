"""Heat spreads over an insulated plate: a five-point stencil with halo exchange, in one loop on the chip.

ipuflow run pipelines/heat.py                                   # writes heat.png
ipuflow run pipelines/heat.py --set size=256 --set tiles=16 --set steps=100
"""

import numpy as np
import scipy.fft
from matplotlib.image import imsave

import ipuflow as ipu
from ipuflow import lang

size = ipu.option("size", 2048)
steps = ipu.option("steps", 1000)
tiles = ipu.option("tiles", 1472)
picture = ipu.option("picture", "heat.png")
RATE = 0.1875

across = max(divisor for divisor in range(1, int(tiles**0.5) + 1) if tiles % divisor == 0)
plate = ipu.tiles.Partition((size, size), np.arange(tiles).reshape(-1, across), halo=1, mode="edge")
height, width = plate.block_shape


@ipu.kernel
def diffuse(new: lang.Out[lang.float32], u: lang.In[lang.float32]):
    # One flat loop is quickest. What it writes in the side halos is wrong, and `refresh` replaces it.
    for i in lang.parallel(width, (height - 1) * width):
        new[i] = (1 - 4 * RATE) * u[i] + RATE * (u[i - 1] + u[i + 1] + u[i - width] + u[i + width])


def step(u):
    return plate.refresh(ipu.tiles.map(diffuse, u.shape, u, flops=6 * size**2))


g = ipu.Graph()
u = plate.split(g.input("start", (size, size), "float32"))
if steps % 2:
    u = step(u)
if steps > 1:  # with two steps a pass, the second writes over the first one's input, and nothing is copied
    (u,) = g.repeat(steps // 2, lambda u: [step(step(u))], [u])
g.output("end", plate.join(u))

spots = np.random.default_rng(0).random((16, 16)) ** 4
start = spots[np.ix_(*[np.arange(size) * 16 // size] * 2)].astype(np.float32)


def drive(session):
    outputs = session.run({"start": start})
    imsave(picture, outputs["end"], cmap="inferno")
    print(f"{steps:,} steps took {session.cycles:,} {'simulated ' * session.simulated}cycles; wrote {picture}")
    return outputs


def check(outputs):
    """Each cosine wave only fades, by a known factor at each step."""
    bend = 2 - 2 * np.cos(np.pi * np.arange(size) / size)
    exact = scipy.fft.idctn(scipy.fft.dctn(start.astype(np.float64)) * (1 - RATE * (bend + bend[:, None])) ** steps)
    error = np.abs(outputs["end"] - exact).max() / exact.max()
    return error < 1e-6 + 1e-8 * steps, error  # rounding errors mostly cancel


pipeline = ipu.Pipeline(g, tiles=tiles, drive=drive, check=check)
