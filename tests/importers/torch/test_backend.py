"""`torch.compile(module, backend="ipuflow")`."""

import subprocess
import sys

import fake_kernel
import pytest

torch = pytest.importorskip("torch")

from torch import nn
from torch.testing import assert_close

import ipuflow as ipu
from ipuflow.importers.torch import compiled as compiled_calls
from ipuflow.session import Session


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def loads(monkeypatch):
    """The sessions that have been loaded."""
    sessions = []
    start = Session.__init__

    def noting(session, *arguments):
        sessions.append(session)
        start(session, *arguments)

    monkeypatch.setattr(Session, "__init__", noting)
    return sessions


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="ipuflow", dynamic=dynamic, options={"tiles": 2} | options)


@pytest.mark.slow
def test_it_needs_no_import_of_ours():
    program = """
import torch
run = torch.compile(torch.nn.ReLU(), backend="ipuflow", options={"tiles": 1})
print(run(torch.tensor([-1.0, 2.0])).tolist())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[0.0, 2.0]\n", "")


def test_it_loads_once_and_follows_weights_and_shapes(loads, tmp_path):
    module = nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4)).eval()
    run = compiled(module, cache=tmp_path)
    for x in torch.randn(3, 5, 8):
        assert_close(run(x), module(x))
    assert len(loads) == 1
    assert loads[0].cycles > 0

    for change in (
        lambda: module[0].weight.data.mul_(2),
        lambda: module[1].running_mean.numpy().fill(0.5),
        lambda: setattr(module[0], "bias", nn.Parameter(torch.ones(4))),
    ):
        change()
        assert_close(run(x), module(x))
    assert len(loads) == 4
    assert all(session._package.tiles == loads[0]._package.tiles for session in loads)

    assert_close(run(x[:2]), module(x[:2]))
    assert_close(run(x), module(x))
    assert len(loads) == 5


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.slow
def test_more_shapes_than_pytorch_would_compile_still_run_on_the_chip(loads, dynamic):
    run = compiled(lambda x: x * x.shape[0], dynamic)
    with torch._dynamo.config.patch(recompile_limit=1):
        for size in (2, 3):
            assert run(torch.arange(size)).tolist() == [size * number for number in range(size)]
    assert len(loads) == 2


def test_results_have_pytorchs_types_strides_and_sharing():
    def function(x, counts):
        counts[1:] += 2
        y = x.t() * 2
        return {"y": y, "row": y[0], "view": counts[2:], "wide": y[:1].expand(4, 2), "half": x.bfloat16(), "n": 3}

    x, counts = torch.randn(2, 3).double(), torch.arange(4)
    expected = function(x, expected_counts := counts.clone())
    results = compiled(function)(x, counts)
    assert_close(results, expected, check_stride=True, rtol=1e-6, atol=1e-6)
    assert_close(counts, expected_counts)
    results["row"].zero_()
    results["view"].zero_()
    assert not results["y"][0].any()
    assert counts.tolist() == [0, 3, 0, 0]
    with pytest.raises(ipu.Error, match="shares its memory"):
        compiled(lambda a, b: a.add_(1) + b)(x[0], x[0, :])


def test_the_module_sees_the_buffers_that_change(loads):
    module, twin = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
    run = compiled(module)
    for x in torch.randn(2, 6, 3):
        assert_close(run(x), twin(x))
    assert_close(module.state_dict(), twin.state_dict())
    assert len(loads) == 1


@pytest.mark.slow
def test_python_may_branch_between_graphs(loads):
    def function(x):
        if x.sum() > 0:
            return x.sin() * x.max().item()
        return x * 2

    run = compiled(function, check=True)
    for x in (torch.rand(5), -torch.rand(5)):
        assert_close(run(x), function(x))
    assert len(loads) >= 3


@pytest.mark.slow
def test_a_recurrent_layer_runs_on_the_chip(loads):
    module, x = nn.GRU(4, 6), torch.randn(3, 2, 4)
    assert_close(compiled(module, dtype="float16")(x), module(x), rtol=0, atol=2e-3)
    assert len(loads) == 1


@pytest.mark.slow
def test_pytorchs_own_transformer_with_a_mask(loads):
    module, x = nn.Transformer(8, 2, 1, 1, 16, batch_first=True).eval(), torch.randn(2, 5, 8)
    mask = nn.Transformer.generate_square_subsequent_mask(5)
    with torch.no_grad():
        assert_close(compiled(module)(x, x, tgt_mask=mask), module(x, x, tgt_mask=mask))
    assert len(loads) == 1
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_module_is_cut_over_cards_and_takes_them_from_the_last_one(monkeypatch, tmp_path):
    kernels = fake_kernel.several(monkeypatch, ["/dev/ipu0", "/dev/ipu1"])
    files = fake_kernel.write_sdk(tmp_path)
    module = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4))
    x = torch.randn(3, 8)
    assert_close(compiled(module, cards=2, device="/dev/ipu0,/dev/ipu1", **files)(x), module(x))
    assert [kernel.is_open for kernel in kernels] == [True, True]
    assert_close(compiled(lambda x: -x, device="/dev/ipu1", **files)(x), -x)
    assert [kernel.opened for kernel in kernels] == [1, 2]
    for call in compiled_calls._on_cards.values():
        call.unload()


def test_a_complex_buffer_is_compared_like_any_other(loads):
    class Rotary(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("turns", torch.polar(torch.ones(2).double(), torch.arange(2.0).double()))

        def forward(self, x):
            return torch.view_as_real(torch.view_as_complex(x) * self.turns)

    module = Rotary()
    run = compiled(module)
    for x in torch.randn(2, 2, 2).double():
        assert_close(run(x), module(x), rtol=1e-6, atol=1e-6)
    assert len(loads) == 1


def test_nothing_runs_on_the_host():
    def unsupported(x):
        return x.nonzero().sum() + x.digamma()

    @torch.compiler.disable
    def hidden(x):
        return x.cos()

    with pytest.raises(ipu.Error, match=r"(?s)digamma.*test_backend.py:\d+.*nonzero.*test_backend.py:\d+"):
        compiled(unsupported)(torch.ones(3))
    with pytest.raises(ipu.Error, match=r"test_backend.py:\d+: .* cos .* on the host"):
        compiled(lambda x: hidden(x) + 1)(torch.ones(3))
    assert torch.compile(lambda x: hidden(x) + 1, backend="eager")(torch.zeros(1)).item() == 2  # others may


def test_a_backward_pass_is_an_error():
    result = compiled(nn.Linear(2, 2))(torch.ones(2))
    with pytest.raises(ipu.Error, match="no gradients"):
        result.relu_().sum().backward()


def test_an_unknown_option_is_named():
    with pytest.raises(ipu.Error, match=r"test_backend.py:\d+: .* no option 'tile'; it has dtype, partials, tiles"):
        compiled(nn.ReLU(), tile=3)(torch.ones(2))
    with pytest.raises(ipu.Error, match=r"test_backend.py:\d+: cards must be a whole number"):
        compiled(nn.ReLU(), cards="2")(torch.ones(2))
