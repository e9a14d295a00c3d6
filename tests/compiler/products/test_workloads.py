"""The example pipelines, and their cycles. Simulated cycles are the same on every machine.

A change that moves one by more than 3%, either way, must update it here and in docs/performance.md.
"""

import runpy

import pytest
from helpers import ROOT

from ipuflow.cache import options

AS_IPU_STACK = {"partials": "float16", "replicate": "true"}


def slow(*arguments):
    return pytest.param(*arguments, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("file", "settings", "cycles"),
    [
        ("gemm.py", {"size": 384, "second": "input", "tiles": 96}, 36_600),
        ("gemm.py", {"size": 900, "tiles": 12}, 2_921_580),  # its stages are a loop
        ("mlp.py", {"tokens": 96, "width": 256, "hidden": 1000, "tiles": 64}, 70_884),
        ("attention.py", {"tokens": 150, "heads": 4, "width": 72, "causal": True, "tiles": 48, **AS_IPU_STACK}, 70_686),
        slow("gemm.py", AS_IPU_STACK, 19_512),
        slow("gemm.py", {"second": "input", "partials": "float16"}, 29_298),
        slow("gemm.py", {"size": 4096, **AS_IPU_STACK}, 966_180),
        slow("mlp.py", {"approximate": "tanh", "bias": False, **AS_IPU_STACK}, 125_460),
        slow("mlp.py", {"approximate": "tanh", "bias": False, "float8": True, **AS_IPU_STACK}, 76_044),
        slow("attention.py", AS_IPU_STACK, 113_232),
    ],
)
def test_cycles(file, settings, cycles):
    with options.entering(options.Scope({name: str(value) for name, value in settings.items()})):
        result = runpy.run_path(str(ROOT / "pipelines" / file))["pipeline"].run()
    assert result.check.passed
    assert result.cycles == pytest.approx(cycles, rel=0.03)
