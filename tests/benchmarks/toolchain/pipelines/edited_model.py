"""The model that edits.py edits: 24 dense layers, no two alike, with some norms and a kernel of the user's."""

import numpy as np

import ipuflow as ipu
from ipuflow import lang, ops

BATCH = 128
WIDTHS = [
    *(640, 832, 512, 1088, 768, 448, 960, 704, 1152, 384, 896, 576, 1024),
    *(736, 320, 864, 608, 992, 480, 800, 672, 1120, 416, 928, 256),
]
ACTIVATIONS = [ops.gelu, ops.tanh, ops.relu, ops.sigmoid]
CHOSEN_ACTIVATIONS = {10: ops.relu}


@ipu.kernel
def softsign(y: lang.Out[lang.float16], x: lang.In[lang.float16], n: lang.int32):
    for i in lang.parallel(n):
        y[i] = x[i] / (1.0 + abs(x[i]))


rng = np.random.default_rng(0)
g = ipu.Graph()
h = g.input("x", (BATCH, WIDTHS[0]), "float16")
for layer, width in enumerate(WIDTHS[1:]):
    weights = rng.standard_normal((h.shape[1], width), np.float32) / h.shape[1] ** 0.5
    bias = rng.standard_normal(width, np.float32) / 8
    h = h @ g.parameter(f"w{layer}", weights.astype("float16")) + g.parameter(f"b{layer}", bias.astype("float16"))
    h = CHOSEN_ACTIVATIONS.get(layer, ACTIVATIONS[layer % len(ACTIVATIONS)])(h)
    if layer == 5:
        h = ipu.tiles.map(softsign, h.shape, h, width, reference=lambda x, n: x / (1 + abs(x)))
    if layer in (7, 19):
        h = ops.softmax(h) * float(width)
g.output("y", h)
pipeline = ipu.Pipeline(g, {"x": rng.standard_normal((BATCH, WIDTHS[0])).astype("float16")})
