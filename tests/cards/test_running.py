"""Programs of several simulated cards, from the graph to their results."""

import contextlib
import itertools
import json
import os
import signal
import threading
import time

import numpy as np
import pytest
from card_models import in_numpy, inputs_with, residual_net, two_cards, weights
from numpy.testing import assert_allclose, assert_array_equal

import ipuflow as ipu
from ipuflow import ops
from ipuflow.driver.operation_errors import OperationError

STACK = weights(8, 32)


@pytest.fixture(scope="module")
def four_cards():
    return ipu.Pipeline(residual_net(STACK, "scan"), tiles=2, cards=4)


def test_cards_with_one_program_share_its_build(rng, tmp_path):
    x = rng.standard_normal((4, 32), np.float32)
    result = ipu.Pipeline(residual_net(STACK, "scan"), {"x": x}, tiles=2, cards=4).run(tmp_path)
    assert result.check.passed
    assert_allclose(result.outputs["y"], in_numpy(x, STACK), atol=1e-4)
    ran = {stage["name"]: stage["ran"] for stage in result.stages}
    assert ran["decide"] == 3  # the first card, the last, and the two between
    assert result.tiles_used == 8

    operations = result.profile.operations
    assert sorted(set(operations.card)) == [0, 1, 2, 3]
    assert result.cycles == operations.cycles.sum()
    sent = result.profile.activities.query("kind == 'send' and peer >= 0")
    assert list(zip(sent.card, sent.peer, strict=True)) == [(0, 1), (1, 2), (2, 3)]
    # One batch in and one out for each card, at two steps of 20 us a batch.
    moving = 4 * 2 * 2 * 20e-6 + result.profile.activities.bytes.sum() / 3.9e9
    assert result.modelled_seconds == pytest.approx(moving + result.cycles / 1.5e9)


def test_map_keeps_the_cards_busy_in_order_and_reads_only_a_little_ahead(four_cards, rng):
    batches = rng.standard_normal((7, 4, 32), np.float32)
    taken = []

    def endless():
        reused = np.empty_like(batches[0])
        for number in itertools.count():
            taken.append(number)
            reused[...] = batches[number % 7]
            yield {"x": reused}

    with four_cards.load() as session:
        session.run({"x": batches[0]})
        alone = session.modelled_seconds
        for number, outputs in enumerate(itertools.islice(session.map(endless()), 40)):
            assert_allclose(outputs["y"], in_numpy(batches[number % 7], STACK), atol=1e-4)
            assert len(taken) <= number + 5
        assert 0.8 * 4 <= alone / ((session.modelled_seconds - alone) / 40) <= 4
        assert_allclose(session.run({"x": batches[1]})["y"], in_numpy(batches[1], STACK), atol=1e-4)


def test_a_bad_item_comes_after_the_results_before_it_and_leaves_the_session_open(four_cards):
    good = {"x": np.zeros((4, 32), np.float32)}
    with four_cards.load() as session:
        results = session.map([good, good, {"x": good["x"][:1]}, good])
        assert len(list(itertools.islice(results, 2))) == 2
        with pytest.raises(ipu.Error, match=r'input "x" is declared with shape \(4, 32\)'):
            next(results)
        with pytest.raises(ipu.Error, match="map takes a dict of inputs for each call"):
            session.map(good)
        assert list(session.map([])) == []
        assert not session.run(good)["y"].any()


def test_map_works_on_one_card():
    g = ipu.Graph()
    g.output("y", g.input("x", (8,), "float32") + g.input("i", (1,), "int32"))
    with ipu.Pipeline(g, tiles=2).load() as session:
        assert [outputs["y"][0] for outputs in session.map(map(inputs_with, range(3)))] == [0, 1, 2]


def test_states_streams_buffers_and_residuals_cross_in_any_order():
    g = ipu.Graph()
    x = g.input("x", (8,), "float32")
    total = g.state("total", (8,), "float32", np.ones(8, np.float32))
    log = g.host_buffer("log", (2, 8), "float32")
    with g.card(3):  # and card 1 is idle
        a = x + total
    with g.card(0):
        b = a * g.receive("factors", (8,), "float32")
        log.write(1, b[None])
    with g.card(2):
        c = b - total + a
        g.send("seen", c)
    with g.card(3):
        g.output("y", c + a)
    g.update(total, c)

    with ipu.Pipeline(g, tiles=1, cards=4).load() as session:
        value = np.arange(8, dtype=np.float32)
        state = np.ones(8)
        for factor in (2, 3):
            outputs = session.run({"x": value}, streams={"factors": [np.full(8, factor, np.float32)]})
            a = value + state
            state = a * factor - state + a
            assert_array_equal(outputs["y"], state + a)
            assert_array_equal(outputs["seen"], [state])
            assert_array_equal(session.buffers["log"][1], a * factor)


def test_a_model_that_does_not_fit_is_told_how_many_cards_it_needs(rng):
    stack = weights(20, 128)
    g = residual_net(stack, "repeat")
    with pytest.raises(ipu.Error, match="use cards=3") as refusal:
        ipu.Pipeline(g, tiles=1).package.compute()
    assert refusal.value.cards == 3
    with pytest.raises(ipu.Error, match=r"(?s)part of the graph on card \d does not fit.*use cards=3"):
        ipu.Pipeline(g, tiles=1, cards=2).package.compute()
    assert ipu.Pipeline(g, {"x": rng.standard_normal((4, 128), np.float32)}, tiles=1, cards=3).run().check.passed


def assert_released(session):
    assert not any(runner.session._running._card.is_attached for runner in session._runners.values())
    with pytest.raises(ipu.Error, match="this session is closed"):
        session.run(inputs_with(0))


def test_a_fault_names_its_card_after_the_earlier_results():
    session = ipu.Pipeline(two_cards(lambda g, x, i: ops.take(x, i, 0)), tiles=2, cards=2).load()
    results = session.map(map(inputs_with, [1, 2, 99, 3, 4]))
    assert [outputs["y"].item() for outputs in itertools.islice(results, 2)] == [2, 4]
    with pytest.raises(OperationError, match=r"test_running.py:\d+: take_0: on card 1, index 99") as fault:
        next(results)
    assert fault.value.card == 1
    assert_released(session)


def spinning(g, x, i):
    return g.while_loop(lambda x: i[0] > 0, lambda x: [x + 1], [x])[0]


def test_a_card_that_hangs_is_named():
    session = ipu.Pipeline(two_cards(spinning), tiles=2, cards=2).load()
    with pytest.raises(ipu.Error, match=r"^card 1: timeout"):
        session.run(inputs_with(1), timeout=1e-4)
    assert_released(session)


def test_ctrl_c_releases_all_the_cards(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    session = ipu.Pipeline(two_cards(spinning), tiles=2, cards=2).load()
    machine = session._runners[1].session._running._card.machine
    idle = machine.now

    def interrupt():
        while machine.now < idle + 200_000:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(inputs_with(1), timeout=1)
    assert_released(session)


def test_a_run_without_stamps_has_no_times(rng):
    inputs = {"x": rng.standard_normal((4, 32), np.float32)}
    result = ipu.Pipeline(residual_net(STACK[:2]), inputs, tiles=1, cards=2, profiling="off").run()
    assert result.check.passed
    assert (result.cycles, result.modelled_seconds) == (None, None)
    assert result.profile.activities.empty


@pytest.mark.slow
def test_two_cards_fold_their_own_batch_norms_into_one_filter(rng):
    g = ipu.Graph()
    x = g.input("x", (1, 4, 6, 6), "float32")
    filters = g.parameter("filters", rng.standard_normal((4, 4, 3, 3), np.float32))
    for card in range(2):
        with g.card(card):
            statistics = [g.parameter(f"{name}{card}", 1 + rng.random(4, np.float32)) for name in "mvgb"]
            x = ops.batch_norm(ops.conv2d(x, filters, padding=1), *statistics)
    g.output("y", x)
    assert ipu.Pipeline(g, {"x": rng.standard_normal((1, 4, 6, 6), np.float32)}, tiles=2, cards=2).run().check.passed


@pytest.mark.slow
def test_smollm2_of_1_7_billion_weights_on_five_cards(project):
    transformers = pytest.importorskip("transformers")
    import torch

    name = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    text = "The capital of France is the city of"
    assert "use --cards 5" in project.ipuflow("generate", name, text, status=1).stderr
    tokens = json.loads(project.ipuflow("generate", name, text, "--tokens=4", "--cards=5", "--json").stdout)["tokens"]
    prompt = transformers.AutoTokenizer.from_pretrained(name)(text).input_ids
    module = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        logits = module(torch.tensor([prompt + tokens[:-1]])).logits[0, -4:].numpy()
    assert (logits.max(axis=1) - logits[range(4), tokens]).max() <= 0.25


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_steps_that_are_pinned_at_random_give_what_numpy_does(seed):
    """Values go back and forth between the cards, through states, loops and collectives."""
    rng = np.random.default_rng(seed)
    g = ipu.Graph()
    states = [g.state(f"state{number}", (3, 8), "float32", STACK[number, :3, :8]) for number in range(2)]
    values = [g.input("x", (3, 8), "float32"), *states]
    stack = g.parameter("stack", STACK[:3, :8, :8])
    steps = [
        lambda a, b: ops.tanh(a @ stack[0]) - b,
        lambda a, b: g.scan(lambda x, w: ([ops.tanh(x @ w) + b], []), [a], [stack])[0][0],
        lambda a, b: g.cond(a.sum() > 0, lambda: [a * b], lambda: [b])[0],
        lambda a, b: ops.all_reduce(a, "mean") + b,
    ]
    for _ in range(8):
        a, b = (values[position] for position in (-1, rng.integers(len(values))))
        with g.card(int(rng.integers(3))) if rng.random() < 0.7 else contextlib.nullcontext():
            values.append(steps[rng.integers(len(steps))](a, b))
    for state in states:
        g.update(state, values[rng.integers(len(values))])
    g.output("y", values[-1])
    replicas = 2 if seed % 2 else None
    x = rng.standard_normal((2, 3, 8) if replicas else (3, 8), np.float32)
    assert ipu.Pipeline(g, {"x": x}, tiles=1, cards=3, replicas=replicas).run().check.passed


def test_a_profile_has_its_cycles_though_the_first_card_is_idle():
    g = ipu.Graph()
    with g.card(1):
        g.output("y", g.input("x", (4,), "float32") + 1)
    result = ipu.Pipeline(g, {"x": np.ones(4, np.float32)}, tiles=1, cards=2).run()
    assert repr(result.profile) == f"<profile: {result.cycles:,} simulated cycles on 2 cards of 1 tile>"
