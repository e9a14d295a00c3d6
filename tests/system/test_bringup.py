"""The bring-up pipelines, in the order of docs/guides/card.md: on the simulator, or with --device on a card.

Each checks its own result, and raises if that is wrong.
"""

import json
import sys

import fake_kernel
import pytest
from click.testing import CliRunner
from helpers import ROOT

from ipuflow.cli.app import app

# By pipeline: what it must report, and the options that make it quick on the simulator.
PIPELINES = {
    "bare_result": (["hold 6912 at 0x52000", "hold 3333 at 0x52000"], ["tiles=64"]),
    "diagnostic": (["contexts of", "started and halted"], ["tiles=128"]),
    "host_round_trip": (["small: 4,096 bytes", "large: 262,144 bytes", "redirected: 65,536 bytes"], []),
    "point_to_point": (["passes its check"], []),
    "multicast": (["passes its check"], []),
    "parallel_sum": (["passes its check"], []),
    "distributed_matmul": (["passes its check"], []),
}


@pytest.fixture
def run(monkeypatch):
    for name in ("path", "path_hooks", "argv"):  # which running a file changes
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))

    def run(name, *arguments):
        result = CliRunner().invoke(
            app, ["run", str(ROOT / f"pipelines/{name}.py"), *arguments], catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.mark.parametrize("name", PIPELINES)
def test_on_the_chosen_device(run, request, name):
    device, (reports, quick) = request.config.getoption("--device"), PIPELINES[name]
    output = run(name, "--device", device, *(f"--set={each}" for each in quick if device == "sim"))
    assert [each for each in reports if each not in output] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", PIPELINES)
def test_at_full_size_through_the_linux_back_end_and_never_from_the_cache(run, monkeypatch, tmp_path, name):
    kernel, files = fake_kernel.Kernel(monkeypatch), fake_kernel.write_sdk(tmp_path)
    card = ["--device", fake_kernel.NODE, *(f"--{key}={value}" for key, value in files.items())]
    output, opened = run(name, *card), kernel.opened
    assert [each for each in PIPELINES[name][0] if each not in output] == []
    again = json.loads(run(name, *card, "--json"))
    assert (kernel.opened, again["simulated"]) == (2 * opened, False)
    assert not {stage["name"] for stage in again["stages"] if stage["ran"]} & {"assemble", "link"}
