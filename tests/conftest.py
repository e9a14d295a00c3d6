import gc
import os
import zlib

# Tests run side by side, so the libraries' own threads would only spin. This must come before they are imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import dask.config
import numpy as np
import pytest
from helpers import Project
from hypothesis import settings

gc.set_threshold(200_000)  # with PyTorch loaded, collecting garbage is otherwise an eighth of the time

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPUFLOW_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("configuration")))  # for a card's kept flags
        yield


@pytest.fixture(autouse=True)
def _workers(request):
    """Other tests keep the cores busy, so a pool of processes would only cost the seconds that it takes to start."""
    count = 2 if request.node.get_closest_marker("parallel") else 1
    with pytest.MonkeyPatch.context() as patch, dask.config.set(num_workers=count):
        patch.setenv("DASK_NUM_WORKERS", str(count))
        yield


@pytest.fixture
def project(request, tmp_path):
    return Project(tmp_path, starts_python=bool(request.node.get_closest_marker("slow")))


def pytest_collection_finish():
    gc.freeze()  # the modules stay to the end, so the collector need not search them


def pytest_addoption(parser):
    parser.addoption("--device", default="sim", help="where tests/system/test_bringup.py runs: sim, or /dev/ipuN")
