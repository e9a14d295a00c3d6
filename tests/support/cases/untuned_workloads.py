"""More kernels of the kinds in kernel_workloads.py. They were written after the compiler was tuned, to test it.

Each has its text, a function that makes its arguments, and the cycles that release 0.1.0 took with seed 0.
"""

import numpy as np
from kernel_workloads import floats, letters, zeros

UNTUNED = {}


def untuned(name, cycles_at_first_release, text):
    def register(make_arguments):
        UNTUNED[name] = text, make_arguments, cycles_at_first_release
        return make_arguments

    return register


@untuned(
    "stencil: diffusion with a conductivity for each cell",
    9_510,
    """
def k(new: Out[float32], t: In[float32], kappa: In[float32], dt: float32):
    for row in parallel(1, 31):
        for col in range(1, 47):
            at = row * 48 + col
            around = t[at - 48] + t[at + 48] + t[at - 1] + t[at + 1]
            new[at] = t[at] + dt * kappa[at] * (around - 4.0 * t[at])
""",
)
def _(rng):
    return zeros(32 * 48), floats(rng, 32 * 48), floats(rng, 32 * 48), 0.125


@untuned(
    "stencil: upwind advection, sizes as arguments",
    8_191,
    """
def k(new: Out[float32], q: In[float32], rows: int32, cols: int32, cx: float32, cy: float32):
    for i in parallel(1, rows):
        for j in range(1, cols):
            here = q[i * cols + j]
            new[i * cols + j] = here - cx * (here - q[i * cols + j - 1]) - cy * (here - q[(i - 1) * cols + j])
""",
)
def _(rng):
    return zeros(37 * 40), floats(rng, 37 * 40), 37, 40, 0.25, 0.125


@untuned(
    "stencil: the Sobel filter",
    13_162,
    """
def k(edges: Out[float32], p: In[float32]):
    for y in parallel(24):
        for x in range(40):
            c = (y + 1) * 42 + x + 1
            gx = p[c - 41] + 2 * p[c + 1] + p[c + 43] - p[c - 43] - 2 * p[c - 1] - p[c + 41]
            gy = p[c + 41] + 2 * p[c + 42] + p[c + 43] - p[c - 43] - 2 * p[c - 42] - p[c - 41]
            edges[y * 40 + x] = abs(gx) + abs(gy)
""",
)
def _(rng):
    return zeros(960), floats(rng, 26 * 42)


@untuned(
    "stencil: heat in three dimensions",
    11_345,
    """
def k(new: Out[float32], u: In[float32]):
    for z in parallel(6):
        for y in range(10):
            for x in range(24):
                c = ((z + 1) * 12 + y + 1) * 26 + x + 1
                six = u[c - 1] + u[c + 1] + u[c - 26] + u[c + 26] + u[c - 312] + u[c + 312]
                new[(z * 10 + y) * 24 + x] = u[c] + 0.1 * (six - 6 * u[c])
""",
)
def _(rng):
    return zeros(1440), floats(rng, 8 * 312)


@untuned(
    "stencil: Burgers' equation",
    8_587,
    """
def k(new: Out[float32], u: In[float32], n: int32):
    for i in parallel(1, n + 1):
        new[i] = u[i] - 0.05 * u[i] * (u[i + 1] - u[i - 1]) + 0.02 * (u[i + 1] - 2 * u[i] + u[i - 1])
""",
)
def _(rng):
    return zeros(1202), floats(rng, 1202), 1200


@untuned(
    "particles: soft discs",
    133_993,
    """
def k(fx: Out[float32], fy: Out[float32], x: In[float32], y: In[float32], n: int32):
    for i in parallel(n):
        sx = 0.0
        sy = 0.0
        for j in range(n):
            dx = x[i] - x[j]
            dy = y[i] - y[j]
            d2 = dx * dx + dy * dy
            if 0 < d2 < 0.09:
                push = 0.3 * rsqrt(d2) - 1
                sx += push * dx
                sy += push * dy
        fx[i] = sx
        fy[i] = sy
""",
)
def _(rng):
    return zeros(72), zeros(72), floats(rng, 72), floats(rng, 72), 72


@untuned(
    "particles: vortices",
    60_355,
    """
def k(u: Out[float32], v: Out[float32], x: In[float32], y: In[float32], strength: In[float32]):
    for i in parallel(32):
        ui = vi = 0.0
        for j in range(128):
            dx, dy = x[i] - x[j], y[i] - y[j]
            s = strength[j] / (dx * dx + dy * dy + 0.001)
            ui -= s * dy
            vi += s * dx
        u[i], v[i] = ui, vi
""",
)
def _(rng):
    return zeros(32), zeros(32), floats(rng, 128), floats(rng, 128), floats(rng, 128)


@untuned(
    "particles: the nearest centre",
    27_530,
    """
def k(nearest: Out[int32], x: In[float32], y: In[float32], cx: In[float32], cy: In[float32], n: int32):
    for i in parallel(n):
        least = 1e30
        which = 0
        for c in range(24):
            d2 = (x[i] - cx[c]) ** 2 + (y[i] - cy[c]) ** 2
            if d2 < least:
                least = d2
                which = c
        nearest[i] = which
""",
)
def _(rng):
    return zeros(120, np.int32), floats(rng, 120), floats(rng, 120), floats(rng, 24), floats(rng, 24), 120


def rows_of(rng, rows, least, most):
    starts = np.cumsum([0, *rng.integers(least, most + 1, rows)], dtype=np.int32)
    return floats(rng, starts[-1]), rng.integers(0, rows, starts[-1], np.int32), starts


@untuned(
    "sparse: the residual of a Poisson matrix",
    13_301,
    """
def k(r: Out[float32], a: In[float32], col: In[int32], ptr: In[int32], x: In[float32], b: In[float32], n: int32):
    for i in parallel(n):
        ax = 0.0
        for e in range(ptr[i], ptr[i + 1]):
            ax += a[e] * x[col[e]]
        r[i] = b[i] - ax
""",
)
def _(rng):
    return zeros(400), *rows_of(rng, 400, 4, 5), floats(rng, 400), floats(rng, 400), 400


@untuned(
    "sparse: a step of Bellman-Ford",
    8_786,
    """
def k(new: Out[float32], length: In[float32], source: In[int32], first: In[int32], distance: In[float32]):
    for node in parallel(200):
        best = distance[node]
        for e in range(first[node], first[node + 1]):
            best = min(best, distance[source[e]] + length[e])
        new[node] = best
""",
)
def _(rng):
    return zeros(200), *rows_of(rng, 200, 2, 14), floats(rng, 200) * 4


@untuned(
    "sparse: a graph's Laplacian",
    10_308,
    """
def k(y: Out[float32], w: In[float32], other: In[int32], first: In[int32], x: In[float32], n: int32):
    for i in parallel(n):
        flow = 0.0
        for e in range(first[i], first[i + 1]):
            flow += w[e] * (x[other[e]] - x[i])
        y[i] = x[i] + 0.1 * flow
""",
)
def _(rng):
    return zeros(180), *rows_of(rng, 180, 6, 18), floats(rng, 180), 180


@untuned(
    "sparse: seven diagonals",
    12_288,
    """
def k(y: Out[float32], bands: In[float32], offsets: In[int32], x: In[float32], n: int32):
    for i in parallel(n):
        total = 0.0
        for d in range(7):
            total += bands[d * n + i] * x[i + offsets[d]]
        y[i] = total
""",
)
def _(rng):
    return zeros(360), floats(rng, 2520), np.int32([0, 30, 35, 36, 37, 42, 72]), floats(rng, 432), 360


@untuned(
    "dynamic programming: edit distance, twelve tables",
    46_930,
    """
def k(table: InOut[int32], a: In[int32], b: In[int32]):
    for word in parallel(12):
        for i in range(1, 13):
            for j in range(1, 25):
                at = word * 325 + i * 25 + j
                cost = 0 if a[word * 12 + i - 1] == b[j - 1] else 1
                table[at] = min(table[at - 25] + 1, table[at - 1] + 1, table[at - 26] + cost)
""",
)
def _(rng):
    return letters(rng, 12 * 325), letters(rng, 144), letters(rng, 24)


@untuned(
    "dynamic programming: Viterbi, with back pointers",
    26_667,
    """
def k(new: Out[float32], back: Out[int32], old: In[float32], move: In[float32], emit: In[float32], n: int32):
    for state in parallel(n):
        best = -1e30
        came = 0
        for before in range(n):
            score = old[before] + move[state * n + before]
            if score > best:
                best, came = score, before
        new[state] = best + emit[state]
        back[state] = came
""",
)
def _(rng):
    return zeros(48), zeros(48, np.int32), floats(rng, 48), floats(rng, 48 * 48), floats(rng, 48), 48


@untuned(
    "dynamic programming: an American option on a tree",
    81_140,
    """
def k(value: InOut[float32], exercise: In[float32], steps: int32):
    for step in range(steps, 0, -1):
        for i in range(step):
            value[i] = max(0.48 * value[i] + 0.51 * value[i + 1], exercise[steps - step + 2 * i])
""",
)
def _(rng):
    return floats(rng, 65), floats(rng, 130), 64


@untuned(
    "dynamic programming: counting change",
    41_844,
    """
def k(ways: InOut[int32], coins: In[int32], kinds: int32, most: int32):
    for kind in range(kinds):
        for amount in range(coins[kind], most + 1):
            ways[amount] += ways[amount - coins[kind]]
""",
)
def _(rng):
    return np.int32([1] + [0] * 300), np.int32([1, 2, 5, 10, 20, 50]), 6, 300
