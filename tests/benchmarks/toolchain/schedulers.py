"""Builds of the MLP from an empty cache through `package`, by scheduler. A cluster's start-up is not counted."""

import statistics
import tempfile

from distributed import LocalCluster
from processes import MLP, timed


def median_build(scheduler):
    def build():
        with tempfile.TemporaryDirectory() as cache:
            return timed("-m", "ipuflow", "run", MLP, "--until=package", "--scheduler", scheduler, "--cache", cache)[0]

    return f"{statistics.median(build() for _ in range(3)):.1f} s"


def measure():
    for scheduler in ("auto", "sync", "threads", "processes"):
        yield scheduler, median_build(scheduler)
    for workers in (1, 2):
        with LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
            yield f"a cluster of {workers}", median_build(cluster.scheduler_address)
