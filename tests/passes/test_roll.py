"""Unrolled layers become a loop that computes the same bits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ipuflow as ipu
from ipuflow import ops
from ipuflow.ir.evaluate import evaluate
from ipuflow.ir.verify import verify
from ipuflow.passes.decompose import decompose
from ipuflow.passes.roll import roll_layers

WIDTH = 4


class Network:
    def __init__(self):
        self.g, self.rng = ipu.Graph(), np.random.default_rng(0)
        self.x = self.g.input("x", (3, WIDTH), "float32")
        self.values = {"x": self.rng.standard_normal((3, WIDTH), dtype=np.float32)}

    def weight(self):
        return self.g.parameter(f"w{len(self.g.parameters)}", self.rng.standard_normal((WIDTH, WIDTH), np.float32))

    def layer(self, x, weight=None):
        return ops.layer_norm(x + ops.tanh(x @ (self.weight() if weight is None else weight)))

    def loops(self):
        """The count of each loop, once the rolled graph is known to agree with the unrolled one."""
        traced = self.g.traced()
        written = decompose(traced.computation)
        computation = roll_layers(written)
        verify(computation)
        for entry in computation.entries:
            before, after = (evaluate(each, traced.parameters | self.values, entry) for each in (written, computation))
            assert list(before) == list(after)
            for name in before:
                np.testing.assert_array_equal(after[name].array, before[name].array)
        return [node.options.count for node in computation.nodes if node.op == "repeat"]


@pytest.mark.parametrize(("layers", "loops"), [(2, []), (6, [6]), (200, [200])])
def test_layers_roll_if_they_are_worth_it(layers, loops):
    net = Network()
    x = net.x
    for _ in range(layers):
        x = net.layer(x)
    net.g.output("y", x)
    assert net.loops() == loops


def test_each_stack_of_layers_gets_its_own_loop_even_in_an_entry():
    net = Network()
    with net.g.entry("other"):
        x, shared = net.g.input("z", (3, WIDTH), "float32"), net.weight()
        for _ in range(5):
            x = net.layer(x)
        x = ops.softmax(x)
        for _ in range(7):
            x = net.layer(ops.relu(x), shared)
        net.g.output("y", x)
    net.values["z"] = net.values["x"]
    assert net.loops() == [5, 7]


def test_a_layer_whose_result_is_needed_elsewhere_ends_a_loop():
    net = Network()
    results = [net.x]
    for _ in range(12):
        results.append(net.layer(results[-1]))
    net.g.output("y", results[6] * results[12])
    assert net.loops() == [6, 6]


@settings(max_examples=25)
@given(st.data())
def test_any_wiring_keeps_its_meaning(data):
    """Each step reads earlier values, near or far, and a few steps break the pattern."""
    net, steps = Network(), data.draw(st.integers(1, 4))
    pattern = [(data.draw(st.integers(0, 4)), data.draw(st.integers(1, 2 * steps + 1))) for _ in range(steps)]
    total = steps * data.draw(st.integers(4, 12))
    odd = data.draw(st.dictionaries(st.integers(0, total), st.integers(1, 9), max_size=2))
    values, weights = [net.x], [net.weight()]
    for number in range(total):
        kind, back = pattern[number % steps]
        other = values[max(0, len(values) - odd.get(number, back))] if kind != 1 else net.x
        weights.append(net.weight() if kind < 3 else weights[0] if kind == 3 else weights[max(-back, -len(weights))])
        values.append(net.layer(values[-1] * (0.5 + (number in odd and kind == 2)) - other, weights[-1]))
    for name, back in enumerate(data.draw(st.sets(st.integers(0, total), max_size=2)) | {0}):
        net.g.output(f"y{name}", values[-1 - back])
    net.loops()
