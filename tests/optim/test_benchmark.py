"""Steps of the encoder that tests/benchmarks/training.py measures, on a whole card."""

import runpy

import pytest
from helpers import ROOT

import ipuflow as ipu

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def benchmark():
    names = runpy.run_path(str(ROOT / "tests/benchmarks/training.py"))
    return names["ENCODER"]._replace(partials="float32"), names["step"]


def test_a_step_of_sgd_takes_at_most_three_and_a_half_forward_passes(benchmark):
    encoder, step = benchmark
    result = step(encoder, "SGD").run(check=False)
    assert not result.outputs["skipped"]
    assert result.cycles <= 3.5 * encoder.pipeline().run(check=False).cycles


def test_a_step_of_adamw_fits(benchmark):
    encoder, step = benchmark
    assert len(step(encoder, "AdamW").images.compute()) == 1472


def test_a_deeper_step_of_adamw_is_refused_with_a_fix(benchmark):
    encoder, step = benchmark
    with pytest.raises(ipu.Error, match=r"(?s)does not fit.*cards=2"):
        step(encoder._replace(layers=8), "AdamW").package.compute()
