"""Pipelines with the user's own `check` and `drive` functions."""

import threading

import numpy as np
import pytest
from helpers import BUILD_STAGES, ran

import ipuflow as ipu

pytestmark = pytest.mark.parallel

X = np.arange(6, dtype=np.float32)


def adder(inputs=None, **how):
    g = ipu.Graph()
    g.output("y", g.input("x", (6,), "float32") + g.parameter("w", X))
    return ipu.Pipeline(g, inputs, tiles=2, **how)


def insist(outputs):
    assert outputs["y"][1] == 3, "y is off"


@pytest.mark.parametrize(
    ("check", "passed", "max_error", "reason"),
    [
        (lambda outputs: None, True, None, ""),
        (lambda outputs: outputs["y"][1] == 3, False, None, "returned False"),
        (lambda outputs: (True, 0.25), True, 0.25, ""),
        (lambda out, parameters, inputs: np.array_equal(out["y"], inputs["x"] + parameters["w"]), True, None, ""),
        (insist, False, None, f"test_driving.py:{insist.__code__.co_firstlineno + 1}: y is off"),
    ],
)
def test_a_check_function_decides(check, passed, max_error, reason):
    verdict = adder({"x": X}, check=check).run().check
    assert (verdict.passed, verdict.max_error) == (passed, max_error)
    assert reason in verdict.reason


def test_a_check_is_cached_if_it_can_be_hashed():
    lock = threading.Lock()
    for check, runs_again in ((insist, set()), (lambda outputs: not lock.locked(), {"check"})):
        adder({"x": X}, check=check).run()
        assert ran(adder({"x": X}, check=check).run().stages) == runs_again


def test_a_driven_run_is_made_every_time_in_the_callers_thread_and_its_build_is_not():
    calls = []

    def drive(session):
        value = X
        for _ in range(3):
            value = session.run({"x": value})["y"]
            calls.append((threading.current_thread(), session.cycles))
        return {"last": value}

    pipeline = adder(drive=drive, check=lambda outputs: np.array_equal(outputs["last"], 4 * X))
    _, result = pipeline.run(), pipeline.run()
    assert result.check.passed
    assert {thread for thread, _ in calls} == {threading.current_thread()}
    assert result.cycles == sum(cycles for _, cycles in calls[3:]) > 0
    assert "load" in ran(result.stages)
    assert ran(result.stages).isdisjoint(BUILD_STAGES)


def test_stamps_can_be_thinned_or_left_out_with_no_new_plan():
    steps, overall, off = (adder({"x": X}, profiling=each).run() for each in ("steps", "overall", "off"))
    assert all(result.check.passed for result in (steps, overall, off))
    assert 0 < overall.cycles <= steps.cycles
    assert off.cycles is None
    assert "lower" not in ran(overall.stages) | ran(off.stages)


@pytest.mark.parametrize(
    ("how", "complaint"),
    [
        ({"drive": lambda session: 1 / 0}, r"test_driving\.py:\d+: the drive function failed: ZeroDivisionError"),
        ({"drive": lambda session: {"y": object()}}, 'a "y" that is no array'),
        ({"drive": lambda session: session.run({"x": X}, entry="go")}, 'no entry point "go"; give entry= one of "run"'),
        ({"drive": lambda session: session.run({"x": X}, streams={"s": []})}, 'no stream "s"; the streams are none'),
        ({"drive": print, "inputs": {"x": X}}, "give the inputs to its session.run"),
        ({"inputs": {"x": X}, "check": lambda outputs: outputs["z"]}, r"py:\d+: the check function failed: KeyError"),
        ({"inputs": {"x": X}, "check": lambda outputs: 0.5}, "gave 0.5; it must assert, or return a bool"),
        ({"check": True}, "check must be a function"),
        ({"profiling": True}, 'profiling must be "steps", "overall" or "off"'),
    ],
)
def test_a_mistake_is_named(how, complaint):
    with pytest.raises(ipu.Error, match=complaint):
        adder(**how).run()


@pytest.mark.slow
def test_the_command_line_drives_in_its_own_process_whatever_the_scheduler(project):
    project.write(
        "pipeline.py",
        """
        import os
        import numpy as np
        import ipuflow as ipu

        g, home = ipu.Graph(), os.getpid()
        g.output("y", g.input("x", (3,), "float32") + 1.0)

        def drive(session):
            assert os.getpid() == home
            return session.run({"x": np.ones(3, np.float32)})

        pipeline = ipu.Pipeline(g, tiles=1, drive=drive, check=lambda outputs: outputs["y"].sum() == 6)
        """,
    )
    assert project.run("--scheduler", "processes", "--out", "out")["check"]["passed"]
    assert np.load(project.folder / "out/outputs.npz")["y"].tolist() == [2, 2, 2]
