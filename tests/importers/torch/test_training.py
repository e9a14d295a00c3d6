"""What a module says about its gradients carries over to `ipu.grad`, and to the optimisers."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn

import ipuflow as ipu
from ipuflow.ir.evaluate import evaluate


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.round()

    @staticmethod
    def backward(context, gradient):
        return -gradient


class Stops(nn.Module):
    def __init__(self, reverses=False):
        super().__init__()
        self.table = nn.Embedding(5, 4, padding_idx=2)
        self.dense = nn.Linear(4, 4)
        self.reverses = reverses

    def forward(self, tokens):
        x = self.dense(self.table(tokens))
        with torch.no_grad():
            constant = x.sin().exp()
        x = x * x.detach() + constant * x + x.clamp(-0.1, 0.1).round().max(1)[0].sum() + x.max(1)[0].sum()
        return (Reversal.apply(x) if self.reverses else x).sum()


TOKENS = torch.tensor([1, 2, 4, 2, 1])


def test_detach_no_grad_and_padding_stop_gradients_as_in_pytorch():
    module = Stops()
    module(TOKENS).backward()
    g = ipu.from_torch(module, (TOKENS,))
    for name, gradient in ipu.grad(g.tensor("output"), g.parameters).items():
        g.output(f"by {name}", gradient)
    traced = g.traced()
    results = evaluate(traced.computation, {"tokens": TOKENS.numpy().astype(np.int32), **traced.parameters})
    for name, parameter in module.named_parameters():
        np.testing.assert_allclose(results[f"by {name}"].array, parameter.grad, rtol=1e-4, atol=1e-6, err_msg=name)


def test_a_gradient_through_an_autograd_function_is_refused():
    g = ipu.from_torch(Stops(reverses=True), (TOKENS,))
    with pytest.raises(ipu.Error, match=r"test_training.py:\d+: .*torch.autograd.Function"):
        ipu.grad(g.tensor("output"), g.parameters)


@pytest.mark.parametrize("is_bare", [False, True])
def test_a_gradient_never_flows_where_set_grad_enabled_stops_it(is_bare):
    class Switching(nn.Linear):
        def forward(self, x):
            if is_bare:
                torch.set_grad_enabled(False)
                scale = self.bias * 2
                torch.set_grad_enabled(True)
            else:
                with torch.set_grad_enabled(False):
                    scale = self.bias * 2
            return (x * scale + self.bias).sum()

    g = ipu.from_torch(Switching(2, 2), (torch.ones(2),))
    if is_bare:
        with pytest.raises(ipu.Error, match=r"test_training.py:\d+: .*with torch.no_grad"):
            ipu.grad(g.tensor("output"), g.parameters["bias"])
    else:
        g.output("gradient", ipu.grad(g.tensor("output"), g.parameters["bias"]))
        traced = g.traced()
        results = evaluate(traced.computation, {"x": np.ones(2, np.float32), **traced.parameters})
        assert results["gradient"].array.tolist() == [1, 1]


def test_buffers_and_frozen_parameters_are_not_trained():
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)).eval()
    module[0].weight.requires_grad = False
    g = ipu.from_torch(module, (torch.ones(2, 3),))
    ipu.optim.SGD(g.parameters).minimize(g.tensor("output").sum())
    trained = {node.name for node in g.traced().computation.nodes if node.op == "state"}
    assert trained - {"optimizer 0: steps"} == {"0.bias", "1.weight", "1.bias", "2.weight", "2.bias"}


def test_a_parameter_added_to_an_imported_module_is_listed_with_its_own():
    g = ipu.from_torch(nn.Linear(2, 2), (torch.ones(1, 2),))
    ipu.optim.SGD(g.parameters).minimize((g.tensor("output") @ g.parameter("head", np.ones((2, 1), "f4"))).sum())
    assert list(g.traced().listed_parameters()) == ["weight", "bias", "head"]


def test_an_unread_buffer_may_be_of_any_type():
    module = nn.Linear(2, 2)
    module.register_buffer("counts", torch.ones(2, dtype=torch.uint32))
    module.register_buffer("codes", torch.zeros(2, dtype=torch.float8_e4m3fn))
    module.register_buffer("absent", torch.zeros(2, device="meta"))
    assert list(ipu.from_torch(module, (torch.ones(1, 2),)).traced().listed_parameters()) == [
        "weight",
        "bias",
        "counts",
    ]


def test_a_quantised_module_lists_the_parameters_that_it_has_now():
    module = nn.Sequential(nn.Conv2d(32, 32, 1), nn.BatchNorm2d(32)).eval()
    x = torch.randn(1, 32, 2, 2)
    traced = ipu.quantize(ipu.from_torch(module, (x,)), "float8", "float8", calibration=[{"input": x.numpy()}]).traced()
    assert "1.weight" not in traced.parameters
    assert traced.listed_parameters().keys() == traced.parameters.keys()


def test_attention_and_recurrent_layers_keep_their_dropout_in_training_mode():
    x = torch.ones(3, 2, 4)
    for module, draws in ((nn.TransformerEncoderLayer(4, 2, 8), 4), (nn.GRU(4, 4, 2, dropout=0.5), 1)):
        assert str(ipu.from_torch(module, (x,))).count("= uniform(") == draws
