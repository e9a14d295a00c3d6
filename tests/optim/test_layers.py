"""Training steps whose layers are joined, rolled into loops and recomputed, against the graph as it was written."""

from collections import defaultdict

import numpy as np
import pytest
from helpers import normal, relative_rms

import ipuflow as ipu
from ipuflow import ops
from ipuflow.compiler.decide.work import Elementwise
from ipuflow.compiler.layouts.decisions import Group
from ipuflow.ir.evaluate import evaluate
from ipuflow.ir.nodes import RECOMPUTE
from ipuflow.ir.primitives.control import ITERATED, PASS_RESULT, REPEAT, STATE
from ipuflow.ir.primitives.products import MATMUL
from ipuflow.passes.cards.collectives import without_collectives
from ipuflow.passes.sequence import run_passes

LAYERS = 4


def residual_net(dtype="float32", dropout=0.0, rows=5, layers=LAYERS, width=16, has_odd_start=False):
    """Its graph, its loss and its inputs. Each layer has two products that read one value."""
    rng = np.random.default_rng(0)
    g = ipu.Graph()
    inputs = {"x": normal(rng, (2, rows, width), dtype)}
    x = g.input("x", (2, rows, width), dtype)

    def dense(x, name):
        weight = g.parameter(f"{name}.weight", normal(rng, (width, width), dtype, width**-0.5))
        return x @ weight + g.parameter(f"{name}.bias", normal(rng, width, dtype, 0.25))

    for layer in range(layers):
        with g.scope(str(layer)):
            hidden = ops.gelu(dense(x, f"{layer}.gate")) * dense(x, f"{layer}.up")
            if has_odd_start and layer == 0:
                hidden = ops.tanh(hidden)
            x = x + ops.dropout(dense(hidden, f"{layer}.down"), dropout)
            x = ops.layer_norm(x, g.parameter(f"{layer}.scale", 1 + normal(rng, width, dtype, 0.25)))
    return g, ops.mse_loss(x[..., :3], x[..., 3:6] * 2), inputs


def after_one_step(computation, arrays):
    return {name: value.array for name, value in evaluate(computation, arrays).items()}


def gradient_step(dtype, lr):
    """By ipu.grad alone, which joins no layers."""
    g, loss, inputs = residual_net(dtype)
    for name, gradient in ipu.grad(loss, g.parameters).items():
        g.output(f"new {name}", g.parameters[name].astype("float32") - lr * gradient.astype("float32"))
    traced = g.traced()
    results = after_one_step(traced.computation, inputs | traced.parameters)
    return {name.removeprefix("new "): array for name, array in results.items()}


def optimized(g, recomputes):
    return run_passes(without_collectives(g.traced()).computation, recomputes=recomputes)


@pytest.mark.parametrize("recomputes", [False, True])
def test_the_passes_roll_both_sweeps_and_change_no_result(recomputes):
    g, loss, inputs = residual_net()
    ipu.optim.SGD(g.parameters, 0.5).minimize(loss)
    traced = g.traced()
    assert sum(node.primitive is MATMUL and node.phase == "forward" for node in traced.computation.nodes) == 2 * LAYERS

    computation = optimized(g, recomputes)
    assert sum(node.primitive is REPEAT for node in computation.nodes) == 2
    assert any(node.primitive is MATMUL and node.phase == RECOMPUTE for node in computation.nodes) == recomputes
    results = after_one_step(computation, inputs | traced.parameters)
    for name, expected in gradient_step("float32", 0.5).items():
        assert relative_rms(results[name], expected) < 1e-5, name


def test_the_backward_loop_reads_no_weight_that_the_forward_loop_leaves_out():
    """It would need a copy of all the others, to lie beside that one."""
    g, loss, _ = residual_net(layers=6, has_odd_start=True)
    ipu.optim.SGD(g.parameters).minimize(loss)
    nodes = optimized(g, recomputes=False).nodes
    stacks = defaultdict(set)  # by loop
    for node in nodes:
        if node.primitive is ITERATED and nodes[node.inputs[0]].primitive is STATE:
            stacks[node.region].add(frozenset(node.inputs))
    forward, backward = stacks.values()
    assert all(any(read <= stored for stored in forward) for read in backward)


def test_recomputing_keeps_less_and_draws_no_number_twice():
    g, loss, _ = residual_net(dropout=0.1, rows=64, layers=6)
    ipu.optim.SGD(g.parameters).minimize(loss)
    kept = {}
    for recomputes in (False, True):
        nodes = optimized(g, recomputes).nodes
        kept[recomputes] = sum(
            node.nbytes for node in nodes if node.primitive is PASS_RESULT and node.phase == "forward"
        )
        assert {node.phase for node in nodes if node.op == "uniform"} == {"forward"}
    assert 0 < kept[True] < kept[False] / 2


def test_weights_and_moments_are_updated_where_they_lie():
    g, loss, inputs = residual_net("float16")
    ipu.optim.Adam(g.parameters).minimize(loss, accumulate=2)
    run, *_ = ipu.Pipeline(g, inputs, tiles=3).decisions.compute().entries
    works = [item.work for item in run.body if isinstance(item, Group)]
    states_of_a_parameter = ("gradient", "mean", "mean square", "master")
    in_place = [work for work in works if isinstance(work, Elementwise) and work.has_target]
    assert len(in_place) == len(states_of_a_parameter) * len(g.parameters)


def test_a_step_with_no_room_for_its_gradients_is_refused_before_it_is_planned():
    g = ipu.Graph()
    x = g.input("x", (1, 192), "float32")
    for layer in range(3):  # a tile holds all three weights, and the gradient of any one
        x = x @ g.parameter(f"w{layer}", np.ones((192, 192), np.float32))
    ipu.optim.SGD(g.parameters).minimize(x.sum())
    with pytest.raises(ipu.Error, match="for tensors on its 1 tile"):
        ipu.Pipeline(g, tiles=1).decisions.compute()


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tiles", "width"), [("float16", 3, 16), ("float32", 6, 16), ("float16", 64, 96)])
def test_a_rolled_step_on_the_chip_leaves_the_states_that_numpy_does(dtype, tiles, width):
    g, loss, inputs = residual_net(dtype, width=width)
    step = ipu.optim.SGD(g.parameters, 0.5, momentum=0.5).minimize(loss, loss_scale=64)
    g.output("skipped", step.skipped)
    g.output("old weight", g.parameters["1.down.weight"])
    result = ipu.Pipeline(g, inputs, tiles=tiles).run()
    assert result.check.passed, result.check.reason
    assert not result.outputs["skipped"]


@pytest.mark.slow
def test_a_step_that_does_not_fit_recomputes_its_activations():
    g, loss, inputs = residual_net(rows=256, layers=12)
    ipu.optim.SGD(g.parameters, 0.5).minimize(loss)
    g.output("loss", loss)
    with pytest.raises(ipu.Error, match="does not fit"):
        ipu.Pipeline(g, inputs, tiles=3, recompute=False).run()
    result = ipu.Pipeline(g, inputs, tiles=3).run()
    assert result.check.passed, result.check.reason
    operations = result.profile.operations
    assert {"forward", "recompute", "backward", "update"} <= set(operations.training)
