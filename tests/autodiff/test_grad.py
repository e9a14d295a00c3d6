"""What `ipu.grad` takes and refuses, and how its work shows in builds and profiles."""

import shutil

import numpy as np
import pytest
from helpers import ROOT, normal, ran

import ipuflow as ipu
from ipuflow import ops
from ipuflow.lang import In, Out, float32


@ipu.kernel
def cube(x: In[float32], y: Out[float32]):
    for i in range(6):
        y[i] = x[i] * x[i] * x[i]


def test_a_kernel_is_given_its_gradient_and_the_profile_keeps_the_scopes(rng):
    inputs = {"x": normal(rng, (2, 6), "float32")}
    first = normal(rng, (2, 6), "float32")
    g = ipu.Graph()
    w = g.parameter("w", first)
    with g.scope("layer"):
        y = ipu.tiles.map(cube, g.input("x", (2, 6), "float32") * w, (2, 6), gradient=lambda dy, y, x: 3 * x * x * dy)
    ipu.optim.SGD([w], 1.0).minimize(y.sum())
    g.output("y", y)

    def one_step(session):
        session.run(inputs)
        return session.parameters()

    result = ipu.Pipeline(g, drive=one_step, tiles=2).run()
    np.testing.assert_allclose(result.outputs["w"], first - 3 * inputs["x"] ** 3 * first**2, rtol=1e-5, atol=1e-6)
    operations = result.profile.operations
    assert {"forward", "update"} <= set(operations[operations.scope == "layer"].training)


def count_down(g, x):
    count = g.input("count", (), "int32")
    return g.while_loop(lambda x, n: n > 0, lambda x, n: [x * x, n - 1], [x, count])[0].sum()


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda g, x: x, r"one number .* \.sum\(\)"),
        (lambda g, x: x.argmax(), "needs a float"),
        (lambda g, x: ipu.tiles.map(cube, x, (2, 6)).sum(), "cube.*no gradient; give it one"),
        (lambda g, x: ipu.tiles.map(cube, x, (2, 6), gradient=lambda dy, y, x: dy[0]).sum(), r"shapes \[\(2, 6\)\]"),
        (count_down, "while_0: .* number of passes is known"),
    ],
)
def test_what_has_no_gradient_is_refused_at_the_users_line(loss, message):
    g = ipu.Graph()
    x = g.input("x", (2, 6), "float32")
    with pytest.raises(ipu.Error, match=rf"test_grad.py:\d+: .*{message}"):
        ipu.grad(loss(g, x), x)


def test_a_detached_kernel_needs_no_gradient():
    g = ipu.Graph()
    x = g.input("x", (2, 6), "float32")
    g.output("slope", ipu.grad((ops.sin(x) * ipu.tiles.map(cube, x, (2, 6)).detach()).sum(), x))
    assert "cos(" in str(g)


SLOPE = """
import numpy as np
import ipuflow as ipu

g = ipu.Graph()
x = g.input("x", (8,), "float32")
g.output("slope", ipu.grad(ipu.ops.tanh(x).sum(), x))
pipeline = ipu.Pipeline(g, {"x": np.ones(8, "f4")}, tiles=1)
"""


@pytest.mark.slow
def test_an_edit_to_a_rule_rebuilds_only_graphs_that_use_it(project):
    shutil.copytree(ROOT / "ipuflow", project.folder / "ipuflow")
    project.write("pipeline.py", SLOPE)
    project.run()
    rules = "ipuflow/autodiff/rules/elementwise.py"
    project.edit(rules, "dy / ((1 - x) * (1 + x))", "dy / (1 - x * x)")
    assert ran(project.run()["stages"]) == set()
    project.edit(rules, "dy * (1 - y * y)", "dy * (1 - y) * (1 + y)")
    assert "lower" in ran(project.run()["stages"])
