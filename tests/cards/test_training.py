"""Training on replicas and over several cards, against PyTorch with the whole batch."""

import copy

import numpy as np
import pytest
from card_models import layers, weights
from numpy.testing import assert_allclose, assert_array_equal

import ipuflow as ipu
from ipuflow import ops

torch = pytest.importorskip("torch")


def test_replicas_of_several_cards_train_as_one_does_and_resume(rng, tmp_path):
    stack = weights(4, 16)
    g = ipu.Graph()
    x = ops.batch_norm(g.input("x", (3, 16), "float32"), None, None, training=True)
    loss = ops.mean(layers(g, x, stack, "scan") ** 2)
    ipu.optim.Adam(g.parameters.values(), 0.01).minimize(loss, max_norm=0.5)
    g.output("loss", loss)
    batches = [{"x": x} for x in rng.standard_normal((4, 2, 3, 16), np.float32)]

    w = torch.tensor(stack, requires_grad=True)
    optimizer = torch.optim.Adam([w], 0.01)
    expected = []
    for batch in batches:
        x = torch.nn.functional.batch_norm(torch.tensor(batch["x"]).flatten(0, 1), None, None, training=True)
        for matrix in w:
            x = x + torch.tanh(x @ matrix)
        optimizer.zero_grad()
        x.square().mean().backward()
        torch.nn.utils.clip_grad_norm_([w], 0.5)
        optimizer.step()
        expected.append(x.square().mean().item())

    with ipu.Pipeline(g, tiles=1, cards=2, replicas=2).load() as session:
        losses = [outputs["loss"] for outputs in session.map(batches[:2])]
        session.save(tmp_path / "run")
        losses += [session.run(batch)["loss"] for batch in batches[2:]]
        assert_allclose(np.mean(losses, axis=1), expected, rtol=1e-4)
        assert_allclose(session.parameters()["w"], w.detach(), atol=1e-4)
        session.restore(tmp_path / "run")
        assert_array_equal([outputs["loss"] for outputs in session.map(batches[2:])], losses[2:])


@pytest.mark.slow
def test_an_imported_convolutional_net_trains_on_replicas_of_cards_with_its_batch_norms(rng):
    nn = torch.nn
    torch.manual_seed(0)
    stem = [nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.InstanceNorm2d(4), nn.Conv2d(4, 4, 3)]
    module = nn.Sequential(*stem, nn.Flatten(), nn.Linear(16, 3)).train()
    images = rng.standard_normal((3, 3, 2, 2, 6, 6), np.float32)
    labels = rng.integers(3, size=(3, 3, 2), dtype=np.int32)

    g = ipu.from_torch(copy.deepcopy(module), (torch.zeros(2, 2, 6, 6),))
    loss = ops.cross_entropy(g.tensor("output"), g.input("labels", (2,), "int32"))
    ipu.optim.SGD(g.parameters.values(), 0.1, momentum=0.9).minimize(loss)
    optimizer = torch.optim.SGD(module.parameters(), 0.1, momentum=0.9)
    with ipu.Pipeline(g, tiles=2, cards=2, replicas=3).load() as session:
        for x, y in zip(images, labels, strict=True):
            session.run({"input": x, "labels": y})
            optimizer.zero_grad()
            logits = module(torch.tensor(x).flatten(0, 1))
            nn.functional.cross_entropy(logits, torch.tensor(y).flatten().long()).backward()
            optimizer.step()
        trained = session.parameters()
    for name, value in module.state_dict().items():
        if value.is_floating_point():
            assert_allclose(trained[name], value, atol=1e-4, err_msg=name)


@pytest.mark.slow
def test_a_float16_overflow_on_a_frozen_card_skips_the_step_on_every_card(rng):
    g = ipu.Graph()
    x = g.input("x", (4, 16), "float16")
    for card, matrix in enumerate(weights(3, 16).astype(np.float16)):
        with g.card(card):
            x = x @ g.parameter(f"w{card}", matrix * (8 if card == 1 else 1))
    loss = ops.mean(x.astype("float32") ** 2)
    step = ipu.optim.SGD([g.parameters["w0"], g.parameters["w2"]], 1e-4).minimize(loss)
    g.output("skipped", step.skipped)
    batch = {"x": rng.standard_normal((4, 16)).astype(np.float16)}
    with ipu.Pipeline(g, tiles=1, cards=3).load() as session:
        first = session.parameters()
        assert session.run(batch)["skipped"]
        assert all(np.array_equal(value, first[name]) for name, value in session.parameters().items())
        assert not all(outputs["skipped"] for outputs in session.map([batch] * 12))
        changed = [name for name, value in session.parameters().items() if not np.array_equal(value, first[name])]
    assert changed == ["w0", "w2"]


@pytest.mark.slow
def test_gradients_go_back_through_collectives(rng):
    """Each replica gets the gradient of the sum of all the replicas' losses."""
    inputs = {name: rng.standard_normal((2, 2, 5), np.float32) for name in ("x", "weights")}
    g = ipu.Graph()
    x, weights = (g.input(name, (2, 5), "float32") for name in inputs)
    results = [ops.all_gather(x[0], 2), *(ops.reduce_scatter(x, op) for op in ("sum", "mean", "max"))]
    for number, result in enumerate(results):
        g.output(f"{number}", ipu.grad((result * weights).sum(), x))
    found = ipu.Pipeline(g, inputs, tiles=1, replicas=2).run(check=False).outputs

    x = torch.tensor(inputs["x"], requires_grad=True)
    for number, result in enumerate([x[:, 0], x.sum(0)[:, None], x.mean(0)[:, None], x.amax(0)[:, None]]):
        (expected,) = torch.autograd.grad((result * torch.tensor(inputs["weights"])).sum(), x)
        assert_allclose(found[f"{number}"], expected, atol=1e-6)
