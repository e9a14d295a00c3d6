"""Whatever changes, a stage gives what its plain function gives. While nothing does, it is a hit where it can be."""

import importlib
import os
import random
import sqlite3
import sys
import textwrap
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import ipuflow as ipu
from ipuflow.cache import options
from ipuflow.cache.executor import Executor
from ipuflow.cache.explain import forecast

pytestmark = pytest.mark.parallel

HEAD = """
import concurrent.futures, datetime, functools, glob, importlib, os, pickle, random, runpy, sqlite3, subprocess, sys
import tempfile, threading, time, uuid
from pathlib import Path
import numpy as np
from pyarrow import parquet
import ipuflow as ipu
"""


@pytest.fixture
def world(tmp_path, monkeypatch):
    """A function that makes the number K appear everywhere, and loads some source as a fresh process would."""
    folder = tmp_path / "project"
    (folder / "data").mkdir(parents=True)
    (folder / "lazy").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(np, "users_own", 0, raising=False)
    written = {}

    def forget_modules():
        for name in ("job", "plugin", "config", "lazy", "lazy.sub"):
            sys.modules.pop(name, None)

    def load(source, k):
        if written.get("k") != k:
            written["k"] = k
            write_data(k)
            monkeypatch.setenv("SCALE", str(k))
            monkeypatch.setenv(f"ONLY_IN_{k}", "yes")
        Path("job.py").write_text(HEAD + textwrap.dedent(source).replace("@K", str(k)))
        forget_modules()
        importlib.invalidate_caches()
        np.random.seed(k)
        random.seed(k)
        return importlib.import_module("job").function

    yield load
    forget_modules()


def write_data(k):
    Path("k.txt").write_text(str(k))
    os.utime("k.txt", (1, 1))  # so that neither its size nor its time tells
    Path("data", f"part{k}").write_text("x" * k)
    Path("sized").write_text("x" * k)
    np.save("k.npy", k)
    parquet.write_table(pa.table({"k": [k]}), "data/k.parquet")
    with sqlite3.connect("k.db") as database:
        database.execute(f"pragma user_version = {k}")
    database.close()
    Path("plugin.py").write_text(f"K = {k}\nclass Plugin:\n    k = {k}\n")
    Path("config.py").write_text("import threading\nLOCK = threading.Lock()\nK = 0\n")
    Path("lazy/sub.py").write_text(f"K = {k}\n")
    Path("lazy/__init__.py").write_text(
        "import importlib\ndef __getattr__(name):\n"
        "    if name != 'sub': raise AttributeError(name)\n    return importlib.import_module('lazy.sub')\n"
    )


def returning(expression, before=""):
    return f"{before}\ndef function():\n    return {expression}\n"


CACHED = {
    "file": returning("open('k.txt').read()"),
    "path": returning("PATH.read_bytes()", "PATH = Path('k.txt').resolve()"),
    "numpy file": returning("int(np.load('k' + '.npy', mmap_mode='r'))"),
    "descriptor": returning("os.read(os.open('k.txt', os.O_RDONLY), 9)"),
    "listing": returning("sorted(os.listdir('data'))"),
    "glob": returning("sorted(glob.glob('data/part*'))"),
    "walk": returning("sum(entry.stat().st_size for entry in os.scandir('data'))"),
    "existence": returning("Path('data', 'part2').exists()"),
    "size": returning("os.path.getsize('sized')"),
    "missing file": "def function():\n try: return open('data/part2').read()\n except OSError: return None",
    "native reader": returning("parquet.read_table('data/k.parquet').to_pydict()"),
    "native, by path": returning("parquet.read_table(Path('da' + str('ta'), 'k.parquet')).to_pydict()"),
    "native, by pieces": returning("pa.OSFile(f'data/k{chr(46)}parquet').read()", "import pyarrow as pa"),
    "native, by suffix": returning("pa.OSFile(f'{chr(107)}.txt').read()", "import pyarrow as pa"),
    "database": returning("sqlite3.connect(str('k') + '.db').execute('pragma user_version').fetchone()"),
    "script": returning("runpy.run_path('plugin.py')['K']"),
    "variable": returning("os.getenv('SCALE')"),
    "variable as bytes": returning("os.environb[b'SCALE']"),
    "unset variable": returning("'ONLY_IN_2' in os.environ"),
    "whole environment": returning("sorted(name for name in os.environ if name.startswith('ONLY_IN'))"),
    "option": returning("ipu.option('k', 0)"),
    "pool": returning("concurrent.futures.ThreadPoolExecutor().submit(Path('k.txt').read_text).result()"),
    "thread": """
        def function():
            seen = []
            thread = threading.Thread(target=lambda: seen.append(os.environ["SCALE"]))
            thread.start()
            thread.join()
            return seen
        """,
    "scratch files": """
        def function():
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "copy").write_text(Path("k.txt").read_text())
                return Path(folder, "copy").read_text()
        """,
    "own seed": returning("(np.random.seed(@K), np.random.rand(), random.seed(@K), random.random())"),
    "own generators": returning("(np.random.RandomState(@K).rand(), np.random.default_rng(@K).random())"),
    "memoised read": returning("read()", "@functools.cache\ndef read(): return open('k.txt').read()"),
    "memoised before": returning("read()", "@functools.lru_cache(8)\ndef read(): return os.environ['SCALE']\nread()"),
    "memoised and changed": returning("state()['k']", "@functools.cache\ndef state(): return {}\nstate()['k'] = @K"),
    "lazy package": returning("lazy.sub.K", "import lazy"),
    "module passed on": returning("(lambda module: module.K)(config)", "import config\nconfig.K = @K"),
    "imported in the body": "import config\nconfig.K = @K\ndef function():\n from config import K\n return K",
    "library variable": returning("np.users_own", "np.users_own = @K"),
    "library patched": returning("np.users_own()", "np.users_own = lambda: @K"),
    "wrapped partial": returning("call()", "call = functools.update_wrapper(functools.partial(abs, @K), abs)"),
    "state left out of pickles": returning(
        "holder.k", "class Holder:\n def __getstate__(self): return {}\nholder = Holder()\nholder.k = @K"
    ),
    "cached property": returning(
        "box.k",
        "import dataclasses\n@dataclasses.dataclass\nclass Box:\n x: int\n @functools.cached_property\n"
        " def k(self): return os.environ['SCALE']\nbox = Box(1)\nbox.k",
    ),
}
NOT_CACHED = {
    "global generator": returning("np.random.rand()"),
    "Python's generator": returning("random.random()"),
    "drawn before a seed": returning("(np.random.rand(), np.random.seed(1))"),
    "generator's state": returning("int(np.random.get_state()[1][0])"),
    "no seed": returning("(@K, np.random.default_rng().random() < 2)"),
    "no seed, in Python": returning("(@K, random.Random().random() < 2)"),
    "a seed of None": returning("(@K, np.random.RandomState(None).rand() < 2)"),
    "no seed, after one": returning("(@K, np.random.RandomState(1).rand() + np.random.default_rng().random() < 2)"),
    "no seed, in a library": returning("(@K, len(qmc.Halton(2).random(1)))", "from scipy.stats import qmc"),
    "random name": returning("(@K, len(uuid.uuid4().hex))"),
    "clock": returning("(@K, time.time() > 0)"),
    "date": returning("(@K, datetime.date.today().year > 0)"),
    "process": returning("subprocess.check_output(['cat', 'k.txt'])"),
    "device": returning("(@K, len(open('/dev/urandom', 'rb').read(1)))"),
    "import by name": returning("importlib.import_module('plugin').K", "import plugin"),
    "first import by name": returning("importlib.import_module('plugin').K"),
    "unpickled class": returning("pickle.loads(b'cplugin\\nPlugin\\n.').k", "import plugin"),
    "sys.modules": returning("sys.modules[__name__].K", "K = @K"),
    "subclasses": returning("Base.__subclasses__()[-1].k", "class Base: pass\nclass Child(Base): k = @K"),
}


def staged(function, cache, k):
    """Its value, whether it ran, and the warnings."""
    executor = Executor(cache, settings={"k": str(k)})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        (value,) = executor.values([ipu.stage(function)()])
    said = [str(warning.message) for warning in caught if warning.category is ipu.CacheWarning]
    return value, bool(executor.counts["function"].ran), said


@pytest.mark.parametrize("case", [*CACHED, *NOT_CACHED])
def test_a_stage_gives_what_its_function_gives(world, tmp_path, case):
    source, right = (CACHED | NOT_CACHED)[case], []
    for k in (1, 2):
        with options.entering(options.Scope({"k": str(k)})):
            right.append(world(source, k)())
        first, _, said = staged(world(source, k), tmp_path / "cache", k)
        second, ran_again, _ = staged(world(source, k), tmp_path / "cache", k)
        assert first == second == right[-1]
        assert ran_again == (case in NOT_CACHED), said
        assert any("is not kept, because" in warning for warning in said) == (case in NOT_CACHED)
    assert right[0] != right[1]


def test_the_hooks_leave_nothing_behind(world, tmp_path):
    def functions():
        return os.stat, os.path.join, __import__, np.random.seed, type(os.environ).__getitem__, set(os.supports_fd)

    before = functions()
    staged(world(CACHED["file"], 1), tmp_path / "cache", 1)
    assert functions() == before


def test_an_earlier_state_hits_again_and_explain_names_what_changed(world, tmp_path):
    source = returning("open('k.txt').read() + os.environ['SCALE']")
    assert staged(world(source, 1), tmp_path / "cache", 1)[:2] == ("11", True)
    (entry,) = forecast(Executor(tmp_path / "cache"), [ipu.stage(world(source, 2))()])
    assert list(entry.reasons) == ["file k.txt and environment variable SCALE changed"]
    assert staged(world(source, 2), tmp_path / "cache", 2)[:2] == ("22", True)
    assert staged(world(source, 1), tmp_path / "cache", 1)[:2] == ("11", False)


def test_one_executor_sees_a_change_between_two_calls(world, tmp_path):
    executor, stage = Executor(tmp_path / "cache"), ipu.stage(world(CACHED["file"], 1))
    assert executor.values([stage()]) == ["1"]
    Path("k.txt").write_text("2")
    assert executor.values([stage()]) == ["2"]


@pytest.mark.parametrize("scheduler", ["sync", "threads"])
def test_stages_that_share_a_memoised_read_all_depend_on_it(world, tmp_path, scheduler):
    source = "@functools.cache\ndef read(): return open('k.txt').read()\ndef function(name): return name + read()"
    for k, runs in ((1, 3), (1, 0), (2, 3)):
        stage, executor = ipu.stage(world(source, k)), Executor(tmp_path / "cache", scheduler=scheduler)
        assert executor.values([stage(name) for name in "abc"]) == [f"{name}{k}" for name in "abc"]
        assert executor.counts["function"].ran == runs


def test_stages_that_seed_a_global_generator_take_turns_and_are_kept(world, tmp_path):
    source = "def function(seed):\n np.random.seed(seed)\n time.sleep(0.05)\n return np.random.rand()"
    for runs in (3, 0):
        stage, executor = ipu.stage(world(source, 1)), Executor(tmp_path / "cache", scheduler="threads")
        values = executor.values([stage(seed) for seed in range(3)])
        assert values == [np.random.RandomState(seed).rand() for seed in range(3)]
        assert executor.counts["function"].ran == runs


@pytest.mark.filterwarnings("ignore::ipuflow.CacheWarning")
@pytest.mark.parametrize("case", ["imported in the body", "memoised and changed", "global generator"])
def test_state_that_workers_are_not_sent_still_reaches_a_stage(world, tmp_path, case):
    source = (CACHED | NOT_CACHED)[case]
    right = world(source, 2)()
    assert ipu.stage(world(source, 2))().compute(tmp_path / "cache", scheduler="processes") == right


def test_a_stage_runs_again_if_a_file_that_it_wrote_has_changed(tmp_path):
    @ipu.stage
    def write(path, text):
        Path(path).write_text(text)
        return path

    @ipu.stage
    def read(path):
        return Path(path).read_text()

    assert [read(write(str(tmp_path / "file"), text)).compute(tmp_path / "cache") for text in "aba"] == list("aba")


def test_a_function_that_drives_the_simulator_is_keyed_by_what_it_reads(tmp_path, monkeypatch):
    def examine(running):
        running.finish()
        return os.environ["SCALE"]

    halt = ipu.baremetal.link([ipu.baremetal.assemble(".supervisor\n.globl _start\n_start: br $mzero")])
    package = ipu.baremetal.convert(ipu.baremetal.popef([halt] * 64)).package()
    for scale, runs in (("1", 1), ("1", 0), ("2", 1)):
        monkeypatch.setenv("SCALE", scale)
        executor = Executor(tmp_path)
        assert executor.values([ipu.baremetal.drive(examine, package)]) == [scale]
        assert executor.counts["load"].ran == runs


def test_a_check_function_is_keyed_by_what_it_reads(tmp_path):
    expected = tmp_path / "expected.npy"
    g = ipu.Graph()
    g.output("y", g.input("x", (4,), "float32") + 1)

    def check(outputs):
        return np.array_equal(outputs["y"], np.load(expected))

    pipeline = ipu.Pipeline(g, {"x": np.ones(4, np.float32)}, tiles=1, check=check)
    seen = []
    for value in (2, 3, 2):
        np.save(expected, np.full(4, value))
        result = pipeline.run()
        seen.append((result.check.passed, result.stages[-1]["ran"]))
    assert seen == [(True, 1), (False, 1), (True, 0)]
