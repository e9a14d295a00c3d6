"""Small transformers, whole. Simulated cycles are exact, so a change that moves them by 3% must update them here."""

import re

import numpy as np
import pytest
from encoders import SIGLIP, Encoder

import ipuflow as ipu
from ipuflow import ops

SMALL = Encoder(layers=3, batch=3, tokens=50, width=128, hidden=512, heads=2)


@pytest.mark.parametrize(("normalises_first", "cycles"), [(False, 314_400), (True, 311_070)])
def test_cycles(normalises_first, cycles):
    pipeline = SMALL._replace(normalises_first=normalises_first).pipeline(tiles=24)
    result = pipeline.run()
    assert result.check.passed
    assert result.cycles == pytest.approx(cycles, rel=0.03)
    assert "for repeat_0" not in str(pipeline.plan.compute()), "a layer's result lies where the next layer starts"


def test_weights_may_take_three_quarters_of_memory():
    encoder = Encoder(layers=20, batch=1, tokens=40, width=256, hidden=1024, heads=4, normalises_first=True)
    _, parameters = encoder.data()
    assert sum(array.nbytes for array in parameters.values()) > 0.75 * 64 * 638_976
    encoder.pipeline(tiles=64).package.compute()


@pytest.mark.slow
def test_22_layers_of_siglip_fit():
    SIGLIP.pipeline().package.compute()


def perceptron(batch):
    g = ipu.Graph()
    x = g.input("x", (batch, 256), "float32")
    for layer, shape in enumerate([(256, 700), (700, 300), (300, 10)]):
        x = ops.relu(x @ g.parameter(f"w{layer}", np.zeros(shape, np.float32)))
    g.output("y", x)
    return ipu.Pipeline(g, tiles=8)


@pytest.mark.parametrize(
    "model",
    [perceptron, pytest.param(lambda batch: SMALL._replace(batch=batch).pipeline(tiles=8), marks=pytest.mark.slow)],
)
def test_the_advised_batch_fits_and_twice_as_many_do_not(model):
    with pytest.raises(ipu.Error, match="does not fit") as refusal:
        model(1200).package.compute()
    advised = int(re.search(r"use a batch of (\d+) and not 1,200", str(refusal.value))[1])
    model(advised).package.compute()
    with pytest.raises(ipu.Error, match="does not fit"):
        model(2 * advised).package.compute()


@pytest.mark.slow
def test_a_refusal_names_the_weights_of_a_loop():
    with pytest.raises(ipu.Error, match=r'values for each pass \(parameter "0\.(up|down)\.weight" to'):
        SMALL._replace(layers=12, batch=1).pipeline(tiles=8).package.compute()
