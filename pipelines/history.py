"""Appending to an array on the chip: each step of a simulation adds a record, and the host fetches them all at the end.

The simulation is a field of damped springs. It and its history are states, so each call goes on from the last.

ipuflow run pipelines/history.py
ipuflow run pipelines/history.py --set springs=100 --set tiles=4
"""

import numpy as np

import ipuflow as ipu

springs = ipu.option("springs", 1_000_000)
tiles = ipu.option("tiles", 1472)
steps = ipu.option("steps", 50)
calls = ipu.option("calls", 4)
ROOM = 1000
TIME_STEP = 0.125
DRAG = 0.03125
stiffness = np.random.default_rng(0).uniform(0.5, 2, springs).astype(np.float32)


def moved(x, v, k):
    v = v - TIME_STEP * (k * x + DRAG * v)
    return x + TIME_STEP * v, v


g = ipu.Graph()
k = g.parameter("stiffness", stiffness)
states = [
    g.state("x", (springs,), "float32", initial=np.ones(springs, np.float32)),
    g.state("v", (springs,), "float32"),
    g.state("history", (ROOM, 2), "float32"),
    g.state("length", (), "int32"),
]


def step(x, v, history, length):
    x, v = moved(x, v, k)
    record = ipu.ops.stack([ipu.ops.mean(x), ipu.ops.mean(k * x * x + v * v) / 2])
    return [x, v, ipu.ops.dynamic_update(history, record[None], length), length + 1]


g.assert_true(states[3] + steps <= ROOM, "the history is full")
for state, value in zip(states, g.repeat(steps, step, states), strict=True):
    g.update(state, value)

with g.entry("fetch"):
    g.output("records", states[2])
    g.output("count", states[3])


def drive(session):
    for _ in range(calls):
        session.run()
    outputs = session.run(entry="fetch")
    return {"history": outputs["records"][: outputs["count"]]}


def check(outputs):
    x = np.ones(springs)
    v = np.zeros(springs)
    expected = []
    for _ in range(steps * calls):
        x, v = moved(x, v, stiffness)
        expected.append([x.mean(), (stiffness * x * x + v * v).mean() / 2])
    np.testing.assert_allclose(outputs["history"], expected, atol=1e-5)


pipeline = ipu.Pipeline(g, tiles=tiles, drive=drive, check=check)
