"""Indices out of range, print, running as Python, notes on slow loops, and long lists of arguments."""

import traceback

import kernel_programs
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow import lang
from ipuflow.lang import In, InOut, Out, float32, int32
from ipuflow.sim.machine import Machine
from ipuflow.sim.tile import Tile

tile = pytest.fixture(scope="module")(lambda: ipu.sim.Tile())


@ipu.kernel
def pick(y: Out[float32], x: In[float32], p: In[int32]):
    for i in lang.parallel(5):
        y[i] = x[p[i]]


PICKING_LINE = pick._function.__code__.co_firstlineno + 3


@pytest.mark.parametrize("warm", [0, 1], ids=["interpreted", "translated"])
@pytest.mark.parametrize(
    ("dtype", "length", "body", "name", "index"),
    [
        ("float32", 9001, "for i in parallel(n + 1): y[i] = 1", "y", 9001),
        ("float32", 9000, "for i in parallel(n + 2): y[i] = x[i]", "x", 9000),
        ("float32", 9000, "for i in parallel(n): y[i] = x[i] + y[i + 4000] if False else x[i - 2]", "x", -2),
        ("float16", 9001, "for i in parallel(n + 1): y[i] = 1", "y", 9001),
        ("int32", 9000, "for i in range(n): y[i] = x[i // 8999 * 5_000_000]", "x", 5_000_000),
        ("float32", 9000, "for i in range(n): y[i // 8999 * -1_000_000] += 1", "y", -1_000_000),
        ("int8", 9002, "for i in range(n + 1): y[i] = 1", "y", 9002),
        ("int32", 9000, "for i in range(n): y[i] = x[n - i]", "x", 9000),
        (
            "int32",
            9000,
            "for step in range(n // 3000):\n  for i in range(n + step // 2): y[i] += 1\n  x, y = y, x",
            "y",
            9000,
        ),
    ],
)
def test_an_index_outside_an_argument(dtype, length, body, name, index, warm):
    kernel = ipu.kernel(f"def k(y: InOut[{dtype}], x: InOut[{dtype}], n: int):\n {body}")
    with pytest.raises(
        ipu.Error, match=f'<k>:[23]: k on tile 0: index {index:,} is outside "{name}", which has {length:,}'
    ):
        kernel.run(Tile._within(Machine(1, warm=warm), 0), *np.zeros((2, length), dtype), length)


@pytest.mark.parametrize("warm", [0, 1], ids=["interpreted", "translated"])
def test_an_index_outside_a_local_array(warm):
    kernel = ipu.kernel(
        """def k(y: Out[float32], n: int):
        before, a = local(int32, 2), local(float16, 5)
        for i in parallel(n):
            a[i // 2000] = i
            y[i] = a[i // 2000]"""
    )
    tile, y = Tile._within(Machine(1, warm=warm), 0), np.zeros(10_001, np.float32)
    kernel.run(tile, y, 10_000)
    with pytest.raises(ipu.Error, match=r"<k>:4: .* index 5 is outside a local array, which has 5 elements"):
        kernel.run(tile, y, 10_001)


@pytest.mark.parametrize("dtype", ["float16", "int8", "int16"])
def test_the_last_element_may_be_part_of_a_word(dtype, tile):
    y = np.zeros(7, dtype)
    ipu.kernel(f"def k(y: Out[{dtype}], n: int):\n for i in parallel(n): y[i] = 3\n y[6] = 4").run(tile, y, 7)
    assert list(y) == [3] * 6 + [4]


def test_in_a_graph_the_error_names_the_line_and_the_tile():
    g = ipu.Graph()
    g.output("y", ipu.tiles.map(pick, (6, 5), g.input("x", (6, 7), "float32"), g.input("p", (6, 5), "int32")))
    inputs = {"x": np.ones((6, 7), np.float32), "p": np.full((6, 5), 6, np.int32)}
    with ipu.Pipeline(g, tiles=3).load() as session:
        assert session.run(inputs)["y"].all()
        inputs["p"][5, 2] = 7  # which is in the row's padding
        with pytest.raises(
            ipu.Error, match=f'test_debugging.py:{PICKING_LINE}: pick on tile 2: index 7 is outside "x"'
        ):
            session.run(inputs)


@ipu.kernel
def chatty(y: InOut[float32], n: int32):
    print("start", n, (n > 2, lang.f16v2(0.5, y[0])))
    for i in lang.parallel(n):
        y[i] *= 2
        if i == 1:
            print(f"y[{i}] is {y[i]:.2f}", "here", sep=", ", end="!\n")


def test_print(tile, capsys):
    chatty.run(tile, np.float32([1, 2, 3]), 3)
    assert capsys.readouterr().out == "start 3 (True, [0.5, 1.0])\ny[1] is 4.00, here!\n"


def test_a_graph_prints_in_every_run_and_its_profile_has_the_notes(capsys):
    g = ipu.Graph()
    g.output("y", ipu.tiles.map(chatty, g.input("x", (2, 3), "float32"), [0, 1]))
    pipeline = ipu.Pipeline(g, {"x": np.ones((2, 3), np.float32)}, tiles=2)
    for _ in range(2):
        result = pipeline.run(check=False)
        assert capsys.readouterr().out == "tile 0: start 0 (False, [0.5, 1.0])\ntile 1: start 1 (False, [0.5, 1.0])\n"
    (notes,) = result.profile.operations.query("operation == 'chatty_0'").notes
    assert f"test_debugging.py:{chatty._function.__code__.co_firstlineno + 3}: this loop is not widened" in notes


@pytest.mark.parametrize(
    ("body", "note"),
    [
        (
            "for i in range(1, n): y[i] += y[i - 1]",
            'on one worker, because one pass of a loop may use an element of "y"',
        ),
        ("y[0] = 1\n for i in range(n): y[i] += 1", "on one worker, because the kernel stores something outside"),
        (
            "for i in parallel(n): y[2 * i] = 1",
            'not widened, because its passes do not store neighbouring elements of "y"',
        ),
        ("for i in parallel(0, n, 2): y[i] = 1", "not widened, because its step is not 1"),
        ("for i in parallel(n): y[i] += 1", ""),
    ],
)
def test_the_listing_says_why_a_loop_is_slow(body, note):
    comments, _, _ = ipu.kernel(f"def k(y: InOut[float32], n: int):\n {body}").assembly.partition("    .section")
    assert note in comments
    assert bool(comments) == bool(note)


@pytest.mark.parametrize("write", [kernel_programs.serial_program, kernel_programs.parallel_program])
@pytest.mark.parametrize("seed", range(4))
def test_as_python_gives_what_the_text_means(write, seed):
    rng = np.random.default_rng(seed)
    text = write(rng)
    actual = kernel_programs.arguments(rng)
    expected = [array.copy() for array in actual]
    kernel_programs.run_as_python(text, expected)
    ipu.kernel(text)(*actual)
    for got, wanted in zip(actual[:3], expected, strict=False):
        assert_array_equal(got, wanted, text)


def test_as_python_has_workers_and_vectors(tile):
    @ipu.kernel
    def mixed(y: InOut[float32], x: In[lang.f32v2]):
        total = start = lang.f32v2(0)
        for i in lang.parallel(20):
            total += x[i]
        y[lang.worker()] = lang.worker() + sum(start)
        lang.barrier()
        y[6 + lang.worker()] = y[5 - lang.worker()] + max(lang.all_sum(total))

    in_python, on_tile = np.zeros((2, 12), np.float32)
    x = np.arange(40, dtype=np.float32)
    mixed(in_python, x)
    mixed.run(tile, on_tile, x)
    assert list(in_python) == list(on_tile) == [0, 1, 2, 3, 4, 5, 405, 404, 403, 402, 401, 400]


def test_as_python_stands_at_the_users_lines():
    with pytest.raises(ipu.Error, match=f'test_debugging.py:{PICKING_LINE}: index 9 is outside "x"') as caught:
        pick(np.zeros(5, np.float32), np.zeros(5, np.float32), np.full(5, 9, np.int32))
    assert "y[i] = x[p[i]]" in [frame.line for frame in traceback.extract_tb(caught.tb)]


def test_many_arguments(tile):
    arrays = ", ".join(f"x{k}: In[float32], a{k}: float32" for k in range(15))
    terms = " + ".join(f"a{k} * x{k}[i]" for k in range(15))
    kernel = ipu.kernel(f"def k({arrays}, n: int, y: Out[float32]):\n for i in parallel(n): y[i] = {terms}")
    x = np.random.default_rng(0).integers(0, 9, (15, 2, 10)).astype(np.float32)
    expected = np.tensordot(np.arange(15), x, 1)
    y = np.zeros(10, np.float32)
    kernel.run(tile, *(given for k in range(15) for given in (x[k, 0], k)), 10, y)
    assert_array_equal(y, expected[0])

    def run_in_a_graph(n):
        g = ipu.Graph()
        given = (given for k in range(15) for given in (g.input(f"x{k}", (2, 10), "float32"), k))
        g.output("y", ipu.tiles.map(kernel, *given, n, (2, 10)))
        return ipu.Pipeline(g, {f"x{k}": x[k] for k in range(15)}, tiles=2).run(check=False).outputs["y"]

    assert_array_equal(run_in_a_graph(10), expected)
    with pytest.raises(ipu.Error, match="index 10 is outside"):
        run_in_a_graph(11)
