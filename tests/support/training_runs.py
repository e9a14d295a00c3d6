"""A small float16 model with dropout, whose run is saved in tests/fixtures/0.2.0. Its states must stay as they are."""

import numpy as np

import ipuflow as ipu
from ipuflow import ops

ROWS = 64
FIRST_WEIGHT = np.linspace(1, 2, 8, dtype=np.float16).reshape(4, 2)


def pipeline():
    g = ipu.Graph()
    x = ops.dropout(g.input("x", (ROWS, 4), "float16"), 0.25)
    loss = ops.mse_loss(x @ g.parameter("w", FIRST_WEIGHT), g.input("y", (ROWS, 2), "float16"))
    optimizer = ipu.optim.Adam(g.parameters, g.input("rate", (), "float32"))
    step = optimizer.minimize(loss, loss_scale=ipu.optim.LossScale(256, growth_interval=3))
    for name, tensor in {"loss": loss, "dropped": x, "scale": step.loss_scale, "skipped": step.skipped}.items():
        g.output(name, tensor)
    return ipu.Pipeline(g, tiles=2)


def batch(size=1.0, rate=0.05):
    return {
        "x": np.full((ROWS, 4), size, np.float16),
        "y": np.zeros((ROWS, 2), np.float16),
        "rate": np.array(rate, np.float32),
    }
