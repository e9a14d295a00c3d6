"""LSTM, GRU and plain recurrent networks, a layer and a direction at a time."""

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.torch.rules.definition import Rules, Site

RULES = Rules()


@RULES.define("lstm.input gru.input rnn_tanh.input rnn_relu.input")
def _recurrent(
    site: Site,
    x: Tensor,
    first: Tensor | list[Tensor],
    weights: list[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    """Each of the `first` states has an entry for each layer and direction, and `weights` has those of each in turn."""
    states = first if isinstance(first, list) else [first]
    directions = 2 if bidirectional else 1
    count = len(weights) // (layers * directions)
    x = x.transpose(1, 0, 2) if batch_first else x

    last_states = []
    for layer in range(layers):
        x = ops.dropout(x, dropout, training) if layer else x
        outputs = []
        for direction in range(directions):
            number = layer * directions + direction
            own = weights[number * count : (number + 1) * count]
            output, last = _layer(site, x, [state[number] for state in states], own, has_biases, reverse=direction == 1)
            outputs.append(output)
            last_states.append(last)
        x = ops.concatenate(outputs, -1)
    return [x.transpose(1, 0, 2) if batch_first else x, *map(ops.stack, zip(*last_states, strict=True))]


def _layer(
    site: Site, x: Tensor, states: list[Tensor], weights: list[Tensor], has_biases: bool, reverse: bool
) -> tuple[Tensor, list[Tensor]]:
    w_ih, w_hh = weights[:2]
    b_ih, b_hh = weights[2:4] if has_biases else (None, None)
    if site.operator == "lstm":
        projection = weights[-1] if len(weights) % 2 else None
        output, last = ops.lstm(x, (states[0], states[1]), w_ih, w_hh, b_ih, b_hh, reverse, w_hr=projection)
        return output, list(last)
    if site.operator == "gru":
        output, hidden = ops.gru(x, states[0], w_ih, w_hh, b_ih, b_hh, reverse)
    else:
        nonlinearity = site.operator.removeprefix("rnn_")
        output, hidden = ops.rnn(x, states[0], w_ih, w_hh, b_ih, b_hh, reverse, nonlinearity=nonlinearity)
    return output, [hidden]
