"""Cutting graphs. The cards' graphs are evaluated with NumPy, which is far quicker than building them."""

import numpy as np
import pytest
from card_models import in_numpy, layers, residual_net, weights
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ipuflow as ipu
from ipuflow import ops
from ipuflow.ir.evaluate import evaluate
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import REPEAT, STATE
from ipuflow.ir.primitives.host import INPUT, PARAMETER, RECEIVE, SEND
from ipuflow.ir.verify import verify
from ipuflow.passes.cards.partition import partition

FORMS = ["written out", "repeat", "scan"]


def cut(g, cards, tiles=4):
    found = partition(g.traced(), cards, None, tiles)
    for graph in found.graphs:
        verify(graph.computation)
    return found


def through_the_cards(g, found, inputs):
    """For a cut in which nothing goes back to an earlier card."""
    arrays = {**g.traced().parameters, **inputs}
    arrays |= {rows.name: arrays[rows.whole][rows.start : rows.stop] for rows in found.wiring.row_ranges}
    for graph in found.graphs:
        arrays |= {name: value.array for name, value in evaluate(graph.computation, arrays).items()}
    return arrays


def resident_bytes(graph):
    return sum(node.nbytes for node in graph.computation.nodes if node.has(Trait.RESIDENT) and not node.inputs)


def bytes_crossing(found):
    nodes = [node for graph in found.graphs for node in graph.computation.nodes]
    names = {crossing.name for crossing in found.wiring.crossings}
    return [node.nbytes for node in nodes if node.primitive in (INPUT, RECEIVE) and node.name in names]


@pytest.mark.parametrize("form", FORMS)
def test_equal_layers_are_shared_equally_and_only_the_activations_cross(form, rng):
    stack = weights(12, 32)
    g = residual_net(stack, form)
    found = cut(g, 4)
    assert [resident_bytes(graph) for graph in found.graphs] == [stack.nbytes // 4] * 4
    assert bytes_crossing(found) == [4 * 32 * 4] * 3
    x = rng.standard_normal((4, 32), np.float32)
    assert_allclose(through_the_cards(g, found, {"x": x})["y"], in_numpy(x, stack), atol=1e-4)


def test_a_long_loop_with_one_weight_is_cut_for_its_cycles():
    g = ipu.Graph()
    w = g.parameter("w", weights(1, 16)[0])
    g.output("y", g.repeat(1000, lambda x: [ops.tanh(x @ w)], [g.input("x", (4, 16), "float32")])[0])
    graphs = cut(g, 4).graphs
    assert [node.options.count for graph in graphs for node in graph.computation.nodes if node.primitive is REPEAT] == [
        250
    ] * 4


def test_cycles_are_balanced_while_memory_is_ample_and_bytes_once_it_is_not():
    g = ipu.Graph()
    x = g.input("x", (128, 64), "float32")
    for number in range(8):
        x = x @ g.parameter(f"busy{number}", np.zeros((64, 64), np.float32))
    x = ops.tile(x[:1], (1, 4))
    for number in range(4):
        x = x @ g.parameter(f"large{number}", np.zeros((256, 256), np.float32))
    g.output("y", x)
    by_cycles, by_bytes = (list(cut(g, 2, tiles).graphs[0].computation.named(PARAMETER)) for tiles in (8, 2))
    assert "large0" not in by_cycles
    assert "large0" in by_bytes


def cached_model(g, stack, counts):
    """Each layer notes its result in its own row of a state, as a language model's cache does."""
    cache = g.state("cache", (len(stack), 3, 32), "float32")
    matrices = [g.parameter(f"w{number}", matrix) for number, matrix in enumerate(stack)]
    for entry in counts:
        with g.entry(entry):
            position = g.input(f"position of {entry}", (), "int32")

            def layer(x, number, cache, w, position=position):
                own = ops.dynamic_update(ops.dynamic_slice(cache, number, 1), x[None], position, axis=1)
                return [
                    ops.tanh(own[0].sum(0, keepdims=True) @ w) + number,
                    number + 1,
                    ops.dynamic_update(cache, own, number),
                ]

            x = g.input(f"x of {entry}", (1, 32), "float32")
            x, _, updated = g.repeat(len(stack), layer, [x, ops.zeros(g, (), "int32"), cache], iterated=[matrices])
            g.update(cache, updated)
            g.output(f"y of {entry}", x)


def test_a_cache_is_cut_with_its_loop_and_other_entry_points_follow(rng):
    g = ipu.Graph()
    stack = weights(6, 32)
    cached_model(g, stack, ["run", "again"])
    found = cut(g, 3)
    assert [[node.shape for node in graph.computation.named(STATE).values()] for graph in found.graphs] == [
        [(2, 3, 32)]
    ] * 3
    assert [len(graph.computation.named(PARAMETER)) for graph in found.graphs] == [2] * 3
    assert bytes_crossing(found) == [32 * 4] * 4

    inputs = {"x of run": rng.standard_normal((1, 32), np.float32), "position of run": np.int32(1)}
    expected = evaluate(g.traced().computation, {**g.traced().parameters, **inputs})
    arrays = {**g.traced().parameters, **inputs}
    for graph in found.graphs:
        arrays |= {name: value.array for name, value in evaluate(graph.computation, arrays).items()}
    assert_allclose(arrays["y of run"], expected["y of run"].array)
    assert_allclose(np.concatenate([arrays[rows.name] for rows in found.wiring.row_ranges]), expected["cache"].array)


@pytest.mark.parametrize(("tiles", "copies"), [(8, 2), (2, 1)])
def test_a_tied_table_is_copied_only_if_there_is_room(tiles, copies):
    g = ipu.Graph()
    table = g.parameter("table", np.zeros((1200, 128), np.float32))
    x = layers(g, ops.take(table, g.input("tokens", (1,), "int32"), 0), np.zeros((18, 128, 128), np.float32), "repeat")
    g.output("logits", ops.matmul(x, table, transpose_b=True))
    assert sum("table" in graph.computation.named(PARAMETER) for graph in cut(g, 2, tiles).graphs) == copies


@pytest.mark.parametrize("form", FORMS)
def test_a_backward_pass_and_its_updates_stay_with_their_layers(form):
    stack = weights(6, 64)
    g = ipu.Graph()
    loss = ops.mean(layers(g, g.input("x", (4, 64), "float32"), stack, form) ** 2)
    ipu.optim.Adam(g.parameters.values(), 0.01).minimize(loss, max_norm=1.0)
    g.output("loss", loss)
    found = cut(g, 3)
    assert [resident_bytes(graph) // stack[0].nbytes for graph in found.graphs] == [6] * 3  # with two moments each
    assert [size for size in bytes_crossing(found) if size > 4] == [4 * 64 * 4] * 4
    # The norm passes through each card once. Two cards are then sent it, and Adam's two corrections for bias.
    assert bytes_crossing(found).count(4) == 2 + 2 * 3
    assert any(node.primitive is SEND for node in found.graphs[0].computation.nodes)


@st.composite
def tangled_graphs(draw):
    """Steps that read any earlier values. Some are loops, and some are pinned, in order."""
    g = ipu.Graph()
    values = [g.input("x", (3, 8), "float32")]
    stack = weights(4, 8)
    card = 0
    for number in range(draw(st.integers(1, 9))):
        a, b = (draw(st.sampled_from(values)) for _ in range(2))
        w = g.parameter(f"w{number}", stack)

        def step(kind=draw(st.integers(0, 5)), a=a, b=b, w=w):  # noqa: B008
            if kind == 0:
                return ops.tanh(a @ w[1]) + b
            if kind == 1:
                (last,), (rows,) = g.scan(lambda x, w: ([ops.tanh(x @ w) + b], [x]), [a], [w[::-1]])
                return last + rows[2] + rows.sum(0) + (rows * rows)[1:].sum(0)
            if kind == 2:
                return g.repeat(3, lambda x, y: [y, ops.tanh(x @ w[0])], [a, b])[1]
            if kind == 3:
                return g.cond(a.sum() > 0, lambda: [a * b], lambda: [b @ w[2]])[0]
            if kind == 4:
                return g.call(lambda x: [ops.softmax(x @ w[3])], a)[0]
            return a - b

        if draw(st.integers(0, 3)):
            values.append(step())
        else:
            with g.card(card := draw(st.integers(card, 2))):
                values.append(step())
    for number in {len(values) - 1, draw(st.integers(0, len(values) - 1))}:
        g.output(f"y{number}", values[number])
    return g


@settings(max_examples=30)
@given(tangled_graphs(), st.integers(3, 5))
def test_a_cut_graph_means_the_same(g, cards):
    inputs = {"x": np.random.default_rng(0).standard_normal((3, 8), np.float32)}
    arrays = through_the_cards(g, cut(g, cards), inputs)
    for name, expected in evaluate(g.traced().computation, {**g.traced().parameters, **inputs}).items():
        assert_allclose(arrays[name], expected.array, rtol=1e-4, atol=1e-4)


def test_a_pinned_parameter_draws_its_first_reader():
    g = ipu.Graph()
    with g.card(1):
        first = g.parameter("first", weights(1, 32)[0])
    g.output("y", layers(g, g.input("x", (4, 32), "float32") @ first, weights(3, 32), "written out"))
    assert "first" in cut(g, 3).graphs[1].computation.named(PARAMETER)


def test_mistakes_in_pins_and_counts():
    g = ipu.Graph()
    x = g.input("x", (4,), "float32")

    def body(x):
        with g.card(0):
            x = x * x
        with g.card(2):
            return [x + 1]

    g.output("y", g.repeat(2, body, [x])[0])
    for keywords, message in [
        ({"cards": 2}, r"test_partition.py:\d+: add is pinned to card 2, and the pipeline has 2 cards.*use cards=3"),
        ({"cards": 3}, "pinned to card 2, but must be on one card with multiply"),
        ({"cards": 0}, "cards must be"),
        ({"cards": 2.5}, "cards must be"),
        ({"replicas": -1}, "replicas must be"),
        ({"cards": 9, "replicas": 9}, "over 64 cards in all"),
    ]:
        with pytest.raises(ipu.Error, match=message):
            ipu.Pipeline(g, tiles=2, **keywords)
    with pytest.raises(ipu.Error, match="a card's number must be"), g.card(-1):
        pass
