"""`from_torch`: names, places, what changes in place, and refusals."""

import inspect
import re
from collections import namedtuple

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from onnx_models import operators, with_numpy
from torch import nn
from torch.nn import functional
from torch_modules import Function, compared, cosine

import ipuflow as ipu

FILE = "test_from_torch.py"


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{FILE}:{first + next(number for number, line in enumerate(lines) if text in line)}"


def names_of(graph, kind):
    return [node.name for node in graph.traced().computation.nodes if node.op == kind]


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 8)
        self.layers = nn.ModuleList([nn.Sequential(nn.Linear(8, 8), nn.GELU()), nn.LayerNorm(8)])
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.embedding.weight
        self.unused = nn.Parameter(torch.ones(3))

    def forward(self, ids, scale=1.0, *, extra=None, **more):
        x = self.embedding(ids) * scale + extra[1] + more["shift"]
        for layer in self.layers:
            x = layer(x)
        with torch.no_grad():
            x = x.cos()
        return {"logits": self.head(x), "states": (x, None, x + 1), "note": "text"}


def test_names_scopes_and_lines_are_the_modules():
    module = Tied()
    ids, extra = torch.tensor([[1, 4, 10]]), torch.randn(8)
    keywords = {"extra": [extra, extra], "shift": torch.randn(3, 1)}
    graph = ipu.from_torch(module, (ids, 2.0), keywords)

    assert names_of(graph, "input") == ["ids", "extra_0", "extra_1", "shift"]
    assert names_of(graph, "output") == ["logits", "states_0", "states_2"]
    assert list(graph.parameters) == [name for name, _ in module.named_parameters()]
    traced = graph.traced()
    labels = {node.operation: label for node, label in zip(traced.computation.nodes, traced.node_labels, strict=True)}
    assert [labels[name].scope for name in ("matmul_0", "gelu_0", "matmul_1")] == ["layers.0.0", "layers.0.1", "head"]
    for operation, text in {"gelu_0": "layer(x)", "cos_0": "x.cos()", "matmul_1": "self.head"}.items():
        assert labels[operation].source.endswith(line_of(Tied.forward, text))

    keywords["extra"] = [extra, -extra]  # the examples were one tensor, and the inputs are two
    inputs = {"ids": ids, "extra_0": extra, "extra_1": -extra, "shift": keywords["shift"]}
    result = ipu.Pipeline(graph, {name: tensor.numpy() for name, tensor in inputs.items()}, tiles=4).run()
    assert result.check.passed
    np.testing.assert_allclose(result.outputs["logits"], module(ids, 2.0, **keywords)["logits"].detach(), atol=1e-4)
    assert "layers.0.0" in set(result.profile.operations.scope)


def test_a_lone_result_and_a_tuple_are_named_output():
    pair = namedtuple("Pair", "low high")
    assert names_of(ipu.from_torch(nn.ReLU(), torch.ones(2)), "output") == ["output"]
    both = ipu.from_torch(Function(lambda x: pair(x, x + 1)), [np.ones(2, np.float32)])
    assert names_of(both, "output") == ["output_0", "output_1"]


def test_names_that_clash_stay_apart():
    class Clashing(nn.Linear):
        def forward(self, x, x_0, weight):
            return {"bias": x[0] - x_0 * weight + self.bias, "x_0": x_0 @ self.weight}

    graph = compared(Clashing(3, 3), [torch.randn(3)], torch.randn(3), torch.randn(3))
    assert names_of(graph, "input") + names_of(graph, "output") == ["x_0", "x_0#2", "weight", "bias", "x_0#3"]


def test_layers_stay_whole():
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution = nn.Conv2d(2, 4, 3)
            self.norm = nn.RMSNorm(16)
            self.encoder = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)

        def forward(self, x):
            return self.encoder(self.norm(self.convolution(x).flatten(2))).softmax(-1).log_softmax(1)

    counts = operators(compared(Layers().eval(), torch.randn(2, 2, 6, 6)))
    whole = ["conv2d", "rms_norm", "attention", "gelu", "softmax", "log_softmax", "layer_norm"]
    assert [counts[name] for name in whole] == [1, 1, 1, 1, 1, 1, 2]
    assert not {"exp", "erf", "rsqrt"} & set(counts)


def test_views_see_what_is_written_in_place():
    def function(x, positions):
        y = x.clone()
        rows = y.view(4, 6)
        column = rows.t()[1]
        column.mul_(3)
        rows[::2, 2:5] += 1
        rows.diagonal().zero_()
        rows[positions, 0] = -1.0
        y[y > 1] = 7
        x.add_(y)
        fresh = torch.zeros(3, 6)
        fresh[1:] = rows[:2]
        return y, column, x[1], fresh, y.as_strided((2, 2), (5, 1), 3)

    compared(function, torch.randn(24), torch.tensor([3, 0]), tiles=3)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))
        self.register_buffer("calls", torch.tensor(0))
        self.last = torch.zeros(4, 3)
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x):
        self.total.add_(x[0])
        self.calls = self.calls + 1
        change = x - self.last
        self.last = x
        return self.norm(change) + self.total * self.calls + self.norm.running_var


def test_buffers_that_change_are_states():
    module = nn.Sequential(Counter())
    graph = ipu.from_torch(module, (torch.zeros(4, 3),))
    assert module[0].calls == 0  # importing changes nothing
    with ipu.Pipeline(graph, tiles=2).load() as session:
        for x in torch.randn(3, 4, 3):
            np.testing.assert_allclose(session.run({"input": x.numpy()})["output"], module(x).detach(), atol=1e-4)


def test_constants_are_computed_once_and_as_pytorch_does():
    chosen = torch.tensor([True, False, False, True, True])

    def function(q):
        buckets = (torch.log(torch.arange(8, 13) / 8 * 2) / np.log(16) * 8).long()
        mask = torch.ones(5, 5, dtype=torch.bool).tril()
        q = torch.cat([torch.empty(0), q + buckets[:, None]], -2)
        return functional.scaled_dot_product_attention(q, q, q, mask)[:, chosen].flatten(1) * torch.ones_like(q).sum()

    graph = compared(function, torch.randn(2, 5, 4))
    assert "log" not in operators(graph)
    assert [tensor.size for tensor in graph.parameters.values()] == [5]
    assert "causal=True" in str(graph)


class Reading(nn.Module):
    """Python reads a tensor, after `spoil` has had the chance to make that depend on more than constants."""

    def __init__(self, spoil=lambda module, sizes, x: None):
        super().__init__()
        self.register_buffer("limit", torch.tensor(2))
        self.register_buffer("calls", torch.tensor(0))
        self.spoil = spoil

    def forward(self, x):
        self.calls += 1
        sizes = torch.arange(len(x)) + torch.ones_like(x)
        sizes[1:] *= self.limit
        self.spoil(self, sizes, x)
        return x[: int(sizes[1])] * 2 if sizes.max() > self.limit else x


def test_python_may_read_what_depends_only_on_constants():
    assert compared(Reading(), torch.randn(6)).tensor("output").shape == (4,)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda module, sizes, x: sizes[:2].add_(x[0]),
        lambda module, sizes, x: sizes.view_as(x).copy_(x),
        lambda module, sizes, x: sizes.uniform_(),
        lambda module, sizes, x: sizes.add_(module.calls),
        lambda module, sizes, x: module.limit.add_(1),
    ],
)
def test_python_may_not_read_what_can_change(spoil):
    with pytest.raises(ipu.Error, match="Python needs the value"):
        ipu.from_torch(Reading(spoil), (torch.randn(6),))


@pytest.mark.slow
def test_branches_loops_and_numbers_from_tensors():
    def function(x, n):
        x = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, (x,))
        _, x = torch.while_loop(lambda i, x: i < n, lambda i, x: (i + 1, x * 0.5 + 1), (torch.tensor(0), x))
        return x * (n.item() + 1), x[n]

    graph = compared(function, torch.rand(4, 3), torch.tensor(2), tiles=2)
    x = -torch.rand(4, 3)
    outputs = with_numpy(graph, {"x_0": x.numpy(), "x_1": np.array(1)})
    np.testing.assert_allclose(outputs["output_0"], (x + 1) * 2, atol=1e-6)


def test_complex_values_inside_a_model():
    turns = torch.polar(torch.ones(4), torch.arange(4.0))

    def function(x):
        spectrum = torch.stft(x, 16, 4, window=torch.hann_window(16), return_complex=True)
        turned = torch.view_as_complex(x.reshape(-1, 4, 2)) * turns + 1j
        filtered = torch.fft.irfft2(torch.fft.rfft2(x, norm="ortho").conj() / 2)
        return (
            spectrum.abs() ** 2,
            torch.view_as_real(turned),
            filtered,
            torch.fft.ifft(torch.cat([turned, turned])).imag,
        )

    compared(function, torch.randn(3, 40))


def test_integers_wrap_or_are_errors_as_in_pytorch():
    def function(long, byte, divisor, index):
        return long * 1000, byte * 7 + 200, long.to(torch.int8), long // divisor, long.index_select(0, index)

    good = [torch.tensor([-300, 5, 2_000_000]), torch.tensor([3, 250], dtype=torch.uint8), *torch.tensor([[7], [2]])]
    pipeline = ipu.Pipeline(compared(function, *good, tiles=2), tiles=2)
    inputs = {f"x_{number}": tensor.numpy() for number, tensor in enumerate(good)}
    for name, value, cause in [("x_0", [0, 0, 3_000_000], "int32"), ("x_2", [0], "zero"), ("x_3", [-1], "range")]:
        with pipeline.load() as session, pytest.raises(ipu.Error, match=cause) as raised:
            session.run(inputs | {name: np.array(value)})
        assert "torch_modules.py:" in str(raised.value)


@pytest.mark.slow
def test_random_numbers_have_pytorchs_distributions():
    def function(x):
        return functional.dropout(x, 0.25), torch.randn_like(x) * 2, torch.randint(3, 7, x.shape), torch.randperm(50)

    graph = ipu.from_torch(Function(function), (torch.ones(4000),))
    outputs = ipu.Pipeline(graph, {"x_0": np.ones(4000, np.float32)}, tiles=2).run(check=False).outputs
    kept, normal, whole, order = (outputs[f"output_{number}"] for number in range(4))
    np.testing.assert_allclose(np.unique(kept), [0, 4 / 3], 1e-6)
    assert [kept.mean(), normal.std(), whole.mean()] == pytest.approx([1, 2, 4.5], rel=0.05)
    assert set(whole) == {3, 4, 5, 6}
    assert sorted(order) == list(range(50)) != list(order)


@pytest.mark.parametrize(
    ("own", "asked", "held"),
    [
        (torch.float16, None, "float16"),
        (torch.float16, torch.float32, "float32"),
        (torch.bfloat16, None, "float32"),
        (torch.float64, "float16", "float16"),
    ],
)
def test_precision(own, asked, held):
    module, x = nn.Linear(16, 8).to(own), torch.randn(4, 16).to(own)
    graph = ipu.from_torch(module, (x,), dtype=asked)
    assert graph.parameters["weight"].dtype == held
    assert cosine(with_numpy(graph, {"input": x.float().numpy()})["output"], module(x).detach().float()) > 0.9999


class Awkward(nn.Module):
    def forward(self, x):
        values = torch.linalg.inv(x[:, :3])
        return x[x > 0].sum() + values.mode().values


class Whole(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.ModuleList([nn.Sequential(nn.Linear(4, 4), nn.ReLU())])
        self.tail = nn.Sequential(nn.Tanh(), Awkward())

    def forward(self, x):
        return self.tail(self.body[0](x)).digamma()


def test_one_error_lists_everything_and_its_advice_works():
    module, x = Whole(), torch.randn(3, 4)
    with pytest.raises(ipu.Error) as raised:
        ipu.from_torch(module, (x,))
    text = str(raised.value)
    places = dict(re.findall(r"^  (\S+).*\n    at .*?(test_from_torch.*)", text, re.MULTILINE))
    assert places["linalg_inv"] == line_of(Awkward.forward, "inv") + " in tail.1"
    assert places["__getitem__"] == places["mode:"] == line_of(Awkward.forward, "mode") + " in tail.1"
    assert places["digamma:"] == line_of(Whole.forward, "digamma")
    assert "mask with torch.where" in text

    parts = text.rpartition("as they are: ")[2].split(", ")
    assert parts == ["body.0", "tail.0"]
    for part in parts:
        compared(module.get_submodule(part), x)


class Branching(nn.Module):
    def forward(self, x):
        return x + 1 if x.sum() > 0 else x


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((torch.relu, (torch.ones(2),)), {}, "needs a torch.nn.Module"),
        ((nn.ReLU(),), {}, r"do not fit ReLU.forward\(input\)"),
        ((nn.ReLU(), {"input": torch.ones(2)}), {}, "a tuple of arguments"),
        ((nn.ReLU(), (torch.ones(2),)), {"dtype": "int8"}, 'dtype must be "float16" or "float32"'),
        ((nn.Linear(3, 3), (torch.ones(2),)), {}, "cannot trace this: RuntimeError"),
        ((nn.ReLU(), (torch.ones(0),)), {}, "returns no tensor"),
        ((nn.Identity(), (torch.ones(2, dtype=torch.cfloat),)), {}, "cannot be complex; use torch.view_as_real"),
        ((nn.Linear(2, 2, device="meta"), (torch.ones(2, device="meta"),)), {}, "load the weights first"),
        ((Branching(), (torch.ones(2),)), {}, line_of(Branching.forward, "if") + ": .* torch.cond"),
    ],
)
def test_bad_arguments(arguments, keywords, message):
    with pytest.raises(ipu.Error, match=message) as raised:
        ipu.from_torch(*arguments, **keywords)
    assert FILE in str(raised.value)


def test_narrow_types_are_held_as_they_are():
    def function(x, table, rows, codes):
        narrowed = x.to(torch.float8_e4m3fnuz), x.to(torch.float8_e5m2fnuz).t()
        return *narrowed, table[rows] * 3, table.to(torch.uint16), codes.float() * 2

    x = torch.tensor([[1.06251, -247.9, 248.0], [-1e9, 61439.0, 1e-9]])
    table = torch.arange(-120, 120, 20, dtype=torch.int8).reshape(4, 3)
    args = x, table, torch.tensor([3, 0]), torch.arange(256, dtype=torch.uint8).view(torch.float8_e5m2fnuz)
    results = torch.compile(function, backend="ipuflow", options={"tiles": 1})(*args)
    for actual, expected in zip(results, function(*args), strict=True):
        assert actual.dtype == expected.dtype
        np.testing.assert_array_equal(actual.float(), expected.float())
    graph = ipu.from_torch(Function(function), args)
    assert [graph.tensor(name).dtype.itemsize for name in ("x_1", "x_3", "output_0", "output_2")] == [1] * 4
