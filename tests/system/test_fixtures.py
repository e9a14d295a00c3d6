"""What each release stored still opens whole, and the program that made it still runs."""

import json
import runpy
import tarfile

import numpy as np
import pytest
from helpers import ROOT, relative_rms
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow.cache.results import ValueHandle
from ipuflow.cache.storage import maintenance
from ipuflow.cache.storage.store import Store

RELEASES = sorted(path.parent for path in (ROOT / "tests/fixtures").glob("*/pipeline.py"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def test_package(release):
    parameters, stored = np.load(release / "parameters.npz"), np.load(release / "outputs.npz")
    x = expected = np.eye(4, 64, dtype=np.float16)
    for layer in range(3):
        expected = expected.astype(np.float64) @ parameters[f"w{layer}"] + 1
    with ipu.load(release / "application.ipuexe", parameters) as session:
        for _ in range(2):
            outputs = session.run({"x": x})
        assert session.run(entry="report", streams={"offset": [np.int32(40)]})["log"].tolist() == [42]
    assert relative_rms(outputs["y"], 2 * expected) < 2e-3
    for name in stored:
        assert_array_equal(outputs[name], stored[name], strict=True)


def test_image(release, project):
    image = ipu.formats.read_ipuimg(release / "image.ipuimg")
    project.ipuflow("package-to-ipuimg", release / "application.ipuexe", "again.ipuimg")
    again = ipu.formats.read_ipuimg(project.folder / "again.ipuimg")
    assert image.tile_count == again.tile_count == 64
    assert all(image.tile(tile) == again.tile(tile) for tile in range(64))


def test_profile(release):
    profile = ipu.Profile.read(release / "profile.capnp")
    assert profile.simulated
    assert profile.operations.cycles.sum() == profile.cycles > 0
    assert profile.loops.passes.tolist() == [3]
    assert set(profile.operations.scope) == {""}
    assert "pipeline.py:22" in set(profile.steps.source)
    assert len(profile.exchanges)
    assert "w0" in " ".join(profile.memory.name)


def test_cache(release, project):
    with tarfile.open(release / "cache.tar.gz") as archive:
        archive.extractall(project.cache.parent, filter="data")
    store = Store(str(project.cache))
    entries, parameters = maintenance.take_inventory(store).entries, np.load(release / "parameters.npz")
    assert list(maintenance.damaged(store, entries)) == []
    assert len(entries) == len(list((project.cache / "entries").iterdir()))
    values = [(e.stage, ValueHandle(e.digest, e.record, e.key, store).value(writable=False)) for e in entries]
    weights = {value.tobytes() for stage, value in values if stage == "weights"}
    assert weights == {parameters[name].tobytes() for name in parameters}
    run = dict(values)["load"]  # its class has moved since
    assert run.class_name == "ipuflow.stages.load.Run"
    assert run.fields[0]["y"].shape == (4, 64)

    assert runpy.run_path(str(release / "pipeline.py"))["pipeline"].run(project.cache).check.passed
    kept = json.loads(project.ipuflow("cache", "ls", "--json").stdout)["entries"]
    assert {each.key for each in entries} <= {each["key"] for each in kept}
