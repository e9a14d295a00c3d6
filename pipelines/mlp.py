"""A feed-forward block at the size of SigLIP's: 729 x 1152 -> 4304 -> 1152, in FP16.

ipuflow run pipelines/mlp.py
ipuflow run pipelines/mlp.py --set seed=1                       # new input values: nothing is compiled
ipuflow run pipelines/mlp.py --set tokens=64 --set tiles=128
ipuflow run pipelines/mlp.py --set float8=true                  # quantised, and multiplied in FP8
"""

import numpy as np

import ipuflow as ipu

tokens = ipu.option("tokens", 729)
width = ipu.option("width", 1152)
hidden = ipu.option("hidden", 4304)
partials = ipu.option("partials", "float32")


def noise(shape, deviation, seed):
    """Uniform, which is several times quicker to draw than normal."""
    values = np.linspace(-1, 1, 1 << 16) * deviation * 3**0.5
    return values.astype(np.float16)[np.random.default_rng(seed).integers(1 << 16, size=shape, dtype=np.uint16)]


g = ipu.Graph()


def dense(x, name, outputs, seed):
    weights = g.parameter(f"w_{name}", noise((x.shape[-1], outputs), x.shape[-1] ** -0.5, seed))
    y = ipu.ops.matmul(x, weights, partials=partials)
    return y + g.parameter(f"b_{name}", noise(outputs, 0.1, seed + 1)) if ipu.option("bias", True) else y


x = g.input("x", (tokens, width), "float16")
h = ipu.ops.gelu(dense(x, "up", hidden, seed=101), approximate=ipu.option("approximate", "none"))
g.output("y", dense(h, "down", width, seed=103))

if ipu.option("float8", False):
    g = ipu.quantize(g, "float8", "float8", calibration=[{"x": noise((tokens, width), 1.0, seed=105)}])

inputs = {"x": noise((tokens, width), 1.0, seed=ipu.option("seed", 0))}
pipeline = ipu.Pipeline(g, inputs, tiles=ipu.option("tiles", 1472), replicate_inputs=ipu.option("replicate", False))
