"""A pipeline across tiles: the edit distance between two texts, as a wave that crosses its table.

Each tile but the first has some columns of the table, which are letters of one text. At each tick it works on a few
rows, which are letters of the other, and passes them on with the distances at its right-hand edge.

ipuflow run pipelines/wavefront.py
ipuflow run pipelines/wavefront.py --set tiles=6 --set batches=10
"""

import numpy as np

import ipuflow as ipu
from ipuflow.lang import In, InOut, Out, int32

tiles, batches = ipu.option("tiles", 1472), ipu.option("batches", 500)
COLUMNS, ROWS = 8, 16  # on a tile; in a tick

# A message is ROWS letters and then ROWS distances. Letters of 0 mean that the wave is not here.


@ipu.kernel
def number(sent: Out[int32], row: InOut[int32], received: In[int32], letters: In[int32]):
    """The table's first column, which counts the rows."""
    for i in range(ROWS):
        row[0] += 1
        sent[i], sent[ROWS + i] = received[i], row[0]


@ipu.kernel
def compare(sent: Out[int32], row: InOut[int32], received: In[int32], letters: In[int32]):
    for i in range(ROWS):
        sent[i] = received[i]
        if received[i] != 0:
            diagonal, row[0] = row[0], received[ROWS + i]
            for j in range(COLUMNS):
                replaced, diagonal = diagonal + int32(letters[j] != received[i]), row[j + 1]
                row[j + 1] = min(replaced, min(row[j], diagonal) + 1)
        sent[ROWS + i] = row[COLUMNS]


rng = np.random.default_rng(0)
across, down = (rng.integers(1, 5, size, np.int32) for size in ((tiles - 1) * COLUMNS, batches * ROWS))

g = ipu.Graph()
letters = ipu.ops.pad(g.input("across", across.shape, "int32").reshape(-1, COLUMNS), ((1, 0), (0, 0)))
feed = ipu.ops.pad(g.input("down", down.shape, "int32").reshape(-1, ROWS), ((0, 1), (0, ROWS)))
top = np.maximum(0, COLUMNS * np.arange(-1, tiles - 1)[:, None] + np.arange(COLUMNS + 1))


def tick(sent, row, time):
    fed = ipu.ops.take(feed, time[None], axis=0, mode="clip")  # past the end it takes the last row, which is blank
    received = ipu.ops.concatenate([fed, sent[:-1]])
    return [*ipu.tiles.map([number] + [compare] * (tiles - 1), sent.shape, row, received, letters), time + 1]


blank = ipu.tiles.place(ipu.ops.zeros(g, (tiles, 2 * ROWS), "int32"), range(tiles))
first = [blank, g.parameter("top", top.astype(np.int32)), ipu.ops.full(g, (), 0)]
_, row, _ = g.repeat(batches + tiles - 1, tick, first)
g.output("distance", row[-1, -1])
g.output("last_row", row[1:, 1:].reshape(-1))


def check(outputs):
    row = columns = np.arange(len(across) + 1)
    for letter in down:
        unless_inserted = np.append(row[0] + 1, np.minimum(row[1:] + 1, row[:-1] + (across != letter)))
        row = np.minimum.accumulate(unless_inserted - columns) + columns
    return np.array_equal(outputs["last_row"], row[1:]) and outputs["distance"] == row[-1]


pipeline = ipu.Pipeline(g, {"across": across, "down": down}, tiles=tiles, check=check)
