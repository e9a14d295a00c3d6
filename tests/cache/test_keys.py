"""What must change a stage's key, and what must not."""

import dataclasses
import enum
import functools
import json
import textwrap
import threading
from collections import OrderedDict, namedtuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ran
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import ipuflow as ipu
from ipuflow.cache.results import literal

pytestmark = pytest.mark.parallel

Point = namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Box:
    size: int
    label: str = "box"


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


def digest(value):
    return literal(value, "the value").digest


def test_values_that_differ_in_any_way_have_different_digests():
    large, edited = np.zeros(3_000_001, np.float32), np.zeros(3_000_001, np.float32)
    edited[1_500_000] = 1e-30
    words = np.arange(6, dtype=np.int32)
    values = [
        *(
            1,
            1.0,
            True,
            "1",
            b"1",
            1 + 0j,
            np.int32(1),
            np.float32(1),
            np.array(1),
            np.array([1]),
            2**70,
            None,
            0.0,
            -0.0,
        ),
        *(
            (1, 2),
            [1, 2],
            {1, 2},
            frozenset({1, 2}),
            Point(1, 2),
            ((1,), 2),
            (1, (2,)),
            range(1, 3),
            ("ab", "c"),
            ("a", "bc"),
        ),
        *(
            {"a": 1, "b": 2},
            {"b": 2, "a": 1},
            OrderedDict(a=1, b=2),
            (b"ab", b"c"),
            (b"a", b"bc"),
            ["float", "0x1.0p+0"],
        ),
        *(large, edited, words, words.reshape(2, 3), words.reshape(3, 2), words.view(np.float32), words.view(">i4")),
        *(np.ma.array(words, mask=words > 2), np.ma.array(words, mask=words > 3), np.array([1, "a"], object)),
        *(Box(1), Box(2), Colour.RED, Colour.BLUE, Path("a"), np.dtype("f2"), np.float16, np.sin, np.cos, len),
        *(np.random.default_rng(1), np.random.default_rng(2), pd.DataFrame({"a": [1]}), pd.DataFrame({"a": [2]})),
        *(
            lambda x: x + 1,
            lambda x: x + 1.0,
            functools.partial(max, 1),
            functools.partial(max, 2),
            {1: 2}.get,
            {1: 3}.get,
        ),
    ]
    assert len({digest(value) for value in values}) == len(values)


def test_an_arrays_digest_does_not_depend_on_how_it_lies_in_memory():
    array = np.arange(12.0).reshape(3, 4)
    assert digest(array) == digest(np.asfortranarray(array)) == digest(np.repeat(array, 2, axis=1)[:, ::2])


LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    st.binary(),
    st.frozensets(st.integers() | st.text(max_size=2)),
    st.builds(Box, st.integers()),
    st.sampled_from(Colour),
    arrays.arrays(arrays.scalar_dtypes() | arrays.array_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)),
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner) | st.builds(Point, inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def described(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, list | tuple | dict):
        return type(value), [described(each) for each in (value.items() if isinstance(value, dict) else value)]
    return type(value), value if isinstance(value, frozenset) else repr(value)


@given(VALUES)
def test_a_value_comes_back_as_it_went_in(value):
    assert described(literal(value, "the value").value(writable=True)) == described(value)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fnuz", "float8_e5m2", "int4"])
def test_the_dtypes_of_ml_dtypes_are_kept(name):
    dtype = np.dtype(getattr(pytest.importorskip("ml_dtypes"), name))
    array = np.arange(4).astype(dtype)
    assert described(literal(array, "the value").value(writable=True)) == described(array)
    assert digest(array) != digest(array.view(f"V{dtype.itemsize}"))
    assert digest(array.view([("x", dtype)])) != digest(array.view([("x", f"V{dtype.itemsize}")]))


def test_a_class_that_a_library_made_is_hashed_as_the_users(tmp_path):
    (row,) = pd.DataFrame({"rows": [3], "columns": [4]}).itertuples(index=False)
    assert identity(row).compute(tmp_path).columns == 4
    made = [dataclasses.make_dataclass("Made", ["x"], namespace={"scale": scale})(1) for scale in (1, 2, 2)]
    assert digest(made[0]) != digest(made[1]) == digest(made[2])


@pytest.mark.slow
def test_torch_values_are_hashed_by_content():
    torch = pytest.importorskip("torch")

    def values():
        torch.manual_seed(0)
        ones = torch.ones(2)
        return [ones, ones * 2, ones.bfloat16(), ones[0], ones[None], torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)]

    digests = list(map(digest, values()))
    assert digests == list(map(digest, values()))
    assert len(set(digests)) == len(digests)


@ipu.stage
def identity(value):
    return value


LOCK = threading.Lock()


@ipu.stage
def guarded():
    with LOCK:
        return 1


@ipu.stage
def makes_a_generator():
    return {"rows": [(each for each in ())]}


def test_what_cannot_be_hashed_or_stored_is_refused_by_name():
    endless = []
    endless.append(endless)
    for artifact, complaint in [
        (
            identity({"held": [1, threading.Lock()]}),
            r"""test_keys.py:\d+: .*argument "value" of stage identity\['held'\]\[1\]: it is a _thread.lock""",
        ),
        (identity(object()), "bare object"),
        (identity(endless), "contains itself"),
        (guarded(), "global LOCK: it is a _thread.lock"),
        (makes_a_generator(), r"result of stage makes_a_generator\['rows'\]\[0\]: it is a generator"),
    ]:
        with pytest.raises(ipu.Error, match=complaint):
            artifact.compute()


PIPELINE = """
import dataclasses
import functools

import numpy as np
import ipuflow as ipu
import helper
from package.inner import deep

GLOBAL = {"bias": 1}

@dataclasses.dataclass
class Scaled:
    value: int
    def doubled(self):
        return 2 * self.value

@functools.cache
def called(x):
    return x + 10

def closing(cell):
    return lambda: cell

@ipu.stage
def produce():
    return Scaled(1)

@ipu.stage
def consume(scaled, function, file, names, default=100):
    import late
    parts = [scaled.doubled(), called(0), GLOBAL["bias"], function(), default, helper.value(), deep(), late.VALUE]
    parts += [getattr(helper, "DYN" + "AMIC"), int(file.read_text()), ipu.option("in" + "side", 0), len(names)]
    return np.array(parts) + 0

pipeline = consume(produce(), closing(1000), ipu.File("data.txt"), {"set", "of", "strings"})
"""


@pytest.fixture
def staged(project):
    project.write("pipeline.py", PIPELINE)
    project.write("helper.py", "import other\nDYNAMIC = 7\ndef value():\n    return other.NUMBER\n")
    project.write("other.py", "NUMBER = 3\n")
    project.write("late.py", "VALUE = 5\n")
    project.write("package/__init__.py", "")
    project.write("package/inner.py", "def deep():\n    from . import leaf\n    return leaf.VALUE\n")
    project.write("package/leaf.py", "VALUE = 4\n")
    project.write("data.txt", "6")
    return project


def test_every_edit_that_a_stage_can_reach_misses_and_an_undone_one_hits(staged):
    def outcome(*arguments):
        stages = staged.run("--out", "out", *arguments)["stages"]
        return ran(stages), np.load(staged.folder / "out/outputs.npz")["value"].tolist()

    original = [2, 10, 1, 1000, 100, 3, 4, 5, 7, 6, 0, 3]
    assert outcome() == ({"produce", "consume"}, original)
    edits = [
        ("pipeline.py", "2 * self", "3 * self", 3),
        ("pipeline.py", "x + 10", "x + 11", 11),
        ("pipeline.py", '"bias": 1', '"bias": 2', 2),
        ("pipeline.py", "closing(1000)", "closing(1001)", 1001),
        ("pipeline.py", "default=100", "default=101", 101),
        ("other.py", "= 3", "= 9", 9),
        ("package/leaf.py", "= 4", "= 9", 9),
        ("late.py", "= 5", "= 9", 9),
        ("helper.py", "= 7", "= 9", 9),
        ("data.txt", "6", "9", 9),
    ]
    expected = list(original)
    for index, (file, old, new, value) in enumerate(edits):
        staged.edit(file, old, new)
        expected[index] = value
        assert outcome()[1] == expected, (file, new)
    assert outcome("--set", "inside=8") == ({"consume"}, [*expected[:10], 8, 3])
    assert outcome("--set", "inside=8")[0] == set()
    staged.edit("pipeline.py", ") + 0", ") + 1")
    assert outcome() == ({"consume"}, [each + 1 for each in expected])

    for file, old, new, _ in [*edits, ("pipeline.py", ") + 0", ") + 1", None)]:
        staged.edit(file, new, old)
    assert outcome() == (set(), original)


def test_keys_survive_another_hash_seed_a_comment_and_a_move(staged):
    staged.environment["PYTHONHASHSEED"] = "1"
    staged.run()
    staged.environment["PYTHONHASHSEED"] = "2"
    staged.write(
        "pipeline.py",
        "# A new first line.\n" + textwrap.dedent(PIPELINE).replace("    import late", "\n    import late"),
    )
    staged.folder = staged.folder.rename(staged.folder.with_name("moved"))
    assert ran(staged.run()["stages"]) == set()


@pytest.mark.parametrize("scheduler", ["sync", "processes"])
def test_every_scheduler_makes_the_same_keys(staged, scheduler):
    assert ran(staged.run("--scheduler", scheduler)["stages"]) == {"produce", "consume"}
    assert ran(staged.run()["stages"]) == set()


@ipu.stage
def draw(generator, count):
    return generator.integers(1 << 30, size=count)


def test_a_stage_gets_a_copy_of_an_object(tmp_path):
    generator = np.random.default_rng(3)
    assert (
        draw(generator, 2).compute(tmp_path)[0]
        == draw(generator, 1).compute(tmp_path)[0]
        == generator.integers(1 << 30)
    )


def test_stages_that_share_a_changing_global_cannot_poison_the_store(project):
    project.write(
        "pipeline.py",
        """
        import numpy as np
        import ipuflow as ipu

        rng = np.random.default_rng(0)

        @ipu.stage
        def draw(name):
            return rng.integers(1 << 30, size=1)

        pipeline = {name: draw(name) for name in ipu.option("names", ("a", "b"))}
        """,
    )
    both = project.ipuflow("run", "pipeline.py", "--json", "--scheduler", "sync", "--out", "out")
    assert "pipeline.py:10: the result of stage draw is not kept" in both.stderr
    assert json.loads(both.stdout)["stages"][0]["ran"] == 2
    for name in "ab":
        project.run("--set", f"names={name}", "--out", "out")
        assert np.load(project.folder / f"out/{name}/outputs.npz")["value"] == np.random.default_rng(0).integers(
            1 << 30
        )


def test_a_key_does_not_depend_on_whether_numpy_has_loaded_its_generators(project):
    project.write(
        "job.py",
        """
        import sys, warnings
        import numpy as np
        import ipuflow as ipu

        warnings.simplefilter("error")
        if sys.argv[1:]:
            import numpy.random

        @ipu.stage
        def noise():
            print("ran")
            return np.random.default_rng(0).random()

        noise().compute()
        """,
    )
    assert [project.python("job.py", *flag).stdout for flag in ([], ["loaded"])] == ["ran\n", ""]
