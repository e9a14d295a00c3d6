"""A real Dask scheduler with two workers, and a real S3 server, all on loopback."""

import json
import os
import signal
import subprocess
import threading
import time

import numpy as np
import pytest
from helpers import BUILD_STAGES, RUN_STAGES, SMALL_PIPELINE, ran

import ipuflow as ipu

pytestmark = pytest.mark.parallel


@pytest.fixture
def cluster(project):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    file = project.folder.parent / "scheduler.json"
    common = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file)
    # They start outside the project's folder, so that they cannot import the user's modules.
    home, project.folder = project.folder, project.folder.parent
    processes = [project.start("-m", "dask", "scheduler", "--port", "0", *common, **quiet)]
    processes += [
        project.start("-m", "dask", "worker", "--nthreads", "1", "--no-nanny", *common, **quiet) for _ in range(2)
    ]
    project.folder = home
    try:
        while processes[0].poll() is None and not (file.exists() and file.read_text().endswith("}")):
            time.sleep(0.05)
        yield json.loads(file.read_text())["address"]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_a_cluster_builds_through_the_store_and_survives_a_killed_worker(project, cluster):
    from distributed import Client

    project.write("helper.py", "import numpy as np\ndef ones():\n    return np.ones((600, 1000), np.float16)\n")
    project.write(
        "pipeline.py",
        f"""
        import os, pathlib, time
        import numpy as np
        import ipuflow as ipu
        import helper

        @ipu.stage
        def slow_input(offsets):
            victim = pathlib.Path({str(project.folder / "victim")!r})
            if not victim.exists():
                victim.write_text(str(os.getpid()))
                time.sleep(10_000)
            return helper.ones() + offsets

        g = ipu.Graph()
        g.output("y", g.input("x", (600, 1000), "float16") + 1.0)
        pipeline = ipu.Pipeline(g, inputs={{"x": slow_input(np.full((600, 1000), 2, np.float16))}}, tiles=200)
        """,
    )
    victim = project.folder / "victim"
    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        build = project.start("-m", "ipuflow", "run", "pipeline.py", "--json", "--out", "out", "--scheduler", cluster)
        while build.poll() is None and not (victim.exists() and victim.read_text()):
            time.sleep(0.05)
        os.kill(int(victim.read_text()), signal.SIGKILL)
        stdout, stderr = build.communicate(timeout=600)
        assert build.returncode == 0, stderr
        assert len(client.nthreads()) == 1
    assert json.loads(stdout)["check"]["passed"]
    assert (np.load(project.folder / "out/outputs.npz")["y"] == 4).all()
    assert ran(project.run()["stages"]) == set()


@ipu.stage
def noise(size):
    return np.random.default_rng(0).bytes(size)


def test_what_passes_between_processes_is_a_handle_and_not_the_value(tmp_path):
    import cloudpickle

    from ipuflow.cache.executor import Executor

    (result,) = Executor(tmp_path).resolve([noise(5_000_000)])
    assert len(cloudpickle.dumps(result)) < 5000


@pytest.fixture
def bucket(project):
    """The server's log of requests."""
    import boto3
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    requests, application = [], DomainDispatcherApplication(create_backend_app)

    def logged(environ, respond):
        requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"]))
        return application(environ, respond)

    server = make_server("127.0.0.1", 0, logged, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    client = boto3.client("s3", endpoint_url=url, region_name="us-east-1", **keys)
    client.create_bucket(Bucket="builds")
    project.environment |= {name.upper(): value for name, value in keys.items()}
    project.environment |= {
        "AWS_ENDPOINT_URL": url,
        "AWS_EC2_METADATA_DISABLED": "true",
        "IPUFLOW_CACHE": "s3://builds/cache",
    }
    yield requests
    server.shutdown()


@pytest.mark.slow
def test_s3_hits_cost_the_same_requests_however_large_the_store(project, bucket):
    def requests_for_a_hit():
        bucket.clear()
        assert ran(project.run()["stages"]) == set()
        return sorted(bucket)

    project.write("pipeline.py", SMALL_PIPELINE)
    cold = project.run()
    assert cold["check"]["passed"]
    assert ran(cold["stages"]) == BUILD_STAGES | RUN_STAGES
    few = requests_for_a_hit()
    assert {method for method, _ in few} == {"HEAD", "GET"}
    assert not [path for _, path in few if "/values/" in path]

    assert ran(project.run("--set", "seed=1")["stages"]) == RUN_STAGES
    project.run("--set", "tiles=3")
    assert ran(project.run()["stages"]) == set()  # going back adds a run to the history, which a repeat does not
    assert requests_for_a_hit() == few
    assert " 0 damaged" in project.ipuflow("cache", "verify").stdout
    project.ipuflow("cache", "gc", "--max-size", "0")
    assert json.loads(project.ipuflow("cache", "ls", "--json").stdout)["entries"] == []


@pytest.mark.slow
def test_items_are_found_on_s3_and_in_a_team_cache_there(project, bucket):
    def kernels_compiled(*arguments):
        stages = project.run("--until", "kernels", *arguments)["stages"]
        return next((stage["ran"], stage["cached"]) for stage in stages if stage["name"] == "kernels")

    project.write("pipeline.py", SMALL_PIPELINE)
    cold, _ = kernels_compiled("--cache", "s3://builds/items")
    project.edit("pipeline.py", "+ 1.0", "+ 2.0")
    assert kernels_compiled("--team-cache", "s3://builds/items") == (1, cold - 1)
    assert kernels_compiled("--cache", "s3://builds/items") == (1, cold - 1)
