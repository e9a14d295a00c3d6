"""RNN, GRU and LSTM. ONNX stacks the weights of the two directions, and orders the gates otherwise than PyTorch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import Either, Rules, Site

RULES = Rules()

_GATE_ORDERS = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}  # ONNX's number for each of PyTorch's gates
_PEEPHOLE_ORDER = [0, 2, 1]
_USUAL_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# Each function, and the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "elu": (ops.elu, (1.0,)),
    "hardsigmoid": (ops.hardsigmoid, (0.2, 0.5)),
    "leakyrelu": (ops.leaky_relu, (0.01,)),
    "relu": (ops.relu, ()),
    "scaledtanh": (lambda x, alpha, beta: ops.tanh(x * beta) * alpha, (1.0, 1.0)),
    "sigmoid": (ops.sigmoid, ()),
    "softplus": (ops.softplus, ()),
    "softsign": (ops.softsign, ()),
    "tanh": (ops.tanh, ()),
    "thresholdedrelu": (lambda x, alpha: ops.where(x > alpha, x, 0), (1.0,)),
}


def _activate(function: Callable[..., Tensor], settings: list[float], clip: float | None, x: Tensor) -> Tensor:
    return function(x if clip is None else ops.clip(x, -clip, clip), *settings)


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], clips: Sequence[float | None]
) -> list[Callable[[Tensor], Tensor]]:
    """The alphas and the betas go in turn to those functions that take one."""
    supplies = iter(alphas), iter(betas)
    functions: list[Callable[[Tensor], Tensor]] = []
    for name, clip in zip(names, clips, strict=False):
        require(name.lower() in _ACTIVATIONS, f'its activation "{name}" is not supported')
        function, defaults = _ACTIVATIONS[name.lower()]
        settings = [next(supply, default) for supply, default in zip(supplies, defaults, strict=False)]
        functions.append(partial(_activate, function, settings, clip))
    return functions


def _reordered(site: Site, label: str, values: Any, order: list[int]) -> Tensor:
    """The blocks of rows of an array or a tensor, in another order."""
    require(len(values) % len(order) == 0, f"its {label} must have a block of rows for each gate")
    blocks = values.reshape(len(order), -1)
    return site.tensor(label, (blocks if len(order) == 1 else blocks[order]).reshape(values.shape))


@RULES.define("RNN", "GRU", "LSTM", either=[1, 2, 3, 7])
def _recurrent(
    site: Site,
    x: Tensor,
    weights: Either,
    recurrence: Either,
    biases: Either | None = None,
    lengths: Tensor | None = None,
    first_h: Tensor | None = None,
    first_c: Tensor | None = None,
    peepholes: Either | None = None,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    linear_before_reset: int = 0,
    input_forget: int = 0,
    hidden_size: int = 0,
) -> list[Tensor]:
    require(not input_forget, "input_forget is not supported")
    require(direction in _DIRECTIONS, f'it has no direction "{direction}"')
    reversals = _DIRECTIONS[direction]
    if layout:
        x = ops.moveaxis(x, 0, 1)
        first_h, first_c = (None if first is None else ops.moveaxis(first, 0, 1) for first in (first_h, first_c))
    stacked = [y for y in (weights, recurrence, biases, first_h, first_c, peepholes) if y is not None]
    require(all(y.shape[:1] == (len(reversals),) for y in stacked), "it needs weights and states for each direction")
    require(weights.ndim == recurrence.ndim == 3, "its weights need three axes")

    usual = _USUAL_ACTIVATIONS[site.operator]
    names = activations or usual * len(reversals)
    require(len(names) >= len(usual) * len(reversals), f"it needs {len(usual)} activations for each direction")
    clips = [clip, clip, None][: len(usual)] * len(reversals)  # an LSTM's cell is not clipped
    functions = _activations(names, activation_alpha, activation_beta, clips)
    order = _GATE_ORDERS[site.operator]

    results = []
    for number, reverse in enumerate(reversals):
        layer: dict[str, Any] = {
            "w_ih": _reordered(site, "W", weights[number], order),
            "w_hh": _reordered(site, "R", recurrence[number], order),
            "reverse": reverse,
            "lengths": lengths,
        }
        if biases is not None:
            require(biases.size == 2 * len(reversals) * weights.shape[1], "it needs two biases for each row of weights")
            layer["b_ih"], layer["b_hh"] = (
                _reordered(site, "B", half, order) for half in biases[number].reshape(2, -1)
            )
        h, c = (None if first is None else first[number] for first in (first_h, first_c))
        own = functions[number * len(usual) :][: len(usual)]
        if site.operator == "RNN":
            results.append([*ops.rnn(x, h, nonlinearity=own[0], **layer)])
        elif site.operator == "GRU":
            results.append([*ops.gru(x, h, activations=own, reset_after=bool(linear_before_reset), **layer)])
        else:
            if peepholes is not None:
                layer["peepholes"] = _reordered(site, "P", peepholes[number], _PEEPHOLE_ORDER).reshape(3, -1)
            every_h, last = ops.lstm(x, (h, c), activations=own, **layer)
            results.append([every_h, *last])

    sequences, *states = zip(*results, strict=True)
    every_step = ops.stack(sequences, 1)
    if layout:
        return [ops.moveaxis(every_step, 2, 0), *(ops.stack(state, 1) for state in states)]
    return [every_step, *(ops.stack(state) for state in states)]
