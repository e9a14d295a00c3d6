"""Random nests of loops with linear indices: what widening, cursors, pipelining and implied barriers act on."""

import numpy as np
import pytest

import ipuflow as ipu

SIZE, MIDDLE = 24000, 12000
tile = pytest.fixture(scope="module")(lambda: ipu.sim.Tile())


class Watched:
    """An array that notices when two passes of one parallel loop meet in an element that either writes."""

    def __init__(self, data, run):
        self.data, self.run, self.users = data, run, {}

    def _use(self, index, writes):
        if not 0 <= index < SIZE:
            raise IndexError
        if self.run.current:
            loop, turn = self.run.current
            earlier = self.users.setdefault((loop, index), {})
            earlier[turn] = writes or earlier.get(turn, False)
            if len(earlier) > 1 and any(earlier.values()):
                raise IndexError

    def __getitem__(self, index):
        self._use(index, writes=False)
        return self.data[index]

    def __setitem__(self, index, value):
        self._use(index, writes=True)
        self.data[index] = value


class Run:
    current = None

    def parallel(self, *bounds):
        loop = object()
        for turn in range(*bounds):
            self.current = loop, turn
            yield turn
        self.current = None


def nest(rng, shared):
    def pick(*options):
        return options[rng.integers(len(options))]

    def index(names):
        factors = [pick(0, 1, 2, 7, 8, 16, 24, -16, 200, -130, "n", "n") for _ in names[:-1]]
        factors.append(pick(1, 1, 1, 1, 1, 1, 0, 2, -1, 150, "n"))
        return " + ".join(f"{factor} * {name}" for factor, name in zip(factors, names, strict=True))

    names = [f"i{depth}" for depth in range(rng.integers(1, 4))]
    chosen, lines = pick(*names), []
    for depth, name in enumerate(names, 1):
        bounds = pick("2", "3", "7", "8", "1, 8", "n", "16" if name == names[-1] else "4")
        lines.append(f"{' ' * depth}for {name} in {'parallel' if shared and name == chosen else 'range'}({bounds}):")
    forms = [index(names), index(names)]
    for _ in range(rng.integers(1, 3)):
        offsets = rng.choice([0, 0, 0, 0, 1, -1, 2, 4, 8, 5000, -5000], 4) + MIDDLE
        target, *sources = (f"[{pick(forms[0], *forms)} + {offset}]" for offset in offsets)
        a, b, c = (pick(*"abxx") + source for source in sources)
        lines.append(
            f"{' ' * (len(names) + 1)}{pick(*'ab')}{target} {pick('=', '=', '+=')} min({a} - {b}, 9) + {c} * 0.5"
        )
    return lines


def fair_program(rng, dtype):
    """Source, inputs and results, of a program that stays in bounds and keeps the promise that `parallel` makes."""
    while True:
        shared = rng.random() < 0.7
        body = "\n".join(line for _ in range(rng.integers(1, 3)) for line in nest(rng, shared))
        arrays, n, run = rng.integers(-8, 9, (3, SIZE)).astype(dtype), int(rng.integers(2, 14)), Run()
        expected, names = arrays.copy(), {"parallel": run.parallel, "min": np.minimum}
        exec(f"def k(a, b, x, n):\n{body}", names)
        try:
            with np.errstate(all="raise"):
                names["k"](*(Watched(each, run) for each in expected), n)
        except (IndexError, FloatingPointError):
            continue
        return f"def k(a: InOut[{dtype}], b: InOut[{dtype}], x: In[{dtype}], n: int):\n{body}", arrays, n, expected


@pytest.mark.parametrize("seed", [*range(24), *(pytest.param(each, marks=pytest.mark.slow) for each in range(24, 500))])
def test_a_nest_gives_what_python_gives(seed, tile):
    text, arrays, n, expected = fair_program(np.random.default_rng(seed), ("float32", "float16")[seed % 2])
    ipu.kernel(text).run(tile, *arrays, n)
    np.testing.assert_array_equal(arrays, expected, f"n = {n}\n{text}")
