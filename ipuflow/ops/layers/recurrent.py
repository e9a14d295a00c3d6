"""Recurrent layers, as loops on the tiles. Each is one layer in one direction, with PyTorch's weights.

x is (steps, batch, features). Its product with the weights is made for all steps at once, before the loop. The gates,
and an LSTM's cell, are FP32.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.loops import counted_loop
from ipuflow.ir.types import Shape
from ipuflow.ops.activations import relu
from ipuflow.ops.arguments import check_choice
from ipuflow.ops.arrays.arranging import flip, split
from ipuflow.ops.creation import iota
from ipuflow.ops.elementwise import where
from ipuflow.ops.movement import reshape
from ipuflow.ops.operands import checked_tensor, constant, converted, operands
from ipuflow.ops.operator import operator
from ipuflow.ops.products import matmul
from ipuflow.ops.ufuncs import add, less, multiply, sigmoid, subtract, tanh

Activation: TypeAlias = Callable[[Any], Any]


def _require_shapes(op: str, **wanted: tuple[Any, Shape]) -> None:
    for name, (tensor, shape) in wanted.items():
        if tensor is not None and checked_tensor(op, tensor).shape != shape:
            raise graph_error(f"{op} needs {name} of shape {shape} to go with its x and w_hh, not {tensor.shape}")


def _checked_layer(
    op: str, gates: int, x: V, w_ih: V, w_hh: V, b_ih: V | None, b_hh: V | None, lengths: V | None
) -> tuple[V, V, V]:
    """x and the weights, in one dtype."""
    x, w_ih, w_hh = operands(op, x, w_ih, w_hh)
    if x.ndim != 3 or w_hh.ndim != 2 or w_hh.shape[0] % gates:
        raise graph_error(
            f"{op} needs x as (steps, batch, features), and w_hh as ({gates} * hidden, hidden), "
            f"not shapes {x.shape} and {w_hh.shape}"
        )
    rows = w_hh.shape[0]
    _, batch, features = x.shape
    _require_shapes(
        op, w_ih=(w_ih, (rows, features)), b_ih=(b_ih, (rows,)), b_hh=(b_hh, (rows,)), lengths=(lengths, (batch,))
    )
    return x, w_ih, w_hh


def _dense(x: V, weight: V, *biases: V | None) -> V:
    """In float32."""
    result = matmul(converted(x, weight.dtype.name), weight, transpose_b=True, dtype="float32")
    for bias in biases:
        if bias is not None:
            result = add(result, bias)
    return result


def _first_state(op: str, given: V | None, x: V, width: int, dtype: str) -> V:
    shape = (x.shape[1], width)
    _require_shapes(op, state=(given, shape))
    return constant(x.builder, 0, dtype, shape) if given is None else converted(given, dtype)


def _recur(
    step: Callable[..., list[V]], inputs: V, states: list[V], reverse: bool, lengths: V | None
) -> tuple[V, list[V]]:
    """`states = step(row, *states)` for each row of the inputs. It gives the first state of each step, and the last
    states. Beyond a sequence's length its states stand still, and its results are 0."""
    count = inputs.shape[0]
    xs = [inputs]
    if lengths is not None:
        xs.append(less(iota(inputs.builder, count, -3), reshape(lengths, (-1, 1))))

    def body(*arguments: V) -> tuple[list[V], list[V]]:
        old = arguments[: len(states)]
        row, *masks = arguments[len(states) :]
        new = [converted(state, before.dtype.name) for state, before in zip(step(row, *old), old, strict=True)]
        if not masks:
            return new, new[:1]
        (is_running,) = masks
        kept = [where(is_running, state, before) for state, before in zip(new, old, strict=True)]
        return kept, [where(is_running, new[0], 0)]

    last, (results,) = counted_loop(inputs.builder, count, body, states, [flip(x, 0) for x in xs] if reverse else xs)
    return flip(results, 0) if reverse else results, last


@operator()
def rnn(
    x: V,
    hx: V | None,
    w_ih: V,
    w_hh: V,
    b_ih: V | None = None,
    b_hh: V | None = None,
    reverse: bool = False,
    nonlinearity: str | Activation = "tanh",
    *,
    lengths: V | None = None,
) -> tuple[V, V]:
    """h = tanh(x @ w_ih.T + b_ih + h @ w_hh.T + b_hh), for each step of (steps, batch, features). It gives every h,
    and then the last. `nonlinearity` is "tanh", "relu" or a function. `lengths` has the steps of each sequence."""
    x, w_ih, w_hh = _checked_layer("rnn", 1, x, w_ih, w_hh, b_ih, b_hh, lengths)
    width = w_hh.shape[0]
    _require_shapes("rnn", w_hh=(w_hh, (width, width)))
    if callable(nonlinearity):
        activation = nonlinearity
    else:
        check_choice("rnn", "nonlinearity", nonlinearity, "tanh", "relu")
        activation = tanh if nonlinearity == "tanh" else relu

    def step(row: V, h: V) -> list[V]:
        return [activation(add(row, _dense(h, w_hh)))]

    first = _first_state("rnn", hx, x, width, x.dtype.name)
    results, (last,) = _recur(step, _dense(x, w_ih, b_ih, b_hh), [first], reverse, lengths)
    return results, last


@operator()
def gru(
    x: V,
    hx: V | None,
    w_ih: V,
    w_hh: V,
    b_ih: V | None = None,
    b_hh: V | None = None,
    reverse: bool = False,
    *,
    lengths: V | None = None,
    activations: Sequence[Activation] | None = None,
    reset_after: bool = True,
) -> tuple[V, V]:
    """A gated recurrent unit, used like `rnn`. The gates are reset, update and new. `activations` replaces (sigmoid,
    tanh). Without `reset_after`, the reset gate comes before the product with w_hh."""
    x, w_ih, w_hh = _checked_layer("gru", 3, x, w_ih, w_hh, b_ih, b_hh, lengths)
    width = w_hh.shape[0] // 3
    _require_shapes("gru", w_hh=(w_hh, (3 * width, width)))
    gate, squash = _checked_activations("gru", activations, [sigmoid, tanh])
    w_gates, w_new = split(w_hh, [2 * width])

    def step(row: V, h: V) -> list[V]:
        x_reset, x_update, x_new = split(row, 3, -1)
        if reset_after:
            h_reset, h_update, h_new = split(_dense(h, w_hh, b_hh), 3, -1)
            recalled = multiply(gate(add(x_reset, h_reset)), h_new)
        else:
            h_reset, h_update = split(_dense(h, w_gates), 2, -1)
            recalled = _dense(multiply(gate(add(x_reset, h_reset)), h), w_new)
        new = squash(add(x_new, recalled))
        return [add(new, multiply(gate(add(x_update, h_update)), subtract(h, new)))]

    first = _first_state("gru", hx, x, width, x.dtype.name)
    results, (last,) = _recur(step, _dense(x, w_ih, b_ih, None if reset_after else b_hh), [first], reverse, lengths)
    return results, last


@operator()
def lstm(
    x: V,
    hx: Sequence[V | None] | None,
    w_ih: V,
    w_hh: V,
    b_ih: V | None = None,
    b_hh: V | None = None,
    reverse: bool = False,
    *,
    w_hr: V | None = None,
    peepholes: V | None = None,
    lengths: V | None = None,
    activations: Sequence[Activation] | None = None,
) -> tuple[V, tuple[V, V]]:
    """Long short-term memory, used like `rnn` but with the state (h, c). The gates are input, forget, cell and output.
    `w_hr` projects h. `peepholes` has a row for each gate but cell. `activations` replaces (sigmoid, tanh, tanh)."""
    x, w_ih, w_hh = _checked_layer("lstm", 4, x, w_ih, w_hh, b_ih, b_hh, lengths)
    cells = w_hh.shape[0] // 4
    width = cells if w_hr is None else w_hh.shape[1]
    _require_shapes(
        "lstm", w_hh=(w_hh, (4 * cells, width)), w_hr=(w_hr, (width, cells)), peepholes=(peepholes, (3, cells))
    )
    if hx is not None and not (isinstance(hx, list | tuple) and len(hx) == 2):
        raise graph_error("lstm needs a pair (h, c) as its first state, or None for zeros")
    gate, squash_input, squash_cell = _checked_activations("lstm", activations, [sigmoid, tanh, tanh])
    cell_weights = None if peepholes is None else split(peepholes, 3)

    def opened(number: int, total: V, c: V) -> Any:
        return gate(total if cell_weights is None else add(total, multiply(cell_weights[number], c)))

    def step(row: V, h: V, c: V) -> list[V]:
        entry, forget, cell, output = split(add(row, _dense(h, w_hh)), 4, -1)
        c = add(multiply(opened(1, forget, c), c), multiply(opened(0, entry, c), squash_input(cell)))
        h = multiply(opened(2, output, c), squash_cell(c))
        return [h if w_hr is None else _dense(h, w_hr), c]

    first_h, first_c = hx or (None, None)
    dtype = x.dtype.name
    first = [_first_state("lstm", first_h, x, width, dtype), _first_state("lstm", first_c, x, cells, "float32")]
    results, (h, c) = _recur(step, _dense(x, w_ih, b_ih, b_hh), first, reverse, lengths)
    return results, (h, converted(c, dtype))


def _checked_activations(op: str, given: Sequence[Activation] | None, usual: list[Activation]) -> list[Activation]:
    if given is None:
        return usual
    if not isinstance(given, list | tuple) or len(given) != len(usual) or not all(map(callable, given)):
        raise graph_error(f"{op} needs a list of {len(usual)} functions as its activations, such as ipu.ops.tanh")
    return list(given)
