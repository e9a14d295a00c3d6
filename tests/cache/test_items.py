"""Items and chunks: what is found, what is stored, how many requests that takes, and who makes the misses."""

import os
import sys
import threading
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from item_functions import maker_of, ramp, scaled_by_environment

import ipuflow as ipu
from ipuflow.base.chunking import LONGEST, hashed_chunks
from ipuflow.base.items import items_from
from ipuflow.cache.catalogue import Catalogue
from ipuflow.cache.items import StageItems
from ipuflow.cache.storage import chunks, maintenance, packs
from ipuflow.cache.storage.store import Store
from ipuflow.cache.workers import pool as pools
from ipuflow.cache.workers.backlog import Backlog
from ipuflow.cache.workers.pool import ProcessPool

pytestmark = pytest.mark.parallel


def build(location, function, items, team=None, workers=None, verify=False):
    """The results, how many were made, and the warnings."""
    stores = [Store(location), *([Store(team, is_team=True)] if team else [])]
    stores[0].check_format(create=True)
    source = StageItems(Catalogue(stores, {}, verify), workers)
    with items_from(source):
        results = function.map(items)
    warnings = []
    source.save(warnings)
    return results, source.ran[function.noun], warnings


def ramps(location, sizes, **how):
    """How many were made."""
    results, made, warnings = build(location, ramp, [(size,) for size in sizes], **how)
    assert [(result["label"], result["values"].tolist()) for result in results] == [
        (str(size), list(range(size))) for size in sizes
    ]
    assert not warnings
    return made


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.fixture
def requests(monkeypatch):
    counts = Counter()
    request = Store.request

    def counting(store, *arguments):
        counts[store.location] += 1
        return request(store, *arguments)

    monkeypatch.setattr(Store, "request", counting)
    return counts


@pytest.mark.parametrize("is_remote", [False, True])
def test_an_old_item_is_found_with_no_more_requests_than_a_recent_one(tmp_path, requests, is_remote):
    location = f"memory://{uuid.uuid4()}" if is_remote else str(tmp_path)

    def requests_to_find():
        requests.clear()
        assert ramps(location, range(50)) == 0
        return requests[location]

    assert ramps(location, range(50)) == 50
    at_once = requests_to_find()
    for size in range(100, 140):
        assert ramps(location, [size]) == 1
    assert requests_to_find() == at_once <= 4


def test_a_large_index_keeps_few_segments_and_every_key(tmp_path, monkeypatch):
    monkeypatch.setattr(packs, "_SMALL_SEGMENT_ROWS", 0)
    sizes = iter(range(1000))
    for count in (500, 100, 20, 4, 1, 1, 1):
        ramps(tmp_path, [next(sizes) for _ in range(count)])
        assert len(list(tmp_path.glob("index/*/*"))) <= 3
    assert ramps(tmp_path, range(630)) == 3


def test_a_rebuild_stores_only_its_new_items(tmp_path):
    ramps(tmp_path, range(300))
    cold = size_of(tmp_path / "packs")
    assert ramps(tmp_path, range(301)) == 1
    assert size_of(tmp_path / "packs") - cold < 2000 < cold / 5


def test_a_teams_items_are_found_and_not_copied(tmp_path):
    ramps(tmp_path / "team", range(20))
    before = size_of(tmp_path / "team")
    assert ramps(tmp_path / "own", range(21), team=tmp_path / "team") == 1
    assert size_of(tmp_path / "team") == before
    assert ramps(tmp_path / "own", range(21)) == 20


def test_builds_and_collections_at_once_lose_no_item(tmp_path):
    def work(first):
        for size in range(first, 120, 4):
            ramps(tmp_path, [size])
            if size % 10 == 0:
                maintenance.collect(Store(tmp_path), None)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert ramps(tmp_path, range(120)) == 0


def test_a_collection_drops_the_least_recently_used_items_and_their_rows(tmp_path):
    ramps(tmp_path, range(100))
    ramps(tmp_path, range(100, 200))
    for pack in tmp_path.glob("packs/*"):
        os.utime(pack, (1000, 1000))
    ramps(tmp_path, [0])
    _, kept = maintenance.collect(Store(tmp_path), size_of(tmp_path) - 1)
    assert kept == size_of(tmp_path)
    assert (ramps(tmp_path, range(100)), ramps(tmp_path, range(100, 200))) == (0, 100)
    maintenance.collect(Store(tmp_path), 0)
    assert [file.name for file in tmp_path.rglob("*") if file.is_file()] == ["ipuflow-cache.json"]


@pytest.mark.parametrize("victim", ["packs/*", "index/*/*"])
def test_damage_is_a_warning_and_is_mended(tmp_path, victim):
    ramps(tmp_path, range(10))
    (file,) = tmp_path.glob(victim)
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    _, made, warnings = build(tmp_path, ramp, [(size,) for size in range(11)])
    assert made == 11
    assert "is damaged" in warnings[0]
    assert ramps(tmp_path, range(11)) == 0


def test_verifying_finds_an_item_that_is_not_pure(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "SCALE", "2")
    build(tmp_path, scaled_by_environment, [(3,)])
    assert build(tmp_path, scaled_by_environment, [(3,)], verify=True)[:2] == ([6], 1)
    monkeypatch.setitem(os.environ, "SCALE", "5")
    with pytest.raises(ipu.Error, match="one of the impure things again gave another result"):
        build(tmp_path, scaled_by_environment, [(3,)], verify=True)


@pytest.fixture
def pool(monkeypatch):
    """It has one worker, which gets any item, however quick."""
    monkeypatch.setattr(maker_of, "is_needed_late", True)
    monkeypatch.setattr(Backlog, "is_worth_sharing", property(lambda backlog: bool(backlog.pending)))
    usual = sys.getswitchinterval()
    pool = ProcessPool()
    with dask.config.set(num_workers=2):
        yield pool
    pool.close()
    assert sys.getswitchinterval() == pytest.approx(usual)


def makers(location, pool, failure=None):
    items = [(number, failure, os.getpid()) for number in range(200)]
    results = build(location, maker_of, items, workers=pool)[0]
    assert [number for number, _ in results] == list(range(200))
    return {maker for _, maker in results}


def test_while_another_stage_runs_workers_make_the_misses_and_their_failures_come_home(tmp_path, pool):
    with ThreadPoolExecutor(1) as other_thread, pool.running_stage():
        assert os.getpid() not in other_thread.submit(makers, tmp_path, pool).result(300)
        with pytest.raises(ValueError, match="number 150"):
            other_thread.submit(makers, tmp_path, pool, "raise").result(300)
        assert os.getpid() in other_thread.submit(makers, tmp_path, pool, "die").result(300)


def test_with_no_other_stage_this_process_makes_items_too(tmp_path, pool):
    assert os.getpid() in makers(tmp_path, pool)


def test_stages_that_share_a_pool_each_get_their_own_results(tmp_path, pool):
    start = threading.Barrier(4)

    def stage(number):
        with pool.running_stage():
            start.wait(300)
            makers(tmp_path / f"makers{number}", pool)
            return [ramps(tmp_path / f"{number}-{size}", range(size), workers=pool) for size in (2, 50, 300)]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(stage, range(4))) == [[2, 50, 300]] * 4


def test_a_small_build_starts_no_process(tmp_path, monkeypatch):
    monkeypatch.setattr(pools, "start_processes", lambda *_: pytest.fail("a process was started"))
    assert ramps(tmp_path, range(200), workers=ProcessPool()) == 200


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 200_000), st.sampled_from([1, 2, 256])), max_size=4), st.integers(0, 99))
def test_chunks_give_back_the_bytes(shapes, seed):
    rng = np.random.default_rng(seed)
    parts = [rng.integers(0, variety, size, np.uint8) for size, variety in shapes]
    store = Store(f"memory://{uuid.uuid4()}")
    for _ in range(2):
        described, _ = chunks.write_chunks(store, list(map(hashed_chunks, parts)))
        assert [part.tobytes() for part in chunks.read_chunks(store, "", described)] == [
            part.tobytes() for part in parts
        ]


def test_a_value_with_an_insertion_adds_little(tmp_path):
    data = np.random.default_rng(0).integers(0, 256, 3_000_000, np.uint8)
    chunks.write_chunks(Store(tmp_path), [hashed_chunks(data)])
    cold = size_of(tmp_path)
    longer = np.insert(data.view(np.uint64), [5, 100_000, 200_001], 7)
    chunks.write_chunks(Store(tmp_path), [hashed_chunks(longer.view(np.uint8))])
    assert size_of(tmp_path) - cold < 3 * LONGEST  # one chunk for each, at the most


def test_a_value_in_chunks_survives_damage_and_collection_and_opens_with_zarr(tmp_path):
    import zarr

    array = np.random.default_rng(0).random((300, 200))
    np.save(tmp_path / "x.npy", array)
    artifact = ipu.File(tmp_path / "x.npy")._as_array()
    cache = tmp_path / "cache"
    artifact.compute(cache)
    largest = max(cache.glob("packs/*"), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-9])
    with pytest.warns(ipu.CacheWarning, match="is damaged"):
        assert np.array_equal(artifact.compute(cache), array)
    os.utime(largest, (1000, 1000))
    maintenance.collect(Store(cache), size_of(cache))
    assert not list(maintenance.damaged(Store(cache), maintenance.take_inventory(Store(cache)).entries))
    assert np.array_equal(zarr.open(artifact.zarr_url(cache), mode="r")["value"][:], array)
