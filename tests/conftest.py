import zlib

import numpy as np
import pytest
from helpers import Project
from hypothesis import settings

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


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def pytest_addoption(parser):
    parser.addoption("--device", default="sim", help="where tests/system/test_bringup.py runs: sim, or /dev/ipuN")
