"""Simulated cards on a real Dask scheduler with two worker processes."""

import os
import signal
import threading
import time

import distributed
import numpy as np
import pytest
from card_models import inputs_with, two_cards
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow import ops
from ipuflow.session.cards import remote


@pytest.fixture
def client():
    how = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "silence_logs": 100}
    with distributed.LocalCluster(**how) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def cards_by_worker(client):
    count = client.run(lambda: sum(thread.name == "ipuflow-card" for thread in threading.enumerate()))
    return [count[address] for address in sorted(count)]


def assert_released(client):
    deadline = time.monotonic() + 30
    while any(cards_by_worker(client)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def with_a_collective(g, x, i):
    return ops.all_reduce(ops.take(x, i, 0))


def replicas_with(*positions):
    return {name: np.stack([inputs_with(i)[name] for i in positions]) for name in ("x", "i")}


@pytest.mark.slow
def test_cards_are_spread_over_the_workers_and_a_fault_releases_them(client):
    pipeline = ipu.Pipeline(two_cards(with_a_collective), tiles=2, cards=2, replicas=2)
    with pipeline.load() as local:
        local.run(replicas_with(1, 2))
    session = pipeline.load(scheduler=client.scheduler.address)
    assert cards_by_worker(client) == [2, 2]
    results = session.map([replicas_with(1, 2), replicas_with(3, 4), replicas_with(0, 99)])
    assert_array_equal(next(results)["y"], [[6], [6]])
    assert (session.cycles, session.modelled_seconds) == (local.cycles, local.modelled_seconds)
    assert_array_equal(next(results)["y"], [[14], [14]])
    with pytest.raises(ipu.Error, match=r"take_0: on card 3 \(card 1 of replica 1, on Dask worker tcp://.*index 99"):
        next(results)
    assert_released(client)


@pytest.mark.slow
def test_a_cached_run_uses_the_workers_too(client, tmp_path):
    pipeline = ipu.Pipeline(two_cards(with_a_collective), replicas_with(1, 2), tiles=2, cards=2, replicas=2)
    assert pipeline.run(tmp_path, scheduler=client.scheduler.address).check.passed
    log = client.run_on_scheduler(lambda dask_scheduler: [event[0] for event in dask_scheduler.transition_log])
    assert len({key for key in log if "WorkersCard" in key}) == 4
    assert_released(client)


@pytest.mark.slow
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_worker_that_dies_or_hangs_is_named(client, blow, monkeypatch):
    session = ipu.Pipeline(two_cards(lambda g, x, i: ops.take(x, i, 0)), tiles=2, cards=2).load(scheduler=client)
    monkeypatch.setattr(remote, "ANSWER_SECONDS", 2)
    address, process = max(client.run(os.getpid).items())
    os.kill(process, blow)
    try:
        with pytest.raises(ipu.Error, match=rf"card 1 \(on Dask worker {address}\): its worker"):
            session.run(inputs_with(1))
    finally:
        if blow == signal.SIGSTOP:
            os.kill(process, signal.SIGCONT)
    assert_released(client)
