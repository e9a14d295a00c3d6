"""`from_torch`: naming a call's inputs and outputs, and the importer's steps in order."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ipuflow.base.callers import user_line
from ipuflow.graph.graph import Graph
from ipuflow.importers.common.refusals import ModelError
from ipuflow.importers.torch.arrays import tensor_of
from ipuflow.importers.torch.conversion import checked_precision, convert
from ipuflow.importers.torch.exporting import export
from ipuflow.ir.errors import described


def graph_of(module: Any, args: Any, kwargs: Any, dtype: Any, partials: Any) -> Graph:
    line = user_line()
    precision = checked_precision(line, dtype, partials)
    module = _checked_module(module)
    args = (args,) if isinstance(args, torch.Tensor | np.ndarray) else args
    if not isinstance(args, list | tuple) or not isinstance(kwargs, Mapping):
        raise ModelError(f"{user_line()}: from_torch takes a tuple of arguments, and then a dict of keyword arguments")

    args, kwargs = pytree.tree_map_only((torch.Tensor, np.ndarray), _example, (tuple(args), dict(kwargs)))
    names = {id(tensor): name for name, tensor in _named_inputs(module, args, kwargs)}
    leaves, structure = pytree.tree_flatten((args, kwargs))
    inputs = [(names[id(leaf)], leaf) for leaf in leaves if id(leaf) in names]
    output_names: list[str] = []

    def call(*tensors: torch.Tensor) -> list[torch.Tensor]:
        traced = iter(tensors)
        args, kwargs = structure.unflatten([next(traced) if id(leaf) in names else leaf for leaf in leaves])
        outputs = list(_named_outputs(module(*args, **kwargs)))
        output_names[:] = [name for name, _ in outputs]
        return [tensor for _, tensor in outputs]

    program = export(module, call, inputs, line)
    return convert(program, output_names, precision, type(module).__name__, line, module)


def _checked_module(module: object) -> torch.nn.Module:
    if isinstance(module, torch.jit.ScriptModule):
        raise ModelError(f"{user_line()}: from_torch cannot read TorchScript; give it the module that was scripted")
    if not isinstance(module, torch.nn.Module):
        raise ModelError(
            f"{user_line()}: from_torch needs a torch.nn.Module, not {described(module)}; "
            'make this the forward of one, or use torch.compile(function, backend="ipuflow")'
        )
    original: torch.nn.Module = getattr(module, "_orig_mod", module)  # inside what torch.compile gives
    return original


def _example(value: torch.Tensor | np.ndarray[Any, Any]) -> torch.Tensor:
    """A copy, so that two inputs stay two even if one tensor is given for both."""
    if isinstance(value, np.ndarray):
        return tensor_of(value)
    return value.detach().clone(memory_format=torch.contiguous_format if value.layout == torch.strided else None)


def _named_inputs(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[tuple[str, torch.Tensor]]:
    signature = inspect.signature(module.forward)
    try:
        arguments = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        forward = f"{type(module).__name__}.forward({', '.join(signature.parameters)})"
        fix = "give examples of them, as in from_torch(module, (x,))"
        raise ModelError(f"{user_line()}: the arguments do not fit {forward}: {error}; {fix}") from None
    for name, value in arguments.items():
        is_keywords = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        yield from _named_tensors("" if is_keywords else name, value)


def _named_outputs(result: object) -> Iterator[tuple[str, torch.Tensor]]:
    return _named_tensors("" if isinstance(result, Mapping) else "output", result)


def _named_tensors(name: str, value: object) -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in nested containers. With the name "x", the first in a list is "x_0", and a dict's "y" is "x_y"."""
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _named_tensors(f"{name}_{key}" if name else str(key), item)
