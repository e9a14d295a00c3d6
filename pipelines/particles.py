"""Particles drift round a ring, and each moves to the tile that owns its position.

An exchange cannot depend on data. So each tile always sends both neighbours a box of fixed size, and the box says how
full it is.

ipuflow run pipelines/particles.py
ipuflow run pipelines/particles.py --set tiles=5 --set steps=20
"""

import numpy as np

import ipuflow as ipu
from ipuflow.lang import In, InOut, Out, int32

tiles = ipu.option("tiles", 1472)
steps = ipu.option("steps", 200)
per_tile = ipu.option("particles", 64)
SPAN = 1000  # of the ring on one tile
FASTEST = 100  # how far a particle can go in a step
HOLDS = ipu.option("room", 2 * per_tile + 32)
SENDS = per_tile // 4 + 16

# A box is a row whose first number is a count, and then a row for each particle: its name, position and velocity.


def push(box, room, name, position, velocity):
    box[0] += 1  # even if it is full, so that the assertion sees that
    row = box + 3 * min(box[0], room)
    row[0], row[1], row[2] = name, position, velocity


@ipu.kernel
def drift(own: InOut[int32], left: Out[int32], right: Out[int32], first: int32):
    count = own[0]
    own[0], left[0], right[0] = 0, 0, 0
    for k in range(1, count + 1):
        name, position, velocity = own[3 * k], own[3 * k + 1] + own[3 * k + 2], own[3 * k + 2]
        if position < first:
            push(left, SENDS, name, position + tiles * SPAN * int32(position < 0), velocity)
        elif position >= first + SPAN:
            push(right, SENDS, name, position - tiles * SPAN * int32(position >= tiles * SPAN), velocity)
        else:
            push(own, HOLDS, name, position, velocity)


@ipu.kernel
def welcome(own: InOut[int32], fits: Out[int32], from_left: In[int32], from_right: In[int32]):
    for box in (from_left, from_right):
        for k in range(1, min(box[0], SENDS) + 1):
            push(own, HOLDS, box[3 * k], box[3 * k + 1], box[3 * k + 2])
    fits[0] = int32(own[0] <= HOLDS and max(from_left[0], from_right[0]) <= SENDS)


def step(own):
    ring, box = np.arange(tiles), (tiles, 1 + SENDS, 3)
    own, left, right = ipu.tiles.map(drift, own, box, box, SPAN * ring)
    own, fits = ipu.tiles.map(welcome, own, (tiles,), right[np.roll(ring, 1)], left[np.roll(ring, -1)])
    g.assert_true(fits == 1, "a tile has too many particles; give its boxes more room")
    return [own]


rng = np.random.default_rng(0)
names = np.arange(tiles * per_tile)
positions = names // per_tile * SPAN + rng.integers(0, SPAN, len(names))
velocities = rng.integers(-FASTEST, FASTEST + 1, len(names))
start = np.zeros((tiles, 1 + HOLDS, 3), np.int32)
start[:, 0, 0], start[:, 1 : 1 + per_tile] = (
    per_tile,
    np.stack([names, positions, velocities], 1).reshape(tiles, per_tile, 3),
)

g = ipu.Graph()
g.output("end", g.repeat(steps, step, [g.input("start", start.shape, start.dtype)])[0])


def check(outputs):
    boxes, expected = outputs["end"], (positions + steps * velocities) % (tiles * SPAN)
    is_held = np.arange(HOLDS) < boxes[:, :1, 0]
    found = np.column_stack([boxes[:, 1:][is_held], np.nonzero(is_held)[0]])
    wanted = np.column_stack([names, expected, velocities, expected // SPAN])
    np.testing.assert_array_equal(found[np.argsort(found[:, 0])], wanted)


pipeline = ipu.Pipeline(g, {"start": start}, tiles=tiles, check=check)
