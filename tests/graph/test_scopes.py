"""Scopes, calls and sources: what a graph records of the program that built it."""

import numpy as np
import pytest

import ipuflow as ipu
from ipuflow import ops
from ipuflow.ir.primitives.control import CALL


def labels(g):
    return g.traced().labels


def test_scopes_nest_and_end_with_their_block_even_on_an_error():
    g = ipu.Graph()
    x = g.input("x", (4,), "float32")
    with g.scope("encoder"):
        with pytest.raises(ipu.Error), g.scope("broken"):
            x.reshape(5)
        with g.scope("layer.3"), g.source("model.onnx:Exp_7"):
            x = ops.exp(x)
        x = ops.log(x)
    g.output("y", -x)
    assert labels(g)["exp_0"][:2] == ("model.onnx:Exp_7", "encoder.layer.3")
    assert labels(g)["log_0"].scope == "encoder"
    assert labels(g)["negative_0"].scope == ""


def test_a_call_is_one_node_with_several_results_and_runs_inside_a_loop():
    g = ipu.Graph()
    step = g.parameter("step", np.float32([1, 2, 3]))

    def fibonacci(a, b):
        return [b, a + b * step]

    x = g.input("x", (3,), "float32")
    g.output("y", g.repeat(4, lambda a, b: g.call(fibonacci, a, b), [x, x])[1])
    (call,) = g.traced().computation.named(CALL).values()
    assert len(call.type) == 2
    assert labels(g)["multiply_0"].scope == "fibonacci"

    a = b = np.ones(3, np.float32)
    result = ipu.Pipeline(g, {"x": a}, tiles=2).run()
    for _ in range(4):
        a, b = b, a + b * [1, 2, 3]
    np.testing.assert_array_equal(result.outputs["y"], b)
    assert result.check.passed


def test_parameters_are_found_by_name_and_states_are_not_among_them():
    g = ipu.Graph()
    w = g.parameter("w", np.ones(2, np.float32))
    g.state("s", (2,), "float32", initial=np.ones(2, np.float32))
    assert {name: tensor.index for name, tensor in g.parameters.items()} == {"w": w.index}


def test_a_graph_can_be_built_on_after_a_pass():
    g = ipu.Graph()
    g.output("y", ops.exp(g.input("x", (2,), "float32")))
    again = ipu.Graph.from_traced(g.traced())
    again.output("z", ops.exp(again.tensor("y")))
    assert [name for name in labels(again) if name.startswith("exp")] == ["exp_0", "exp_1"]
    with pytest.raises(ipu.Error, match='"y" is already used'):
        again.output("y", again.tensor("x"))


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda g, x: g.scan(lambda row: ([], [row]), [], []), "one or more xs"),
        (lambda g, x: g.scan(lambda a, b: ([], [a]), [], [x, x[:2]]), "first axes have one size"),
        (lambda g, x: g.scan(lambda row: [row], [], [x]), "must return two lists"),
        (lambda g, x: g.scan(lambda total, row: ([row], []), [x], [x]), "make them agree"),
        (lambda g, x: g.call(lambda: x), "put it in brackets"),
        (lambda g, x: g.parameter("w", np.ma.array(np.float32([1, 2]), mask=[0, 1])), "use .filled"),
        (lambda g, x: x ** (10**400), "beyond"),
    ],
)
def test_a_mistake_is_named(build, complaint):
    g = ipu.Graph()
    with pytest.raises(ipu.Error, match=complaint):
        build(g, g.input("x", (3, 2), "float32"))
