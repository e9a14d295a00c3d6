"""A feed-forward block at the size of SigLIP's: 729 x 1152 -> 4304 -> 1152, in FP16.

ipuflow run pipelines/mlp.py
ipuflow run pipelines/mlp.py --set seed=1                       # new input values: nothing is compiled
ipuflow run pipelines/mlp.py --set tokens=64 --set tiles=128
"""

import numpy as np

import ipuflow as ipu

tokens, width, hidden = ipu.option("tokens", 729), ipu.option("width", 1152), ipu.option("hidden", 4304)
partials = ipu.option("partials", "float32")


def normal(shape, scale, seed):
    return (scale * np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)).astype(np.float16)


g = ipu.Graph()
x = g.input("x", (tokens, width), "float16")
w_up = g.parameter("w_up", normal((width, hidden), width**-0.5, seed=101))
b_up = g.parameter("b_up", normal(hidden, 0.1, seed=102))
w_down = g.parameter("w_down", normal((hidden, width), hidden**-0.5, seed=103))
b_down = g.parameter("b_down", normal(width, 0.1, seed=104))

h = ipu.ops.gelu(ipu.ops.matmul(x, w_up, partials=partials) + b_up)
g.output("y", ipu.ops.matmul(h, w_down, partials=partials) + b_down)

inputs = {"x": normal((tokens, width), 1.0, seed=ipu.option("seed", 0))}
pipeline = ipu.Pipeline(g, inputs=inputs, tiles=ipu.option("tiles", 1472))
