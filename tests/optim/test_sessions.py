"""Training in float16, and saving and restoring a run."""

import json
import zipfile

import numpy as np
import pytest
from helpers import ROOT
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow import ops

ROWS = 64
FIRST_WEIGHT = np.linspace(1, 2, 8, dtype=np.float16).reshape(4, 2)


@pytest.fixture(scope="module")
def built():
    """A run of it is saved in tests/fixtures/0.2.0, so its states must stay as they are."""
    g = ipu.Graph()
    x = ops.dropout(g.input("x", (ROWS, 4), "float16"), 0.25)
    loss = ops.mse_loss(x @ g.parameter("w", FIRST_WEIGHT), g.input("y", (ROWS, 2), "float16"))
    optimizer = ipu.optim.Adam(g.parameters, g.input("rate", (), "float32"))
    step = optimizer.minimize(loss, loss_scale=ipu.optim.LossScale(256, growth_interval=3))
    for name, tensor in {"loss": loss, "dropped": x, "scale": step.loss_scale, "skipped": step.skipped}.items():
        g.output(name, tensor)
    return ipu.Pipeline(g, tiles=2)


def batch(size=1.0, rate=0.05):
    return {
        "x": np.full((ROWS, 4), size, np.float16),
        "y": np.zeros((ROWS, 2), np.float16),
        "rate": np.array(rate, np.float32),
    }


@pytest.fixture
def session(built):
    with built.load(seed=1) as session:
        yield session


def losses(session, calls):
    return [float(session.run(batch())["loss"]) for _ in range(calls)]


def test_steps_too_small_for_float16_add_up_in_the_masters(session):
    for _ in range(10):
        session.run(batch(rate=1e-5))  # float16 is spaced by 1e-3 here
    weight = session.parameters()["w"]
    assert weight.dtype == np.float32
    np.testing.assert_allclose(FIRST_WEIGHT - weight, 1e-4, rtol=0.05)


@pytest.mark.parametrize("size", [200, 60_000], ids=["backward", "forward"])
def test_an_overflow_skips_the_step_and_halves_the_scale_which_then_grows_again(session, size):
    assert session.run(batch(size))["skipped"]
    assert_array_equal(session.parameters()["w"], FIRST_WEIGHT)
    steps = [session.run(batch()) for _ in range(4)]
    assert [(step["scale"], step["skipped"]) for step in steps] == [(128, False)] * 3 + [(256, False)]
    np.testing.assert_allclose(FIRST_WEIGHT - session.parameters()["w"], 4 * 0.05, rtol=0.05)  # Adam's first steps


def test_dropout_draws_anew_in_each_call_and_keeps_the_mean(session):
    draws = np.array([session.run(batch())["dropped"] for _ in range(8)])
    assert set(draws.ravel()) == {0, np.float16(1 / 0.75)}
    assert len({draw.tobytes() for draw in draws}) == len(draws)
    assert abs((draws == 0).mean() - 0.25) < 4 * np.sqrt(0.25 * 0.75 / draws.size)


def test_a_restored_run_has_the_losses_of_an_unbroken_one(built, session, tmp_path):
    unbroken = losses(session, 9)
    with built.load(seed=1) as first:
        before = losses(first, 4)
        first.save(tmp_path / "run")
        assert before + losses(first, 5) == unbroken
    with built.load(seed=2) as second:
        assert losses(second, 2) != unbroken[:2]
        second.restore(tmp_path / "run")
        assert losses(second, 5) == unbroken[4:]
        assert_array_equal(second.parameters()["w"], session.parameters()["w"])


def test_a_run_of_version_1_opens(session):
    stored = ROOT / "tests/fixtures/0.2.0/run.ipurun"  # after four steps
    session.restore(stored)
    np.testing.assert_allclose(FIRST_WEIGHT - session.parameters()["w"], 4 * 0.05, rtol=0.05)
    assert session.run(batch())["scale"] == 512


def with_header(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(header := json.loads(members["run.json"]))
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (members | {"run.json": json.dumps(header)}).items():
            archive.writestr(name, data)


def test_a_file_that_does_not_fit_is_refused_and_changes_nothing(session, tmp_path):
    path = tmp_path / "run"
    session.save(path)
    whole = path.read_bytes()
    session.run(batch())
    weight = session.parameters()["w"]
    first_weight = FIRST_WEIGHT.astype(np.float32).tobytes()
    for damage, message in [
        (path.unlink, "No such file"),
        (lambda: path.write_bytes(whole[:-40]), "damaged"),
        (lambda: path.write_bytes(whole.replace(first_weight, first_weight[::-1])), "damaged"),
        (lambda: with_header(path, lambda header: header.update(version=2)), "version 2; update"),
        (lambda: with_header(path, lambda header: header["cards"][0].update(seed=-1)), "damaged"),
        (lambda: with_header(path, lambda header: header["cards"][0]["states"].pop()), "missing there"),
        (lambda: with_header(path, lambda header: header["cards"].append({})), "from 2 cards"),
    ]:
        path.write_bytes(whole)
        damage()
        with pytest.raises(ipu.Error, match=f"run: .*{message}"):
            session.restore(path)
    with pytest.raises(ipu.Error, match="cannot be saved"):
        session.save(tmp_path / "run" / "inside")
    assert_array_equal(session.parameters()["w"], weight)
