"""Workers that could meet in memory are refused, kept apart, or caught."""

import copy
import re

import loop_programs
import numpy as np
import pytest
from helpers import seeds
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow.sim.machine import Machine
from ipuflow.sim.tile import Tile

HEAD = "def k(y: InOut[float32], x: In[float32], p: In[int32], n: int32):\n "
N = 30

tile = pytest.fixture(scope="module")(lambda: ipu.sim.Tile())


def arguments(repeats=False):
    rng = np.random.default_rng(0)
    y, x = rng.integers(1, 9, (2, 1200)).astype(np.float32)
    return y, x, rng.integers(0, 8, N, np.int32) if repeats else rng.permutation(N).astype(np.int32), N


def run_beside_python(body, tile, repeats=False):
    actual, expected = arguments(repeats), arguments(repeats)
    names = {
        "parallel": lambda *bounds, independent=False: range(*bounds),
        "all_sum": lambda v: v,
        "all_max": lambda v: v,
        "all_min": lambda v: v,
        "float32": float,
    }
    names |= {"local": lambda _, length: np.zeros(length, np.float32), "where": lambda test, a, b: a if test else b}
    exec(f"def k(y, x, p, n):\n {body}", names)
    names["k"](*expected)
    kernel = ipu.kernel(HEAD + body)
    kernel.run(tile, *actual)
    assert_array_equal(actual[0], expected[0])
    return kernel


@pytest.mark.parametrize(
    "body",
    [
        "for i in parallel(n):\n  for j in range(i + 1, n):\n   y[i] += x[j]\n   y[j] -= x[i]",
        "for i in parallel(n):\n  for j in range(n):\n   if x[j] > x[i]: y[j] += 1",
        "for i in parallel(n):\n  for j in range(8): y[j] += x[i * 8 + j]",
        "for i in parallel(n): y[p[i]] += x[i]",
        "for i in parallel(n): y[i // 2] += x[i]",
        "for i in parallel(n):\n  if x[i] > 4: y[0] = i",
        "for i in parallel(n):\n  y[i] = 1\n  y[i + 1] = 2",
        "for i in parallel(1, 9):\n  for j in range(1, 19): y[i * 20 + j] = y[i * 20 + j - 20] + y[i * 20 + j + 20]",
        "for i in parallel(9):\n  for j in range(24): y[i * 20 + j] = i",
        "for i in parallel(n): y[p[i]] = x[i] + i",
        "for i in parallel(n):\n  v = y[n - 1 - i]\n  y[i] = v + 1",
        "for i in parallel(n):\n  for j in range(p[i], p[i] + 3): y[j] *= 2",
        "for i in parallel(n): y[i] += y[p[i]]",
    ],
)
def test_passes_that_meet_go_to_one_worker_and_the_listing_says_why(body, tile):
    kernel = run_beside_python(body, tile, repeats=True)
    assert "// <k>:2: this loop runs on one worker, because" in kernel.assembly
    assert '"y"' in kernel.assembly


def test_the_note_names_both_lines_and_the_promise():
    kernel = ipu.kernel(HEAD + "for i in parallel(n):\n  v = y[p[i]]\n  y[i] = v")
    assert re.search(r"store .* \(at <k>:4\) that another reads \(at <k>:3\).*independent=True", kernel.assembly)


def workers_that_store(kernel, *values):
    tile = ipu.sim.Tile(trace=True)
    kernel.run(tile, *values)
    return len({step.context for step in tile.trace if re.search(r"st(32|64)\w* \$a.*\$m\d", step.text)})


@pytest.mark.parametrize(
    "body",
    [
        "for i in parallel(n): y[i], y[n + i], y[2 * n + i] = x[i], 1, y[i]",
        "for i in parallel(24):\n  for j in range(n): y[j * 24 + i] += x[j]",
        "for i in parallel(n):\n  for j in range(n): y[j * n + i] += x[j]",
        "for i in parallel(10):\n  for j in range(20): y[i * 20 + j], y[400 + i * 20 + j] = 1, x[j]",
        "for i in parallel(n, independent=True): y[p[i]] += x[i]",
        "for i in parallel(n):\n  for j in range(i): y[i * (i + 1) // 2 + j] += 1",
        "for i in parallel(n):\n  if x[i] > 4: y[0] = 1",
        "for i in parallel(n):\n  y[i] = 1\n  if i == 0: y[n] = x[i]",
        "for i in parallel(1, n):\n  if i % 2: y[i] = y[i - 1] + y[i + 1]",
        # Red and black points; a wavefront; elimination; shortest paths; a block with a halo; butterflies.
        "for i in parallel(1, n - 1):\n  for j in range(1 + (i + p[0]) % 2, n - 1, 2):\n"
        "   c = i * n + j\n   y[c] = y[c - 1] + y[c + 1] - y[c - n] - y[c + n]",
        "for i in parallel(1, 9):\n  for j in range(1, 9):\n"
        "   if (i + j) % 2 == p[0] % 2: y[i * 10 + j] = y[i * 10 + j - 10] - y[i * 10 + j + 1]",
        "for d in range(2, 2 * n - 1):\n  for i in parallel(max(1, d - n + 1), min(n, d)):\n"
        "   c = i * n + d - i\n   y[c] = max(y[c - 1], y[c - n], y[c - n - 1] + 1)",
        "for k in range(3):\n  for i in parallel(k + 1, n):\n   for j in range(k, n): y[i * n + j] -= y[k * n + j]",
        "for k in range(n):\n  for i in parallel(n):\n   if i != k:\n"
        "    for j in range(n): y[i * n + j] = min(y[i * n + j], y[i * n + k] + y[k * n + j])",
        "for t in parallel(90): y[(t // 9 + 1) * 11 + t % 9 + 1] = x[t]",
        "for t in parallel(64):\n  a = t // 4 * 8 + t % 4\n  y[a], y[a + 4] = y[a] + y[a + 4], y[a] - y[a + 4]",
    ],
)
def test_passes_that_keep_apart_are_shared(body, tile):
    kernel = run_beside_python(body, tile)
    assert "one worker" not in kernel.assembly
    assert "tested as it starts" not in kernel.assembly


@pytest.mark.parametrize(
    ("body", "apart", "meeting"),
    [
        ("for i in parallel(9):\n  for j in range(m): y[i * n + j] += x[i]", (7, 7), (7, 8)),
        ("for i in parallel(m):\n  for j in range(4): y[j * n + i] += x[i]", (9, 9), (9, 10)),
        ("for i in parallel(n): y[i] += y[m + i]", (12, 12), (12, 11)),
        ("for i in parallel(n): y[i * m] += x[i]", (12, 3), (12, 0)),
        ("for i in parallel(n):\n  for q in unrolled(9): y[q * m + i] += x[i]", (12, 12), (12, 11)),
        ("for i in parallel(n):\n  if i >= p[m]: y[n + i] = y[i - p[m]] + 1", (20, 2), (20, 0)),
        ("for t in parallel(36): y[t // n * m + t % n] += x[t]", (4, 6), (4, 3)),
        (
            "for z in parallel(6):\n  for i in range(n):\n   for j in range(4): y[(z * n + i) * m + j] += x[z]",
            (3, 4),
            (3, 3),
        ),
    ],
)
def test_sizes_that_decide_are_tested_as_the_loop_starts(body, apart, meeting):
    kernel = ipu.kernel(HEAD.replace("n: int32", "n: int32, m: int32") + body)
    assert "tested as it starts" in kernel.assembly
    names = {"parallel": range, "unrolled": range}
    exec(f"def k(y, x, p, n, m):\n {body}", names)
    for sizes, workers in ((apart, 6), (meeting, 1)):
        actual, expected = ((*arguments()[:2], np.arange(-2, 9, dtype=np.int32), *sizes) for _ in range(2))
        names["k"](*expected)
        assert workers_that_store(kernel, *actual) == workers
        assert_array_equal(actual[0], expected[0])


@pytest.mark.parametrize("store", ["y[at] *= x[i]", "y[2 * at + 1] += y[2 * at] * x[i]"])
def test_the_rows_of_a_sparse_matrix_are_shared_unless_they_overlap(store):
    body = f"for again in range(n // 15):\n  for i in parallel(1, n):\n   for at in range(p[i], p[i + 1]): {store}"
    kernel = ipu.kernel(HEAD + body)
    names = {"parallel": range}
    exec(f"def k(y, x, p, n):\n {body}", names)
    rising = np.cumsum(np.random.default_rng(0).integers(0, 6, N + 1), dtype=np.int32)
    for starts, workers in ((rising, 6), (np.where(np.arange(N + 1) == N - 1, np.int32(0), rising), 1)):
        actual, expected = ((*arguments()[:2], starts, N) for _ in range(2))
        names["k"](*expected)
        assert workers_that_store(kernel, *actual) == workers
        assert_array_equal(actual[0], expected[0])


@pytest.mark.parametrize("seed", seeds(12, 250))
def test_random_indices_give_pythons_answer_or_are_refused(seed, tile):
    """The simulator would also report a race in a loop that was wrongly shared."""
    rng = np.random.default_rng(seed)
    text = loop_programs.racing_program(rng)
    kernel = ipu.kernel(text)
    try:
        _ = kernel.assembly
    except ipu.Error as error:
        assert "that another pass writes" in str(error)  # noqa: PT017
        return
    for _ in range(6):
        actual = loop_programs.arguments(rng)
        actual[4][0] -= 3
        expected = copy.deepcopy(actual)
        loop_programs.run_as_python(text, expected)
        kernel.run(tile, *actual)
        assert_array_equal(actual[0], expected[0], text)
        assert_array_equal(actual[2], expected[2], text)


def test_a_certain_race_is_refused_with_both_lines():
    with pytest.raises(ipu.Error, match=r"(?s)<k>:4: .*another pass writes.*y\[i\] = left.*<k>:3: it is read here"):
        _ = ipu.kernel(HEAD + "for i in parallel(1, n):\n  left = y[i - 1]\n  y[i] = left").assembly


@pytest.mark.parametrize("warm", [0, 1], ids=["interpreted", "translated"])
@pytest.mark.parametrize(
    ("body", "lines"),
    [
        ("for i in parallel(n, independent=True): y[p[i]] = x[i] + i", {2}),
        ("for i in parallel(n, independent=True):\n  v = y[n - 1 - i]\n  y[i] = v + 1", {3, 4}),
        ("y[worker()] = 0\n y[10 + worker()] = y[5 - worker()]", {2, 3}),
        ("if worker() == 3: y[0] = 0\n y[10 + worker()] = y[0]", {2, 3}),
        ("for j in range(40000):\n  y[worker() + j // 39999] += 1", {3}),
    ],
)
def test_the_simulator_catches_the_rest(body, lines, warm):
    with pytest.raises(ipu.Error, match=r'k on tile 0: two workers use element \d+ of "y" with no barrier') as caught:
        ipu.kernel(HEAD + body).run(Tile._within(Machine(1, warm=warm), 0), *arguments(repeats=True))
    assert {line for line in range(9) if f"<k>:{line}" in str(caught.value)} == lines


def test_a_race_through_one_array_that_is_given_twice(tile):
    y, _, p, n = arguments()
    ipu.kernel(HEAD + "for i in parallel(n): y[i] = x[i] + 1").run(tile, y, y, p, n)
    with pytest.raises(ipu.Error, match="two workers use element"):
        ipu.kernel(HEAD + "for i in parallel(n): y[i] = x[i + 1] + 1").run(tile, y, y, p, n)


def test_a_loop_that_is_shared_by_hand(tile):
    y, x, p, n = arguments()
    body = "s = f32v2(0)\n for r in range(n):\n  for i in range(worker(), n, 6): s += x[i]\n y[0] = all_sum(sum(s))"
    ipu.kernel(HEAD + body).run(tile, y, x, p, n)
    assert y[0] == 2 * n * x[:n].sum()


def test_passes_of_one_worker_may_meet_in_its_own_counts(tile):
    y, x, p, _ = arguments(repeats=True)
    expected = y[:48].reshape(6, 8).sum(0) + np.bincount(p // 4, x[:N] * x[:N] + x[:N], 8)
    body = "for i in parallel(n): y[worker() * 8 + p[i] // 4] += x[i] * x[i] + x[i]"
    kernel = ipu.kernel(HEAD + body)
    kernel.run(tile, y, x, p, N)
    assert_array_equal(y[:48].reshape(6, 8).sum(0), expected)
    assert "one worker" not in kernel.assembly


def test_passes_that_share_only_a_word_do_not_race(tile):
    y = np.arange(62, dtype=np.float16)
    ipu.kernel("def k(y: InOut[float16]):\n for i in parallel(30): y[2 * i + 1] += y[2 * i + 2]").run(tile, y)
    assert list(y[1:60:2]) == list(range(3, 120, 4))


def test_a_barrier_ends_a_race(tile):
    y, *others = arguments()
    ipu.kernel(HEAD + "y[worker()] = worker()\n barrier()\n y[10 + worker()] = y[5 - worker()]").run(tile, y, *others)
    assert list(y[10:16]) == [5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_race_in_assembly(is_watched, tile):
    text = f"""
    #include "kernel.inc"
    ROUTINE count
        {"nop" if is_watched else "setzi $m14, 1"}
        setzi $m0, 1f
        runall $m0, $m2, 0
        sync TEXCH_SYNCZONE_LOCAL
        br $lr
    .worker
    1:  ld32 $m0, $mvertex_base, 0
        add $m0, $m0, 1
        st32 $m0, $mvertex_base, 0
        exitz $mzero
    """
    kernel = ipu.kernel.from_assembly(text, "count", y=ipu.lang.InOut[ipu.lang.int32])
    g = ipu.Graph()
    g.output("y", ipu.tiles.map(kernel, g.input("x", (1, 2), "int32")))
    pipeline = ipu.Pipeline(g, {"x": np.zeros((1, 2), np.int32)}, tiles=1)
    for attempt in (lambda: kernel.run(tile, np.zeros(2, np.int32)), lambda: pipeline.run(check=False)):
        if is_watched:
            with pytest.raises(ipu.Error, match=r"count.*two workers use the word"):
                attempt()
        else:
            attempt()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("s = 0.0\n for i in parallel(n): s += x[i]\n for i in parallel(n): y[i] = x[i] / s", 'own "s"'),
        ("s = 0.0\n for i in parallel(n): s += x[i]\n if worker() == 0: y[0] = s", 'own "s"'),
        ("s = 0.0\n for i in parallel(n):\n  s += x[i]\n  y[i] = s", 'own "s"'),
        ("c = 0\n for i in parallel(n):\n  if x[i] > 4:\n   y[c] = x[i]\n   c += 1", 'own "c"'),
        ("c = 0\n for i in parallel(n): c += p[i]\n for i in parallel(n):\n  if c > 99: y[i] = 0", 'own "c"'),
        ("v = 0.0\n for i in parallel(n): v = x[i]\n for i in parallel(n): y[i] = v", 'own "v"'),
        ("f = 0\n for i in parallel(n):\n  if x[i] > 7: f = 1\n for i in parallel(n): y[i] = f", 'own "f"'),
        (
            "a = local(float32, 30)\n for i in parallel(30): a[i] = x[i]\n for i in parallel(30): y[i] = a[29 - i]",
            "own local",
        ),
        ("a = local(float32, 30)\n for i in parallel(1, 30):\n  a[i] = x[i]\n  y[i] = a[i - 1]", "own local"),
        ("s = 0.5\n for i in parallel(n): s += x[i]\n y[0] = all_sum(s)", "six times"),
        ("s = 0.5\n for i in range(worker(), n, 6): s += x[i]\n y[0] = all_sum(s)", "six times"),
        ("s = 0.0\n for i in range(n): s += x[i]\n y[0] = all_sum(s)", "six times"),
        ("s = x[0]\n for i in parallel(n): s -= x[i]\n y[0] = all_sum(2 * s)", "six times"),
        ("c = 0\n for i in parallel(n): c += p[i]\n y[0] = all_sum(c + 1)", "six times"),
        ("s = 0.0\n for r in range(n):\n  for i in parallel(n): s += x[i]\n  s = all_sum(s)\n y[0] = s", "six times"),
        (
            "h = local(float32, 8)\n for b in range(8): h[b] = 1\n for i in parallel(n): h[p[i] % 8] += 1\n"
            " for b in range(8): y[b] = all_sum(h[b])",
            "six times",
        ),
        ("s = 0.0\n for i in parallel(n): s += x[i]\n y[0] = all_sum(all_sum(s))", "six times"),
        ("s = 0.0\n for i in parallel(6): s = s * 0.5 + x[i]\n y[0] = all_sum(s)", 'own "s".*all_sum of'),
        ("s = 0.0\n for i in parallel(n): s = max(s, x[i])\n y[0] = all_sum(s)", "combine it by all_max"),
        ("s = 0.0\n for i in parallel(n): s = min(s, x[i])\n y[0] = all_max(s)", "combine it by all_min"),
        ("s = 0.0\n for i in parallel(n): s += x[i]\n y[0] = all_max(s)", "combine it by all_sum"),
        ("s = 0.0\n for i in parallel(n): s += x[i]\n y[0] = all_sum(sqrt(s))", "combine it by all_sum before"),
        ("v = 0.0\n for i in parallel(n): v = x[i]\n y[0] = all_max(v)", 'own "v"'),
        ("v = s = 0.0\n for i in parallel(n):\n  s += x[i] - v\n  v = x[i]\n y[0] = all_sum(s)", 'own "s"'),
        ("c = s = 0\n for i in parallel(n):\n  if c < 3: s += p[i]\n  c += 1\n y[0] = all_sum(s)", 'own "s"'),
        (
            "s = u = 0.0\n for i in parallel(n): s += x[i]\n for i in parallel(n): u += x[i] * s\n y[0] = all_sum(u)",
            'own "u"',
        ),
    ],
)
def test_a_workers_own_value_is_not_taken_for_a_shared_one(body, message):
    with pytest.raises(ipu.Error, match=message):
        _ = ipu.kernel(HEAD + body).assembly


@pytest.mark.parametrize(
    "body",
    [
        "s = 0.0\n for r in range(n):\n  for i in parallel(n): s += x[r + i]\n y[0] = 0.5 + all_sum(2 * s)",
        "c = 0\n for i in parallel(n):\n  if x[i] > 4: c += 1\n y[0] = all_sum(c)",
        "top = x[0]\n for i in parallel(n): top = max(top, x[i])\n top = all_max(top)\n"
        " for i in parallel(n): y[i] = top",
        "best, at = -1, 0\n for i in parallel(n):\n  if p[i] > best: best, at = p[i], i\n"
        " if best == all_max(best): y[0] = at",
        "h = local(float32, 9)\n for b in range(9): h[b] = 0\n for i in parallel(n): h[int(x[i])] += 1\n"
        " for b in range(9): y[b] = all_sum(h[b])",
        "a = local(float32, 3)\n for i in parallel(n):\n  for j in range(3): a[j] = x[i + j]\n  y[i] = a[p[i] % 3]",
        "s = c = 0.0\n for i in parallel(n):\n  v = x[i] - c\n  t = s + v\n  c = t - s - v\n  s = t\n"
        " y[0] = all_sum(s)",
        "s = 0.0\n for i in parallel(n): s += x[i]\n for i in parallel(9):\n  for j in range(n): s -= x[j]\n"
        " y[0] = all_sum(s / 2)",
        "c = 0\n for i in parallel(n): c += x[i] > 7\n y[0] = all_max(c > 0)",
        "low = 9.0\n for i in parallel(n): low = min(low, x[i])\n y[0] = all_max(-low)",
        "best, at = -1.0, 0\n for i in parallel(n):\n  if x[i] > best: best, at = x[i], i\n"
        " y[0] = all_min(at if best == all_max(best) else n)",
        "top = s = 0.0\n for i in parallel(n):\n  higher = max(top, x[i])\n"
        "  s = s * 2 ** (top - higher) + 2 ** (x[i] - higher)\n  top = higher\n"
        " y[0] = all_sum(s * 2 ** (top - all_max(top)))",
        "w = 0\n for i in parallel(n):\n  w = 2 * p[i]\n  y[i] = w",
    ],
)
def test_right_uses_of_a_workers_own_values(body, tile):
    run_beside_python(body, tile)


def test_a_worker_may_keep_its_own_value_in_its_own_place(tile):
    y, x, p, n = arguments()
    body = "s = 0.5 if worker() == 0 else 0.0\n for i in parallel(n): s += x[i]\n y[worker()] = s\n y[6] = all_sum(s)"
    ipu.kernel(HEAD + body).run(tile, y, x, p, n)
    assert y[:6].sum() == y[6] == 0.5 + x[:n].sum()
