"""Following the advice in an error gives the result that was wanted."""

import numpy as np
import pytest

import ipuflow as ipu
from ipuflow.lang import InOut, float32, int32


@ipu.kernel
def halve_and_add_one(y: InOut[float32], passes: int32):
    for _ in range(passes):
        y[0] = 0.5 * y[0] + 1.0


def test_a_run_that_times_out_finishes_with_a_longer_timeout():
    g = ipu.Graph()
    g.output("y", ipu.tiles.map(halve_and_add_one, g.input("x", (1, 2), "float32"), 100_000))
    pipeline = ipu.Pipeline(g, {"x": np.ones((1, 2), np.float32)}, tiles=1)
    with pytest.raises(ipu.Error, match=r"timeout.*give run a timeout=.*cycles="):
        pipeline.run(timeout=1e-5)
    assert pipeline.run(timeout=1).outputs["y"].tolist() == [[2, 1]]
    with pytest.raises(ipu.Error, match="seconds above 0"):
        pipeline.load(timeout=0)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_only_a_graph_with_float32_data_is_told_to_use_float16(dtype):
    g = ipu.Graph()
    g.output("y", ipu.ops.layer_norm(g.input("x", (1024, 512), dtype)))
    with pytest.raises(ipu.Error, match="does not fit") as caught:
        ipu.Pipeline(g, tiles=1).package.compute()
    assert ("use float16" in str(caught.value)) == (dtype == "float32")


@pytest.mark.parametrize(("name", "function"), [("tan", np.tan), ("round", np.round), ("log10", np.log10)])
def test_what_a_kernel_is_told_to_write_computes_the_function_that_it_lacks(name, function):
    source = "def k(x: In[float32], y: Out[float32]):\n for i in range(4): y[i] = {}"
    with pytest.raises(ipu.Error, match="; write ") as caught:
        _ = ipu.kernel(source.format(f"{name}(x[i])")).assembly
    advice = str(caught.value).splitlines()[0].partition("; write ")[2]
    x = np.array([0.5, 1.3, 2.5, 70.7], np.float32)
    y = np.zeros(4, np.float32)
    ipu.kernel(source.format(advice.replace("(x)", "(x[i])"))).run(ipu.sim.Tile(), x, y)
    np.testing.assert_allclose(y, function(x), rtol=1e-5)
