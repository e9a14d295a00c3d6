"""Nothing waits without end, and no message gives away a secret. The servers are our own, on loopback."""

import functools
import http.server
import multiprocessing
import socket
import threading
import time

import pytest

import ipuflow as ipu
from ipuflow.base.redaction import redacted
from ipuflow.cache import schedulers
from ipuflow.cache.executor import Executor
from ipuflow.cache.storage import deadlines

pytestmark = pytest.mark.parallel

SECRET = "dummy-secret-1234"


@ipu.stage
def square(x):
    return x * x


@ipu.stage
def described(path):
    return path.name, path.stat().st_size


@pytest.fixture
def web(tmp_path):
    """The address of a server of `tmp_path`, which gives no ranges."""

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=tmp_path))
    server.handle_error = lambda *_: None
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield f"127.0.0.1:{server.server_port}"
    server.shutdown()


@pytest.fixture
def silent(monkeypatch):
    """The address of a server that never answers."""
    monkeypatch.setattr(deadlines, "ANSWER_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_a_build_goes_on_without_a_team_cache_that_does_not_answer(tmp_path, silent):
    with pytest.warns(ipu.CacheWarning, match="no answer.*--team-cache") as caught:
        assert square(3).compute(tmp_path, team_cache=f"http://me:{SECRET}@{silent}/team") == 9
    assert len(caught) == 1
    assert SECRET not in str(caught[0].message)


def test_ones_own_cache_that_does_not_answer_is_an_error(silent):
    with pytest.raises(ipu.Error, match=r"cannot read the cache .*no answer"):
        square(3).compute(f"http://{silent}/mine")


def test_a_file_on_the_web(tmp_path, web):
    (tmp_path / "big.bin").write_bytes(bytes(11 << 20))
    url = f"http://{web}/big.bin?signature={SECRET * 20}"
    assert described(ipu.File(url)).compute(tmp_path / "cache") == ("file.bin", 11 << 20)
    with pytest.raises(ipu.Error, match=r"cannot read http://\S*/absent.bin\?\*\*\*: ") as caught:
        described(ipu.File(url.replace("big", "absent"))).compute(tmp_path / "cache")
    assert SECRET not in str(caught.value) + repr(ipu.File(url))


@ipu.stage
def signs_in(fails):
    if fails:
        raise ValueError(f"{ipu.option('api_key', '')} was refused")
    return len(ipu.option("word", ""))


def test_options_reach_neither_the_cache_nor_a_message(tmp_path):
    executor = Executor(tmp_path, settings={"word": SECRET, "api_key": SECRET.upper()})
    assert executor.values([signs_in(False)]) == [len(SECRET)]
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and SECRET in path.read_text()]
    with pytest.raises(ipu.Error, match=r"ValueError: \*\*\* was refused"):
        executor.values([signs_in(True)])


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at s3://id:a/b@c@bucket/x: no", "at s3://***@bucket/x: no"),
        ("url='https://token@host/x?a=1&b=2', then", "url='https://***@host/x?***', then"),
        ("filecache::http://me:pw@host:80/x", "filecache::http://***@host:80/x"),
        ("hf://datasets/name@main/file, tcp://host:1: a @ b?", "hf://datasets/name@main/file, tcp://host:1: a @ b?"),
    ],
)
def test_urls_lose_their_credentials_and_nothing_else(text, shown):
    assert redacted(text) == shown


def compute_square(cache, x):
    raise SystemExit(square(x).compute(cache))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_compute(tmp_path):
    square(2).compute(tmp_path)
    child = multiprocessing.get_context("fork").Process(target=compute_square, args=(tmp_path, 3), daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 9


@pytest.mark.slow
def test_a_cluster_that_loses_its_workers_is_an_error(tmp_path, monkeypatch):
    from distributed import LocalCluster

    @ipu.stage
    def endless(path):
        open(path, "w").close()
        time.sleep(600)

    def remove_workers():
        while not (tmp_path / "started").exists():
            time.sleep(0.05)
        cluster.scale(0)

    monkeypatch.setattr(schedulers, "_WORKERLESS_SECONDS", 5)
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        threading.Thread(target=remove_workers, daemon=True).start()
        with pytest.raises(ipu.Error, match="has no workers"):
            endless(str(tmp_path / "started")).compute(tmp_path / "cache", scheduler=cluster.scheduler_address)


@pytest.mark.slow
def test_a_script_needs_no_main_guard(project):
    project.write("job.py", "import ipuflow as ipu\nprint(ipu.stage(lambda: 7)().compute(scheduler='processes'))")
    assert project.python("job.py").stdout == "7\n"
