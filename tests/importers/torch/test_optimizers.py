"""Ten steps on the chip, against PyTorch's own optimisers."""

import copy

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn

import ipuflow as ipu
from ipuflow import ops

pytestmark = pytest.mark.slow
STEPS = 10


def convolutional_net():
    layers = nn.Conv2d(2, 5, 3, padding=1, bias=False), nn.BatchNorm2d(5), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Conv2d(5, 3, 3), nn.Flatten()), lambda: torch.randn(6, 2, 7, 7)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 12, dropout=0, activation="gelu", batch_first=True)
        self.head = nn.Linear(8, 3)

    def forward(self, input):
        return self.head(self.layer(self.embedding(input)).mean(1))


def transformer():
    return Transformer(), lambda: torch.randint(11, (6, 5))


def as_array(tensor):
    return tensor.numpy().astype(np.float32 if tensor.is_floating_point() else np.int32)


# Adam's eps is above the rounding of a gradient that should be 0, as the keys' bias has, or its sign would decide.
SETTINGS = {"SGD": {"lr": 0.1, "momentum": 0.9}, "Adam": {"lr": 0.01, "eps": 1e-4}, "AdamW": {"lr": 0.01, "eps": 1e-4}}


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("model", [convolutional_net, transformer])
def test_a_module_in_training_mode_learns_as_in_pytorch(model, name):
    torch.manual_seed(0)
    module, new_batch = model()
    trained = copy.deepcopy(module)
    g = ipu.from_torch(module, (new_batch(),))
    loss = ops.cross_entropy(g.tensor("output"), g.input("labels", (6,), "int32"))
    getattr(ipu.optim, name)(g.parameters, **SETTINGS[name]).minimize(loss)
    g.output("loss", loss)

    optimizer = getattr(torch.optim, name)(module.parameters(), **SETTINGS[name])
    with ipu.Pipeline(g, tiles=2).load() as session:
        for _ in range(STEPS):
            x, labels = new_batch(), torch.randint(3, (6,))
            optimizer.zero_grad()
            expected = nn.functional.cross_entropy(module(x), labels)
            expected.backward()
            optimizer.step()
            found = session.run({"input": as_array(x), "labels": as_array(labels)})["loss"]
            assert found == pytest.approx(expected.item(), rel=1e-4)
        trained.load_state_dict({key: torch.from_numpy(value) for key, value in session.parameters().items()})
    for key, expected in module.state_dict().items():
        assert (trained.state_dict()[key] - expected).abs().max() <= 1e-4 * expected.abs().max(), key


CASES = [
    ("SGD", {}, {}),
    ("SGD", {"momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1}, {}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}, {"max_norm": 0.5}),
    ("Adam", {}, {"accumulate": 2, "max_norm": 3.0}),
    ("Adam", {"betas": (0.5, 0.6), "weight_decay": 0.1, "amsgrad": True}, {"loss_scale": 8}),
    ("AdamW", {}, {}),
]


def test_every_setting_and_a_schedule(rng):
    """Each case has two groups of parameters, of which the second has a learning rate of its own."""
    first, bias = rng.normal(size=(3, 2)).astype(np.float32), np.ones(2, np.float32)
    g = ipu.Graph()
    x, rate = g.input("x", (4, 3), "float32"), g.input("rate", (), "float32")
    twins = []
    for case, (name, settings, how) in enumerate(CASES):
        w, b = g.parameter(f"w{case}", first), g.parameter(f"b{case}", bias)
        optimizer = getattr(ipu.optim, name)([{"params": [w]}, {"params": [b], "lr": 0.02}], rate, **settings)
        g.output(f"norm{case}", optimizer.minimize(ops.square(x @ w + b).mean(), **how).gradient_norm)
        w, b = (torch.tensor(array, requires_grad=True) for array in (first, bias))
        twins.append((w, b, getattr(torch.optim, name)([{"params": [w]}, {"params": [b], "lr": 0.02}], **settings)))

    with ipu.Pipeline(g, tiles=1).load() as session:
        for call in range(1, STEPS + 1):
            batch = {"x": rng.normal(size=(4, 3)).astype(np.float32), "rate": np.array(0.1 / call, np.float32)}
            outputs = session.run(batch)
            for case, ((w, b, optimizer), (_, _, how)) in enumerate(zip(twins, CASES, strict=True)):
                (torch.from_numpy(batch["x"]) @ w + b).square().mean().backward()
                if call % how.get("accumulate", 1) == 0:
                    norm = nn.utils.clip_grad_norm_([w, b], how.get("max_norm", np.inf))
                    assert outputs[f"norm{case}"] == pytest.approx(norm.item(), rel=1e-4)
                    optimizer.param_groups[0]["lr"] = 0.1 / call
                    optimizer.step()
                    optimizer.zero_grad()
        found = session.parameters()
    for case, (w, b, _) in enumerate(twins):
        for name, expected in ((f"w{case}", w), (f"b{case}", b)):
            np.testing.assert_allclose(found[name], expected.detach(), atol=1e-5, err_msg=str(CASES[case]))
