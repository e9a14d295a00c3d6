"""The cache remembers a pipeline's runs, and the command line says what has changed."""

import json
import tarfile

import numpy as np
import pytest
from helpers import ROOT

import ipuflow as ipu
from ipuflow.cache.storage.store import Store
from ipuflow.stages.run import history
from ipuflow.stages.run.history import History

MODEL = """
import numpy as np
import ipuflow as ipu

g = ipu.Graph()
x = g.input("x", (16, 32), "float16")
for name in ipu.option("layers", "first,last").split(","):
    with g.scope(name):
        x = x @ g.parameter(name, np.eye(32, dtype=np.float16))
g.output("y", x)
pipeline = ipu.Pipeline(g, {"x": np.ones((16, 32), np.float16)}, tiles=1)
"""


def negation(size, value=1, name="x", **how):
    g = ipu.Graph()
    g.output("y", -g.input(name, (size,), "float32"))
    return ipu.Pipeline(g, {name: np.full(size, value, np.float32)}, tiles=1, **how)


def notes(cache):
    return {path.name: path.stat().st_mtime_ns for path in (cache / "recent").iterdir()}


def test_a_run_is_added_unless_it_is_the_same_as_the_last(tmp_path):
    assert negation(16).history(tmp_path).empty
    results = [negation(*arguments).run(tmp_path) for arguments in ((16,), (1600,), (1600, 2), (16,))]
    before = notes(tmp_path)
    negation(16).run(tmp_path)
    assert notes(tmp_path) == before

    runs = negation(16).history(tmp_path)
    assert runs.cycles.tolist() == [result.cycles for result in results]
    assert runs.peak_bytes.tolist() == [result.profile._totals()["peak_bytes"] for result in results]
    assert runs.cycles_change.tolist()[1:] == np.diff(runs.cycles).tolist()
    assert runs.time.is_monotonic_increasing
    assert runs.simulated.all()

    negation(16, name="other", profiling="off").run(tmp_path)
    assert negation(16, name="other").history(tmp_path).cycles.isna().tolist() == [True]
    assert len(negation(16).history(tmp_path)) == 4


@pytest.mark.slow
def test_old_runs_are_dropped_and_damage_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MOST_RUNS", 3)
    monkeypatch.setattr(history, "MOST_OVERVIEWS", 2)
    cycles = [negation(size).run(tmp_path).cycles for size in (16, 160, 320, 480)]
    assert negation(16).history(tmp_path).cycles.tolist() == cycles[1:]
    assert len(list(tmp_path.glob("recent/overview_*"))) == 2

    (note,) = tmp_path.glob("recent/history_*")
    note.write_text(note.read_text()[:50])
    negation(16).run(tmp_path)
    assert negation(16).history(tmp_path).cycles.tolist() == cycles[:1]


@pytest.mark.slow
def test_each_point_of_a_sweep_has_its_own_history(tmp_path):
    sweep = ipu.Sweep(negation, size=[16, 160])
    for _ in range(2):
        sweep.run(tmp_path)
    assert [len(pipeline.history(tmp_path)) for pipeline in sweep.values()] == [1, 1]


def test_the_command_line(project):
    project.write("pipeline.py", MODEL)
    asking = ("history", "pipeline.py")
    assert "has no runs of pipeline.py" in project.ipuflow(*asking, status=1).stderr
    before = project.run()["cycles"]
    assert "only one run" in project.ipuflow(*asking, "--report", "changes.html", status=1).stderr
    printed = project.ipuflow("run", "pipeline.py", "--set", "layers=first,extra,last").stdout

    found = json.loads(project.ipuflow(*asking, "--json", "--report", "changes.html").stdout)
    added = found["runs"][1]["cycles"] - before
    assert f"since the run before: {added:+,} cycles" in printed
    largest, *others = found["changes"]["operations"]
    assert (largest["scope"], largest["before"]) == ("extra", 0)
    assert all(row["before"] for row in others)
    assert {'parameter "extra"': 32 * 32 * 2}.items() <= {
        row["operation"]: row["change"] for row in found["changes"]["memory"]
    }.items()
    assert f"{added:+,}" in (project.folder / "changes.html").read_text()
    lines = [line.split() for line in project.ipuflow(*asking).stdout.splitlines()]
    assert ["total", f"{before:,}", f"{before + added:,}", f"{added:+,}"] in [line[:4] for line in lines]
    assert 'give --name one of: "x"' in project.ipuflow(*asking, "--name", "y", status=1).stderr


@pytest.mark.parametrize(
    "archive", sorted((ROOT / "tests/fixtures").glob("*/history.tar.gz")), ids=lambda path: path.parent.name
)
def test_a_stored_history_opens(archive, tmp_path):
    with tarfile.open(archive) as stored:
        stored.extractall(tmp_path, filter="data")
    (note,) = tmp_path.glob("recent/history_*")
    found = History.read(Store(tmp_path), note.stem)
    before, after = map(found.overview, found.runs)
    assert [cost.scope for cost in after.operations] == ["first", "extra", "last"]
    assert found.frame().cycles.tolist() == [before.cycles, after.cycles]
