"""How busy `session.map` keeps four cards, and SmolLM2-1.7B on five. Name `rate` or `generate` to measure only that."""

import sys
import tempfile

import numpy as np
from models import measured

import ipuflow as ipu
from ipuflow import ops

LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CALLS = 32
PARTS = ("rate", "generate")


def rate():
    """Eight feed-forward blocks of width 256, on 64 tokens and cards of 64 tiles."""
    rng = np.random.default_rng(0)
    g = ipu.Graph()
    x = g.input("x", (64, 256), "float16")
    for number in range(8):
        up = g.parameter(f"up{number}", (rng.standard_normal((256, 1024)) / 16).astype(np.float16))
        down = g.parameter(f"down{number}", (rng.standard_normal((1024, 256)) / 32).astype(np.float16))
        x = x + ops.gelu(ops.layer_norm(x) @ up) @ down
    g.output("y", x)
    inputs = {"x": rng.standard_normal((64, 256)).astype(np.float16)}
    with ipu.Pipeline(g, tiles=64, cards=4).load() as session:
        session.run(inputs)
        alone = session.modelled_seconds
        for _ in session.map([inputs] * CALLS):
            pass
        overlapped = (session.modelled_seconds - alone) / CALLS
    return (
        f"{session.cycles:,} simulated cycles; by the model, {1e6 * alone:.0f} us a call alone, and "
        f"{1e6 * overlapped:.0f} us in a map of {CALLS}, which is {alone / overlapped / 4:.0%} of four times the rate"
    )


def generate():
    with tempfile.TemporaryDirectory() as cache:
        flags = ("--tokens=4", "--cards=5", "--json", f"--cache={cache}")
        cost = measured("generate", LARGE_MODEL, "The capital of France is the city of", *flags)
    return f"{max(cost.report['cycles']):,} simulated cycles a token; {cost}"


def measure(parts=PARTS):
    if "rate" in parts:
        yield "A balanced model on four cards", rate()
    if "generate" in parts:
        yield "SmolLM2-1.7B on five cards, four tokens from an empty cache", generate()


if __name__ == "__main__":
    for what, figure in measure(sys.argv[1:] or PARTS):
        print(f"{what}: {figure}", flush=True)
