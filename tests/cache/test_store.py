"""Whatever happens to the store, results stay right."""

import json
import os
import resource
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import zarr
from helpers import SMALL_PIPELINE, ran
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow.cache.executor import Executor
from ipuflow.cache.storage import quota, store, zarr_files
from ipuflow.cli import cache as commands

pytestmark = pytest.mark.parallel


@ipu.stage
def ramp(size):
    return np.arange(1, size + 1)


@ipu.stage
def doubled(values):
    values *= 2
    return values


def runs(executor):
    return {name: count.ran for name, count in executor.counts.items()}


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("harm", [Path.unlink, flip, lambda path: os.truncate(path, path.stat().st_size // 2)])
@pytest.mark.parametrize("victim", ["value/c/0", "value/zarr.json", "rest/c/0"])
@pytest.mark.parametrize("reader", [lambda artifact: artifact, doubled], ids=["user", "stage"])
def test_damage_means_a_warning_and_a_rebuild(tmp_path, reader, victim, harm):
    expected = reader(ramp(5000)).compute(tmp_path / "other")
    harm(Path(ramp(5000).zarr_url(tmp_path), victim))
    with pytest.warns(ipu.CacheWarning, match="stage ramp will run again"):
        assert_array_equal(reader(ramp(5000)).compute(tmp_path), expected)
    repaired = Executor(tmp_path)
    assert_array_equal(repaired.values([ramp(5000)])[0], np.arange(1, 5001))
    assert runs(repaired) == {"ramp": 0}


def test_a_damaged_entry_is_never_believed(tmp_path):
    ramp(3).compute(tmp_path)
    (entry,) = (tmp_path / "entries").iterdir()
    original = entry.read_bytes()
    for damaged in (original[:40], original.replace(b'"ramp"', b'"romp"'), b"[]", b"\xff"):
        entry.write_bytes(damaged)
        with pytest.warns(ipu.CacheWarning, match="damaged"):
            assert ramp(3).compute(tmp_path).tolist() == [1, 2, 3]


def test_changing_an_array_changes_neither_the_store_nor_another_stages_input(tmp_path):
    executor, source = Executor(tmp_path), ramp(4)
    first, second, _ = executor.values([source, doubled(source), doubled(doubled(source))])
    assert (first.tolist(), second.tolist()) == ([1, 2, 3, 4], [2, 4, 6, 8])
    first[:] = 0
    assert executor.values([source])[0].tolist() == source.compute(tmp_path).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("shape", [(3,), (2, 1, 5), (1100, 4000)])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "complex64"])
def test_zarr_reads_what_we_write_and_so_do_we(tmp_path, dtype, shape):
    array = np.resize(np.arange(7), shape).astype(dtype)
    files = dict(zarr_files.to_files({"value": array}))
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    assert_array_equal(zarr.open(tmp_path, mode="r")["value"][:], array, strict=True)
    assert_array_equal(zarr_files.from_files(files, ["value"])[0], array, strict=True)


def test_stored_arrays_open_with_plain_zarr(tmp_path):
    assert_array_equal(zarr.open(ramp(100).zarr_url(tmp_path), mode="r")["value"][:], np.arange(1, 101))


def test_identical_stages_run_once_even_if_that_shows_only_later(tmp_path):
    executor = Executor(tmp_path)
    executor.values([doubled(ramp(4)), doubled(ramp(4)), doubled(ramp(np.int64(4))), doubled(np.arange(1, 5))])
    assert runs(executor) == {"ramp": 2, "doubled": 1}


def test_a_long_chain_of_stages(tmp_path):
    artifact = count_up(0)
    for _ in range(1200):
        artifact = count_up(artifact)
    assert artifact.compute(tmp_path) == 1201


@ipu.stage
def count_up(number):
    return number + 1


def test_a_team_cache_is_read_and_never_written_even_when_it_is_damaged(tmp_path):
    team, local = tmp_path / "team", tmp_path / "local"
    chunk = Path(ramp(5000).zarr_url(team), "value/c/0")

    def state():
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in team.rglob("*") if path.is_file()}

    before, executor = state(), Executor(local, team)
    executor.values([doubled(ramp(5000))])
    assert runs(executor) == {"ramp": 0, "doubled": 1}
    assert state() == before
    flip(chunk)
    before = state()
    with pytest.warns(ipu.CacheWarning):
        assert ramp(5000).compute(local, team_cache=team)[-1] == 5000
    assert ramp(5000).compute(local, team_cache=team)[-1] == 5000
    assert state() == before


def test_a_store_of_another_format_is_left_alone(tmp_path):
    (tmp_path / "ipuflow-cache.json").write_text('{"format": 99}')
    with pytest.raises(ipu.Error, match="has format 99"):
        ramp(3).compute(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["ipuflow-cache.json"]


def test_ls_verify_and_gc(project):
    old, new = (Path(ramp(size).zarr_url(project.cache)) for size in (200_000, 200_001))
    for entry in (project.cache / "entries").iterdir():
        os.utime(entry, (1, 1))
    ramp(200_001).compute(project.cache)
    listing = json.loads(project.ipuflow("cache", "ls", "--json").stdout)
    assert [entry["value"] for entry in listing["entries"]] == [new.name, old.name]
    assert "ramp" in project.ipuflow("cache", "ls").stdout

    limit = listing["bytes"] * 3 // 4
    project.ipuflow("cache", "gc", "--max-size", f"{limit / 1000} kB")
    assert (old.exists(), new.exists()) == (False, True)
    assert sum(path.stat().st_size for path in project.cache.rglob("*") if path.is_file()) <= limit

    project.ipuflow("cache", "verify")
    flip(new / "value/c/0")
    assert "value/c/0" in project.ipuflow("cache", "verify", status=1).stdout
    project.ipuflow("cache", "verify")


def bytes_on_disk(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_the_listing_adds_up_to_the_disk(tmp_path, capsys):
    for artifact in (ramp(5000), ramp(np.int64(5000)), doubled(ramp(5000))):  # the first two share a value
        artifact.compute(tmp_path)
    unused = Path(ramp(6000).zarr_url(tmp_path))
    max((tmp_path / "entries").iterdir(), key=lambda path: path.stat().st_mtime_ns).unlink()
    (unused / "value/c/.0.0123456789ab.tmp").write_bytes(bytes(1000))
    commands.list_entries(str(tmp_path), as_json=True)
    listing = json.loads(capsys.readouterr().out)
    assert len(listing["entries"]) == 3
    assert listing["bytes"] == bytes_on_disk(tmp_path)
    assert listing["bytes"] == sum(entry["bytes"] for entry in listing["entries"]) + listing["other_bytes"]
    commands.collect(str(tmp_path), None)
    assert not unused.exists()
    assert len(list((tmp_path / "entries").iterdir())) == 3


def test_gc_deletes_only_what_the_cache_wrote(tmp_path):
    value = Path(ramp(5000).zarr_url(tmp_path)).relative_to(tmp_path)
    names = ["values/my.csv", f"{value}/notes.txt", f"values/{'a' * 64}/photo.png", "recent/run-1.json"]
    names += ["entries/day1.json", f"entries/{'b' * 64}.json", f"reads/{'c' * 64}.json", "entries/.x.0123456789ab.tmp"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text('{"mine": 1}')
    assert commands.verify(str(tmp_path))
    commands.collect(str(tmp_path), "0")
    left = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert left == {*names, "ipuflow-cache.json"}


@pytest.fixture
def home_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("IPUFLOW_CACHE")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return Path(store.default_location())


def test_only_the_default_cache_is_private_and_limited(home_cache, tmp_path):
    ramp(3).compute()
    assert home_cache.stat().st_mode & 0o777 == 0o700
    home_cache.chmod(0o755)  # as release 0.1.0 left it
    ramp(3).compute()
    assert home_cache.stat().st_mode & 0o777 == 0o700
    assert quota.limit_of(store.Store(home_cache)) == 10_000_000_000

    (tmp_path / "usual").mkdir()
    ramp(3).compute(tmp_path / "team")
    assert (tmp_path / "team").stat().st_mode == (tmp_path / "usual").stat().st_mode
    assert quota.limit_of(store.Store(tmp_path / "team")) is None


@ipu.stage
def noise(seed):
    return np.random.default_rng(seed).integers(256, size=100_000, dtype=np.uint8)


def test_past_its_size_a_cache_loses_the_least_recently_used(home_cache, monkeypatch):
    def runs_of(*seeds):
        for path in home_cache.rglob("*.json"):  # a minute passes
            os.utime(path, (0, path.stat().st_mtime - 60))
        executor = Executor()
        executor.values([noise(seed) for seed in seeds])
        return executor.counts["noise"].ran

    monkeypatch.setenv("IPUFLOW_CACHE_SIZE", "450kB")
    assert [runs_of(seed) for seed in (1, 2, 3, 4, 1, 5)] == [1, 1, 1, 1, 0, 1]
    assert bytes_on_disk(home_cache) <= 450_000
    assert [runs_of(seed) for seed in (1, 4, 5, 2)] == [0, 0, 0, 1]
    assert runs_of(*range(10, 20)) == 10  # a build that is too large keeps all its own results
    assert runs_of(*range(10, 20)) == 0


@pytest.mark.parametrize("size", ["", "GB", "-1", "nan", "1e999", "two", "5 parsecs"])
def test_a_size_that_makes_no_sense_deletes_nothing(tmp_path, size):
    with pytest.raises(ipu.Error, match="--max-size takes a size"):
        commands.collect(str(tmp_path), size)


def test_zarr_gets_every_array_that_it_has_a_type_for(tmp_path):
    @ipu.stage
    def counting(count, dtype):
        return np.arange(count).astype(dtype)

    assert zarr.open(counting(600_000, "q").zarr_url(tmp_path), mode="r")["value"][-1] == 599_999
    for dtype in (">f4", "U4"):
        with pytest.raises(ipu.Error, match="no arrays in the cache that zarr can read"):
            counting(9000, dtype).zarr_url(tmp_path)


def test_gc_never_touches_a_folder_that_is_no_cache(project):
    precious = project.write("values/mine.txt", "keep me")
    project.ipuflow("cache", "gc", "--max-size", "0", "--cache", ".")
    assert precious.exists()


def test_a_full_disk_costs_only_the_cache(project):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    project.write("pipeline.py", SMALL_PIPELINE)
    project.environment["PYTHONDONTWRITEBYTECODE"] = "1"
    cramped = project.ipuflow("run", "pipeline.py", "--json", preexec_fn=limit_file_size)
    assert json.loads(cramped.stdout)["check"]["passed"]
    assert "warning: cannot write to the cache" in cramped.stderr
    project.ipuflow("cache", "verify")
    assert project.run()["check"] == json.loads(cramped.stdout)["check"]


@pytest.mark.slow
def test_several_processes_may_build_one_key_while_gc_runs(project):
    project.write("pipeline.py", SMALL_PIPELINE)
    builds = [project.start("-m", "ipuflow", "run", "pipeline.py", "--json") for _ in range(3)]
    while any(build.poll() is None for build in builds):
        project.ipuflow("cache", "gc", "--max-size", "0")
    reports = [build.communicate() for build in builds]
    assert [build.returncode for build in builds] == [0, 0, 0], reports
    checks = [json.loads(stdout)["check"] for stdout, _ in reports]
    assert checks == [project.run()["check"]] * 3
    assert checks[0]["passed"]


def kill_when(project, entries):
    build = project.start("-m", "ipuflow", "run", "pipeline.py")
    while build.poll() is None and len(list(project.cache.glob("*/*"))) < entries:
        time.sleep(0.001)
    build.kill()
    build.communicate()


@pytest.mark.parametrize("moments", [[20], pytest.param(range(1, 48), marks=pytest.mark.slow)], ids=["some", "all"])
def test_kill_9_loses_only_unfinished_work(project, moments):
    project.write("pipeline.py", SMALL_PIPELINE)
    for entries in moments:
        kill_when(project, entries)
    project.ipuflow("cache", "verify")
    resumed = project.run("--out", "resumed")
    assert resumed["check"]["passed"]
    assert len(ran(resumed["stages"])) < len(project.run("--out", "cold", "--cache", "cold-cache")["stages"])
    assert len({(project.folder / out / "application.ipuexe").read_bytes() for out in ("resumed", "cold")}) == 1


@pytest.mark.parametrize("scheduler", ["threads", "processes"])
def test_ctrl_c_does_not_wait_for_a_stage_and_keeps_those_that_finished(project, scheduler):
    project.write(
        "pipeline.py",
        """
        import os, time
        import ipuflow as ipu

        @ipu.stage
        def quick():
            return 1

        @ipu.stage
        def endless(value):
            if not os.path.exists("started"):
                open("started", "w").close()
                time.sleep(10_000)
            return value

        pipeline = endless(quick())
        """,
    )
    build = project.start(
        *("-m", "ipuflow", "run", "pipeline.py", "--scheduler", scheduler),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    while build.poll() is None and not (project.folder / "started").exists():
        time.sleep(0.01)
    build.send_signal(signal.SIGINT)
    stderr = build.communicate(timeout=120)[1]
    assert build.returncode == 130
    assert "Traceback" not in stderr
    assert ran(project.run()["stages"]) == {"endless"}
