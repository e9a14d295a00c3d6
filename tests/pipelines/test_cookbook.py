"""The recipes of the cookbook. Each has its own check. They run at a small size, and under `slow` at others."""

import json
import re
import runpy

import pytest
from helpers import ROOT
from matplotlib.image import imread

import ipuflow as ipu
from ipuflow.cache import options

SMALL = {
    "skeleton": {"tiles": 3, "n": 37},
    "heat": {"tiles": 6, "size": 50, "steps": 7},
    "mesh": {"tiles": 4, "nodes": 150},
    "stream": {"tiles": 1, "pairs": 4096},
    "monte_carlo": {"tiles": 8, "samples": 500},
    "particles": {"tiles": 4, "steps": 25, "particles": 12},
    "history": {"tiles": 2, "springs": 40, "steps": 3, "calls": 2},
    "out_of_core": {"tiles": 2, "batches": 3, "batch": 2, "pixels": 300},
    "wavefront": {"tiles": 4, "batches": 3},
    "peak_flops": {"tiles": 2, "sizes": "48"},
    "conjugate_gradient": {"tiles": 3, "side": 12},
    "tuning": {},
}
OTHER_SIZES = [
    ("heat", {"tiles": 1, "size": 20, "steps": 1}),
    ("heat", {"tiles": 35, "size": 333, "steps": 20}),
    ("heat", {"steps": 10}),
    ("mesh", {"tiles": 100, "nodes": 300}),
    ("mesh", {"tiles": 1, "nodes": 50}),
    ("particles", {"tiles": 1, "steps": 20}),
    ("particles", {"tiles": 70, "steps": 50}),
    ("wavefront", {"tiles": 70, "batches": 9}),
    ("peak_flops", {"tiles": 1, "sizes": "16,32"}),
    ("history", {"tiles": 70, "springs": 30_000}),
    ("out_of_core", {"tiles": 70, "batches": 4, "pixels": 10_000}),
]


def run(name, settings):
    with options.entering(options.Scope({key: str(value) for key, value in settings.items()})):
        pipeline = runpy.run_path(str(ROOT / "pipelines" / f"{name}.py"))["pipeline"]
    results = [each.run() for each in (pipeline.values() if isinstance(pipeline, dict) else [pipeline])]
    assert [each.check.reason for each in results if not each.check.passed] == []
    return results[0].outputs


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "settings"), [*SMALL.items(), *(pytest.param(*each, marks=pytest.mark.slow) for each in OTHER_SIZES)]
)
def test_recipe(name, settings):
    outputs = run(name, settings)
    if name in ("heat", "peak_flops"):
        assert imread("heat.png" if name == "heat" else "roofline.png").std() > 0
    elif name == "stream":
        assert 3 * 8 * settings["pairs"] / outputs["triad"] >= 16.8
    elif name == "tuning":
        printed = re.findall(r"\| (\d+),(\d{3}) \|", (ROOT / "docs/guides/cookbook.md").read_text())
        measured = [int(cycles) for key, cycles in outputs.items() if key.endswith("cycles")]
        assert measured == pytest.approx([int("".join(each)) for each in printed], rel=0.02)


@pytest.mark.slow
def test_a_recipe_on_the_command_line_reports_a_failed_assertion(project):
    command = "run", ROOT / "pipelines/particles.py", "--set=tiles=4", "--set=steps=30", "--json"
    assert json.loads(project.ipuflow(*command).stdout)["check"]["passed"]
    assert "a tile has too many particles" in project.ipuflow(*command, "--set=room=64", status=1).stderr


@pytest.mark.slow
def test_conjugate_gradients_read_a_matrix_market_file(tmp_path):
    def solve(entries, banner="%%MatrixMarket matrix coordinate real symmetric"):
        (tmp_path / "a.mtx").write_bytes(f"{banner}\r\n% a comment\r\n3 3 4\r\n{entries}".encode())
        return run("conjugate_gradient", {"matrix": "a.mtx", "tiles": 2})

    assert solve("1 1 4\r\n2 2 4e3\r\n3 1 -1\r\n3 3 2\r\n")["steps"] <= 3
    with pytest.raises(ipu.Error, match="not positive definite"):
        solve("1 1 1\n2 2 1\n3 1 -9\n3 3 1\n")
    with pytest.raises(ipu.Error, match=r"a\.mtx: .*Matrix Market"):
        solve("", banner="1,2,3")
    with pytest.raises(ipu.Error, match="Line 5: not all numbers"):
        solve("1 1 4\n2 2 4,5\n3 1 -1\n3 3 2\n")
    plain = solve("1 1 4\n2 2 4e3\n3 1 -1\n3 3 2\n")
    banner = "\ufeff%%MatrixMarket matrix coordinate real symmetric"
    assert (solve("1\t1 +4\r2 2 4.0D+03\n\n3 1 -1\n3 3 2 ", banner)["x"] == plain["x"]).all()
