"""Checks of an optimiser's arguments."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ipuflow.graph.tensor import Tensor
from ipuflow.ir.errors import described, graph_error
from ipuflow.ir.primitives.control import STATE
from ipuflow.ir.primitives.host import PARAMETER
from ipuflow.ops.arguments import is_number

_FLAGS = ("nesterov", "amsgrad", "maximize", "decoupled_weight_decay", "differentiable")
_IGNORED = ("name", "foreach", "fused", "capturable")  # a group may have these, as in PyTorch


class ParameterGroup(NamedTuple):
    parameters: list[Tensor]
    settings: dict[str, Any]  # by keyword


def checked_number(owner: str, name: str, value: Any, least: float = 0, below: float = math.inf) -> float:
    """A setting as a float. `owner` and `name` are for the error."""
    if not is_number(value) or not least <= value < below:
        limit = "finite" if below == math.inf else f"below {below:g}"
        raise graph_error(
            f"{owner} needs a number that is at least {least:g}, and {limit}, as {name}, not {value!r:.40}"
        )
    return float(value)


def parameter_groups(owner: str, given: Any, defaults: dict[str, Any]) -> list[ParameterGroup]:
    """From tensors, or from dicts that each have tensors under "params" and settings of their own."""
    entries = _listed(owner, given)
    if not all(isinstance(entry, Mapping) for entry in entries):
        entries = [{"params": entries}]
    groups = [_group(owner, entry, defaults) for entry in entries]

    parameters = [parameter for group in groups for parameter in group.parameters]
    if not parameters:
        raise graph_error(f"{owner} is given no parameters; give it some, such as g.parameters")
    for parameter in parameters:
        _check_parameter(owner, parameter)
        parameters[0].builder.require_readable(owner, parameter)
    if len({parameter.index for parameter in parameters}) < len(parameters):
        raise graph_error(f"{owner} is given a parameter twice; name each once")
    return groups


def _group(owner: str, given: Mapping[str, Any], defaults: dict[str, Any]) -> ParameterGroup:
    if "params" not in given or not given.keys() <= {"params", *defaults, *_IGNORED}:
        raise graph_error(
            f'a group of {owner} is a dict with "params", and with any of {", ".join(defaults)}, not with {list(given)}'
        )
    settings = {name: given.get(name, default) for name, default in defaults.items()}
    for name in _FLAGS:
        if not isinstance(settings.get(name, False), int | np.bool_):
            raise graph_error(f"{owner} needs True or False as {name}, not {settings[name]!r:.40}")
    if settings["differentiable"]:
        raise graph_error(f"{owner} has no gradient through its update; write that step yourself, with ipu.grad")
    return ParameterGroup([_unnamed(entry) for entry in _listed(owner, given["params"])], settings)


def _unnamed(entry: Any) -> Any:
    """PyTorch takes pairs of a name and a parameter too, such as those of `g.parameters.items()`."""
    is_pair = isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[0], str)
    return entry[1] if is_pair else entry


def _listed(owner: str, given: Any) -> list[Any]:
    """Tensors or groups, from one of them, or from a list or a dict."""
    if isinstance(given, Tensor):
        return [given]
    if isinstance(given, Mapping):
        return [given] if isinstance(given.get("params"), list | tuple | Mapping) else list(given.values())
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise graph_error(f"{owner} needs a list or a dict of parameters, such as g.parameters, not {described(given)}")
    return list(given)


def _check_parameter(owner: str, parameter: object) -> None:
    if not isinstance(parameter, Tensor):
        raise graph_error(
            f"{owner} needs the graph's own parameters, not {described(parameter)}; take them from g.parameters"
        )
    node = parameter.node
    if node.primitive is not PARAMETER and (node.primitive is not STATE or node.dtype != "float32"):
        raise graph_error(f"{owner} can train what g.parameter makes, and float32 states, but not {parameter!r}")
