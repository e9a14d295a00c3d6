"""Jacobi's method on an unstructured mesh, which the chip iterates until it converges.

It solves (degree + DAMPING) * x - (the sum of the neighbours' x) = source, at each node of a random triangulation.

ipuflow run pipelines/mesh.py
ipuflow run pipelines/mesh.py --set nodes=500 --set tiles=6
"""

import numpy as np
import scipy.sparse.linalg
import scipy.spatial
import scipy.stats

import ipuflow as ipu
from ipuflow import lang

nodes = ipu.option("nodes", 200_000)
tiles = ipu.option("tiles", 1472)
DAMPING = 1.0
TOLERANCE = 1e-5

# Each tile owns the nodes in one patch of the square, however many those are. They are numbered tile by tile.
rng = np.random.default_rng(0)
points = rng.random((nodes, 2))
source = rng.random(nodes, dtype=np.float32)
owner = scipy.spatial.KDTree(scipy.stats.qmc.Halton(2, seed=0).random(tiles)).query(points)[1]
starts, neighbours = scipy.spatial.Delaunay(points[np.argsort(owner)]).vertex_neighbor_vertices
mesh = ipu.tiles.Partition((nodes,), range(tiles), sizes=np.bincount(owner, minlength=tiles))


def table(rows):
    width = max(map(len, rows))
    return np.int32([np.pad(row, (0, width - len(row)), "edge" if len(row) else "constant") for row in rows])


# For each tile: the nodes that it reads, and its own nodes' neighbour lists as positions among those.
wanted = []
lists = []
list_starts = []
for first, count in zip(mesh.starts[:, 0], mesh.sizes[:, 0], strict=True):
    read, positions = np.unique(neighbours[starts[first] : starts[first + count]], return_inverse=True)
    wanted.append(read)
    lists.append(positions)
    list_starts.append(starts[first : first + count + 1] - starts[first])


@ipu.kernel
def relax(
    x: lang.InOut[lang.float32],
    nearby: lang.In[lang.float32],
    source: lang.In[lang.float32],
    lists: lang.In[lang.int32],
    starts: lang.In[lang.int32],
    count: lang.int32,
):
    for node in lang.parallel(count):
        total = source[node]
        for entry in range(starts[node], starts[node + 1]):
            total += nearby[lists[entry]]
        x[node] = total / (starts[node + 1] - starts[node] + DAMPING)


g = ipu.Graph()
sources = mesh.split(g.input("source", (nodes,), "float32"))
tables = g.parameter("lists", table(lists)), g.parameter("list_starts", table(list_starts))


def sweep(x, change, sweeps):
    nearby = mesh.join(x)[table(wanted)]  # a view: only the values that cross between tiles are exchanged
    new = ipu.tiles.map(relax, x, nearby, sources, *tables, mesh.sizes[:, 0])
    return [new, ipu.ops.max(abs(new - x)), sweeps + 1]


first = [sources, ipu.ops.full(g, (), 1.0), ipu.ops.full(g, (), 0)]
x, _, sweeps = g.while_loop(lambda x, change, sweeps: change > TOLERANCE, sweep, first)
g.output("x", mesh.join(x))
g.output("sweeps", sweeps)


def check(outputs):
    links = scipy.sparse.csr_array((np.ones(len(neighbours)), neighbours, starts))
    exact, _ = scipy.sparse.linalg.cg(scipy.sparse.diags(np.diff(starts) + DAMPING) - links, source, rtol=1e-10)
    error = np.abs(outputs["x"] - exact).max()
    return error < TOLERANCE * np.diff(starts).max() / DAMPING, error  # how far a last change can be from the limit


pipeline = ipu.Pipeline(g, {"source": source}, tiles=tiles, check=check)
