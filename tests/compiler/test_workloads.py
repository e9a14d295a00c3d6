"""The example pipelines on which ipu-stack published figures. Simulated cycles are the same on every machine."""

import runpy

import pytest
from helpers import ROOT

from ipuflow.cache import options

AS_IPU_STACK = {"partials": "float16", "replicate": "true"}


def run(file, **settings):
    with options.entering(options.Scope({name: str(value) for name, value in settings.items()})):
        result = runpy.run_path(str(ROOT / "pipelines" / file))["pipeline"].run()
    assert result.check.passed
    return result


def test_at_a_small_size():
    run("gemm.py", size=50, second="input", tiles=6)
    run("attention.py", tokens=30, heads=3, width=24, causal=True, tiles=12, **AS_IPU_STACK)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "settings", "most_cycles"),
    [
        ("gemm.py", {}, 24_000),
        ("gemm.py", {"second": "input", "replicate": False}, 50_000),
        ("gemm.py", {"size": 4096}, 1_300_000),
        ("mlp.py", {"approximate": "tanh", "bias": False}, 0.97 * 172_236),
        ("attention.py", {}, 0.97 * 195_096),
    ],
)
def test_at_full_size(file, settings, most_cycles):
    assert run(file, **AS_IPU_STACK | settings).cycles <= most_cycles
