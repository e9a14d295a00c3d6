"""The projections and attention of a SigLIP layer: 729 tokens, 16 heads of 72, in FP16.

ipuflow run pipelines/attention.py
ipuflow run pipelines/attention.py --set tokens=4096 --set causal=true      # too many scores to hold at once
"""

import numpy as np

import ipuflow as ipu

tokens = ipu.option("tokens", 729)
heads = ipu.option("heads", 16)
width = ipu.option("width", 72)
partials = ipu.option("partials", "float32")
features = heads * width


def normal(shape, scale, seed):
    return (scale * np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)).astype(np.float16)


g = ipu.Graph()
x = g.input("x", (tokens, features), "float16")


def projected(name, seed):
    weights = g.parameter(name, normal((features, features), features**-0.5, seed))
    return ipu.ops.matmul(x, weights, partials=partials).reshape(tokens, heads, width).transpose(1, 0, 2)


q = projected("w_q", seed=101)
k = projected("w_k", seed=102)
v = projected("w_v", seed=103)
g.output("y", ipu.ops.attention(q, k, v, causal=ipu.option("causal", False), partials=partials))

inputs = {"x": normal((tokens, features), 1.0, seed=ipu.option("seed", 0))}
pipeline = ipu.Pipeline(g, inputs, tiles=ipu.option("tiles", 1472), replicate_inputs=ipu.option("replicate", False))
