"""Ordinary kernels, as users write them: stencils, particle loops, sparse rows and dynamic programming.

Each is the text of a kernel and a function that makes its arguments. The text is also valid Python.
"""

import re

import numpy as np

WORKLOADS = {}


def workload(name, text):
    def register(make_arguments):
        WORKLOADS[name] = text, make_arguments
        return make_arguments

    return register


def floats(rng, size):
    return rng.uniform(0.5, 1.5, size).astype(np.float32)


def zeros(size, dtype=np.float32):
    return np.zeros(size, dtype)


@workload(
    "stencil: five points, 48 x 32",
    """
def k(out: Out[float32], u: In[float32], a: float32):
    for y in parallel(1, 49):
        for x in range(1, 33):
            c = y * 34 + x
            out[c] = u[c] + a * (u[c - 1] + u[c + 1] + u[c - 34] + u[c + 34] - 4 * u[c])
""",
)
def _(rng):
    return zeros(50 * 34), floats(rng, 50 * 34), 0.25


@workload(
    "stencil: a Jacobi sweep, 24 x 64",
    """
def k(out: Out[float32], u: In[float32], f: In[float32]):
    for y in parallel(1, 25):
        for x in range(1, 65):
            c = y * 66 + x
            out[c] = 0.25 * (u[c - 1] + u[c + 1] + u[c - 66] + u[c + 66] - f[c])
""",
)
def _(rng):
    return zeros(26 * 66), floats(rng, 26 * 66), floats(rng, 26 * 66)


@workload(
    "stencil: heat, as one flat loop",
    """
def k(new: Out[float32], u: In[float32]):
    for i in parallel(48, 47 * 48):
        new[i] = 0.2 * u[i] + 0.2 * (u[i - 1] + u[i + 1] + u[i - 48] + u[i + 48])
""",
)
def _(rng):
    return zeros(48 * 48), floats(rng, 48 * 48)


@workload(
    "stencil: nine points, sizes as arguments",
    """
def k(out: Out[float32], u: In[float32], h: int32, w: int32):
    for y in parallel(1, h - 1):
        for x in range(1, w - 1):
            c = y * w + x
            edges = u[c - 1] + u[c + 1] + u[c - w] + u[c + w]
            corners = u[c - w - 1] + u[c - w + 1] + u[c + w - 1] + u[c + w + 1]
            out[c] = 0.25 * u[c] + 0.125 * edges + 0.0625 * corners
""",
)
def _(rng):
    return zeros(38 * 42), floats(rng, 38 * 42), 38, 42


@workload(
    "stencil: seven points, 12 x 8 x 16",
    """
def k(out: Out[float32], u: In[float32]):
    for z in parallel(1, 13):
        for y in range(1, 9):
            for x in range(1, 17):
                c = (z * 10 + y) * 18 + x
                out[c] = 0.4 * u[c] + 0.1 * (u[c - 1] + u[c + 1] + u[c - 18] + u[c + 18] + u[c - 180] + u[c + 180])
""",
)
def _(rng):
    return zeros(14 * 180), floats(rng, 14 * 180)


@workload(
    "stencil: waves of fourth order, in one dimension",
    """
def k(new: Out[float32], u: In[float32], old: In[float32], speed: In[float32], n: int32):
    for i in parallel(2, n - 2):
        curve = -2.5 * u[i] + 1.3333 * (u[i - 1] + u[i + 1]) - 0.0833 * (u[i - 2] + u[i + 2])
        new[i] = 2 * u[i] - old[i] + speed[i] * curve
""",
)
def _(rng):
    return zeros(1500), floats(rng, 1500), floats(rng, 1500), floats(rng, 1500), 1500


@workload(
    "stencil: two reacting fields",
    """
def spread(f, c):
    return f[c - 1] + f[c + 1] + f[c - 34] + f[c + 34] - 4 * f[c]

def k(new_u: Out[float32], new_v: Out[float32], u: In[float32], v: In[float32]):
    for y in parallel(1, 25):
        for x in range(1, 33):
            c = y * 34 + x
            reaction = u[c] * v[c] * v[c]
            new_u[c] = u[c] + 0.16 * spread(u, c) - reaction + 0.035 * (1 - u[c])
            new_v[c] = v[c] + 0.08 * spread(v, c) + reaction - 0.095 * v[c]
""",
)
def _(rng):
    return zeros(26 * 34), zeros(26 * 34), floats(rng, 26 * 34), floats(rng, 26 * 34)


@workload(
    "stencil: lattice Boltzmann round an obstacle",
    """
EAST = (0, 1, 0, -1, 0, 1, -1, -1, 1)
NORTH = (0, 0, 1, 0, -1, 1, 1, -1, -1)
REVERSED = (0, 3, 4, 1, 2, 7, 8, 5, 6)
WEIGHTS = (4 / 9, 1 / 9, 1 / 9, 1 / 9, 1 / 9, 1 / 36, 1 / 36, 1 / 36, 1 / 36)

def k(new: Out[float32], old: In[float32], solid: In[float32]):
    for y in parallel(1, 13):
        for x in range(1, 33):
            c = y * 34 + x
            f = ()
            for q in unrolled(9):
                f += (old[q * 476 + c - NORTH[q] * 34 - EAST[q]],)
            density = sum(f)
            u = (f[1] - f[3] + f[5] - f[6] - f[7] + f[8]) / density
            v = (f[2] - f[4] + f[5] + f[6] - f[7] - f[8]) / density
            rest = 1 - 1.5 * (u * u + v * v)
            is_solid = solid[c] > 0
            for q in unrolled(9):
                along = EAST[q] * u + NORTH[q] * v
                balanced = WEIGHTS[q] * density * (rest + along * (3 + 4.5 * along))
                new[q * 476 + c] = where(is_solid, f[REVERSED[q]], f[q] + 1.5 * (balanced - f[q]))
""",
)
def _(rng):
    y, x = np.mgrid[:14, :34]
    return zeros(9 * 476), floats(rng, 9 * 476), np.float32((y - 7) ** 2 + (x - 10) ** 2 < 10).ravel()


@workload(
    "particles: gravity between all pairs",
    """
def k(acc: Out[float32], p: In[float32]):
    for i in parallel(24):
        x, y, z = p[i], p[96 + i], p[192 + i]
        ax = ay = az = 0.0
        for j in range(96):
            dx, dy, dz = p[j] - x, p[96 + j] - y, p[192 + j] - z
            r = rsqrt(dx * dx + dy * dy + dz * dz + 0.01)
            s = p[288 + j] * r * r * r
            ax += s * dx
            ay += s * dy
            az += s * dz
        acc[i], acc[24 + i], acc[48 + i] = ax, ay, az
""",
)
def _(rng):
    return zeros(72), floats(rng, 384)


@workload(
    "particles: Lennard-Jones with a cut-off",
    """
def k(f: Out[float32], p: In[float32], n: int32):
    for i in parallel(n):
        x, y, z = p[3 * i], p[3 * i + 1], p[3 * i + 2]
        fx = fy = fz = 0.0
        for j in range(n):
            if j == i:
                continue
            dx, dy, dz = x - p[3 * j], y - p[3 * j + 1], z - p[3 * j + 2]
            r2 = dx * dx + dy * dy + dz * dz
            if r2 < 0.2:
                inverse = 1 / r2
                sixth = inverse * inverse * inverse
                strength = 24 * inverse * sixth * (2 * sixth - 1)
                fx += strength * dx
                fy += strength * dy
                fz += strength * dz
        f[3 * i], f[3 * i + 1], f[3 * i + 2] = fx, fy, fz
""",
)
def _(rng):
    return zeros(180), floats(rng, 180), 60


@workload(
    "particles: springs to the neighbours in a list",
    """
def k(f: Out[float32], x: In[float32], y: In[float32], neighbours: In[int32], n: int32):
    for i in parallel(n):
        fx = fy = 0.0
        for at in range(10):
            j = neighbours[i * 10 + at]
            dx, dy = x[j] - x[i], y[j] - y[i]
            pull = 1 - 0.3 * rsqrt(dx * dx + dy * dy + 0.001)
            fx += pull * dx
            fy += pull * dy
        f[i], f[n + i] = fx, fy
""",
)
def _(rng):
    return zeros(240), floats(rng, 120), floats(rng, 120), rng.integers(0, 120, 1200, np.int32), 120


@workload(
    "particles: a smoothed density",
    """
def k(density: Out[float32], x: In[float32], y: In[float32], n: int32):
    for i in parallel(n):
        total = 0.0
        for j in range(n):
            dx, dy = x[i] - x[j], y[i] - y[j]
            q = max(0.3 - (dx * dx + dy * dy), 0.0)
            total += q * q * q
        density[i] = total
""",
)
def _(rng):
    return zeros(70), floats(rng, 70), floats(rng, 70), 70


@workload(
    "particles: a push through a gridded field",
    """
def k(x: InOut[float32], v: InOut[float32], field: In[float32], dt: float32, n: int32):
    for i in parallel(n):
        cell = int(x[i] * 32)
        part = x[i] * 32 - cell
        v[i] += dt * (field[cell] * (1 - part) + field[cell + 1] * part)
        x[i] += dt * v[i]
""",
)
def _(rng):
    return floats(rng, 1000), floats(rng, 1000), floats(rng, 64), 0.125, 1000


def sparse_rows(rng, rows, most):
    starts = np.cumsum([0, *rng.integers(0, most + 1, rows)], dtype=np.int32)
    columns = rng.integers(0, rows, starts[-1], np.int32)
    return zeros(rows), floats(rng, starts[-1]), columns, starts, floats(rng, rows), rows


CSR = """
def k(y: Out[float32], values: In[float32], columns: In[int32], starts: In[int32], x: In[float32], n: int32):
    for row in parallel(n):
        total = 0.0
        for at in range(starts[row], starts[row + 1]):
            total += values[at] * x[columns[at]]
        y[row] = total
"""
workload("sparse: rows of 5 entries on average", CSR)(lambda rng: sparse_rows(rng, 300, 10))
workload("sparse: rows of 25 entries on average", CSR)(lambda rng: sparse_rows(rng, 120, 50))


@workload(
    "sparse: rows padded to 12 entries",
    """
def k(y: Out[float32], values: In[float32], columns: In[int32], x: In[float32], n: int32):
    for row in parallel(n):
        total = 0.0
        for at in range(12):
            total += values[row * 12 + at] * x[columns[row * 12 + at]]
        y[row] = total
""",
)
def _(rng):
    return zeros(200), floats(rng, 2400), rng.integers(0, 200, 2400, np.int32), floats(rng, 200), 200


@workload(
    "sparse: a step of PageRank",
    """
def k(new: Out[float32], links: In[int32], starts: In[int32], share: In[float32], n: int32):
    for page in parallel(n):
        total = 0.0
        for at in range(starts[page], starts[page + 1]):
            total += share[links[at]]
        new[page] = 0.15 + 0.85 * total
""",
)
def _(rng):
    y, _, columns, starts, x, n = sparse_rows(rng, 300, 16)
    return y, columns, starts, x, n


def letters(rng, size):
    return rng.integers(0, 4, size, np.int32)


@workload(
    "dynamic programming: edit distance, in one row",
    """
def k(row: InOut[int32], a: In[int32], b: In[int32], n: int32, m: int32):
    for i in range(n):
        diagonal = row[0]
        row[0] = i + 1
        for j in range(1, m + 1):
            above = row[j]
            row[j] = min(diagonal + (0 if a[i] == b[j - 1] else 1), above + 1, row[j - 1] + 1)
            diagonal = above
""",
)
def _(rng):
    return np.arange(65, dtype=np.int32), letters(rng, 20), letters(rng, 64), 20, 64


@workload(
    "dynamic programming: Smith-Waterman, six tables",
    """
def k(tables: InOut[int32], best: Out[int32], a: In[int32], b: In[int32]):
    for pair in parallel(6):
        h = tables[pair * 13 * 41 :]
        top = 0
        for i in range(1, 13):
            for j in range(1, 41):
                score = 2 if a[pair * 12 + i - 1] == b[j - 1] else -1
                value = max(0, h[(i - 1) * 41 + j - 1] + score, h[(i - 1) * 41 + j] - 1, h[i * 41 + j - 1] - 1)
                h[i * 41 + j] = value
                top = max(top, value)
        best[pair] = top
""",
)
def _(rng):
    return zeros(6 * 13 * 41, np.int32), zeros(6, np.int32), letters(rng, 72), letters(rng, 40)


@workload(
    "dynamic programming: a knapsack",
    """
def k(best: InOut[int32], spare: InOut[int32], weights: In[int32], worths: In[int32], items: int32, room: int32):
    for item in range(items):
        for size in parallel(room):
            value = best[size]
            if size >= weights[item]:
                value = max(value, best[size - weights[item]] + worths[item])
            spare[size] = value
        for size in parallel(room):
            best[size] = spare[size]
""",
)
def _(rng):
    return zeros(400, np.int32), zeros(400, np.int32), *rng.integers(1, 60, (2, 6), np.int32), 6, 400


@workload(
    "dynamic programming: time warping",
    """
def k(cost: InOut[float32], a: In[float32], b: In[float32], n: int32, m: int32):
    for i in range(1, n):
        for j in range(1, m):
            before = min(cost[(i - 1) * m + j], cost[i * m + j - 1], cost[(i - 1) * m + j - 1])
            cost[i * m + j] = abs(a[i] - b[j]) + before
""",
)
def _(rng):
    return floats(rng, 20 * 50), floats(rng, 20), floats(rng, 50), 20, 50


@workload(
    "dynamic programming: all shortest paths",
    """
def k(d: InOut[float32]):
    for via in range(24):
        for i in parallel(24):
            if i != via:
                for j in range(24):
                    d[i * 24 + j] = min(d[i * 24 + j], d[i * 24 + via] + d[via * 24 + j])
""",
)
def _(rng):
    return (floats(rng, 576) ** 4,)


def run_as_python(text, arguments):
    """Python's answer, in NumPy's float32, with nothing of ipuflow's."""
    names = {"parallel": range, "unrolled": range, "rsqrt": lambda x: 1 / np.sqrt(x)}
    names["where"] = lambda test, a, b: a if test else b
    exec(re.sub(r": (\w+\[\w+\]|float32|int32)", "", text), names)
    names["k"](*(np.float32(value) if isinstance(value, float) else value for value in arguments))


# Simulated by release 0.1.0, with the arguments that seed 0 gives.
CYCLES_AT_FIRST_RELEASE = {
    "stencil: five points, 48 x 32": 7_259,
    "stencil: a Jacobi sweep, 24 x 64": 6_623,
    "stencil: heat, as one flat loop": 8_950,
    "stencil: nine points, sizes as arguments": 22_532,
    "stencil: seven points, 12 x 8 x 16": 11_543,
    "stencil: waves of fourth order, in one dimension": 12_970,
    "stencil: two reacting fields": 13_415,
    "stencil: lattice Boltzmann round an obstacle": 42_502,
    "particles: gravity between all pairs": 51_142,
    "particles: Lennard-Jones with a cut-off": 80_923,
    "particles: springs to the neighbours in a list": 20_703,
    "particles: a smoothed density": 51_640,
    "particles: a push through a gridded field": 10_792,
    "sparse: rows of 5 entries on average": 10_532,
    "sparse: rows of 25 entries on average": 11_844,
    "sparse: rows padded to 12 entries": 8_914,
    "sparse: a step of PageRank": 10_862,
    "dynamic programming: edit distance, in one row": 94_815,
    "dynamic programming: Smith-Waterman, six tables": 44_321,
    "dynamic programming: a knapsack": 37_151,
    "dynamic programming: time warping": 41_084,
    "dynamic programming: all shortest paths": 76_103,
}
