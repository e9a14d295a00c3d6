"""Artifacts as Dask collections, and clients as schedulers."""

from pathlib import Path

import dask
import distributed
import numpy as np
import pytest
from dask.core import get_dependencies
from dask.utils import key_split

import ipuflow as ipu
from ipuflow.cache.artifacts import FirstAccepted, Stage

pytestmark = pytest.mark.parallel


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("IPUFLOW_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def cluster():
    how = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(processes=False, protocol="tcp://", **how) as cluster:
        yield cluster


@ipu.stage
def source(log, size):
    with open(log, "a") as stream:
        stream.write("ran\n")
    return np.arange(size)


@ipu.stage
def scaled(values, factor):
    return values * factor


def small_pipeline():
    g = ipu.Graph()
    g.output("y", g.input("x", (8, 64), "float32") * 3.0)
    return ipu.Pipeline(g, {"x": np.ones((8, 64), np.float32)}, tiles=8)


def exchanging_pipeline():
    g = ipu.Graph()
    h = g.input("x", (64, 256), "float32")
    for width in (48, 80, 32, 112):
        h = ipu.ops.matmul(h, g.parameter(f"w{width}", np.ones((h.shape[1], width), np.float32)), plan={"inner": 2})
    g.output("y", h)
    return ipu.Pipeline(g, tiles=8)


def stages_run_by(cluster):
    return {key_split(event[0]) for event in cluster.scheduler.transition_log if event[2] == "memory"}


@pytest.mark.parametrize("scheduler", [None, "sync"])
def test_dask_computes_artifacts_together_and_fills_the_cache(tmp_path, scheduler):
    shared = source(str(tmp_path / "log"), 4)
    total = dask.delayed(np.sum)(scaled(shared, 5))
    doubled, tripled, summed = dask.compute(scaled(shared, 2), scaled(shared, 3), total, scheduler=scheduler)
    assert (doubled.tolist(), tripled.tolist(), summed) == ([0, 2, 4, 6], [0, 3, 6, 9], 30)
    assert dask.persist(scaled(shared, 7))[0].compute().tolist() == scaled(shared, 7).compute().tolist()
    assert (tmp_path / "log").read_text() == "ran\n"


def test_the_graph_has_a_task_for_each_stage_and_runs_none(tmp_path):
    graph = small_pipeline().package.__dask_graph__()
    edges = {(key_split(needed), key_split(name)) for name in graph for needed in get_dependencies(graph, name)}
    assert {("codegen", "link"), ("link", "package"), ("assemble", "link")} <= edges
    assert not (tmp_path / "cache" / "entries").exists()


def test_the_artifacts_of_equal_pipelines_have_the_same_tasks(tmp_path, monkeypatch):
    def tasks(artifact):
        return set(artifact.__dask_graph__())

    of_package = tasks(small_pipeline().package)
    shared = of_package & tasks(small_pipeline().images)
    assert {"optimize", "assemble", "kernels", "exchange", "link", "package"} <= set(map(key_split, shared))
    assert not tasks(scaled(1, 2)) & tasks(scaled(1, 2))  # the user's code may read what has changed since
    monkeypatch.setenv("IPUFLOW_CACHE", str(tmp_path / "other"))
    assert not of_package & tasks(small_pipeline().package)


def test_dask_finishes_after_a_rejection_or_damage(tmp_path):
    def attempt(number):
        return "too small" if number < 2 else np.arange(number * 5000)

    tries = [Stage(attempt, rejection=str)(number) for number in (1, 2)]
    chosen = scaled(FirstAccepted([([tried], tried) for tried in tries], ValueError), 2)
    assert dask.compute(chosen)[0][-1] == 19_998
    Path(chosen.zarr_url(), "value/c/0").write_bytes(b"damaged")
    with pytest.warns(ipu.CacheWarning, match="damaged"):
        assert dask.compute(chosen)[0][-1] == 19_998


def test_a_client_is_a_scheduler_and_shares_out_items(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("ipuflow.cache.workers.backlog._LEAST_SECONDS_SHARED", 0)
    with distributed.Client(cluster, set_as_default=False) as client:
        package = exchanging_pipeline().package.compute(scheduler=client)
        assert client.status == "running"
    assert package == exchanging_pipeline().package.compute(tmp_path / "other", scheduler="sync")
    names = stages_run_by(cluster)
    assert {"codegen", "link", "package"} <= names
    assert "exchange_phases" in names
    with pytest.raises(ipu.Error, match="closed"):
        scaled(1, 2).compute(scheduler=client)


def test_an_ambient_client_is_used_unless_a_scheduler_is_named(cluster):
    def named(function, name):
        function.__name__ = name
        return ipu.stage(function)()

    with distributed.Client(cluster):
        assert named(lambda: 1, "ambient").compute() == 1
        assert dask.compute(named(lambda: 2, "collection")) == (2,)
        assert named(lambda: 3, "local").compute(scheduler="sync") == 3
    assert stages_run_by(cluster) & {"ambient", "collection", "local"} == {"ambient", "collection"}


def test_verifying_finds_a_stage_that_depends_on_what_no_key_sees():
    buffer_size = ipu.stage(lambda: np.getbufsize())()
    before = buffer_size.compute()
    assert buffer_size.compute(verify_hits=True, scheduler="sync") == before
    with np.errstate():
        np.setbufsize(2 * before)
        assert buffer_size.compute(scheduler="sync") == before
        with pytest.raises(ipu.Error, match="again gave another result than the cache holds"):
            buffer_size.compute(verify_hits=True, scheduler="sync")
