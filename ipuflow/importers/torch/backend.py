"""`torch.compile(module, backend="ipuflow")`. PyTorch finds `backend` through an entry point in pyproject.toml.

PyTorch hands over each graph that it captures. That is exported, converted and loaded when it is first called, and
again for arguments of other shapes.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ipuflow.importers.common.refusals import ModelError
from ipuflow.importers.torch.compiled import BackendOptions, CompiledCall
from ipuflow.importers.torch.conversion import checked_precision
from ipuflow.importers.torch.host_guard import calling_line, guard_calls_of
from ipuflow.stages.pipeline import Pipeline
from ipuflow.stages.resources import KEYWORDS

_OF_IMPORTER = ("dtype", "partials")
_NOT_OPTIONS = ("self", "graph", "inputs", "drive", "parameters", "replicas")  # the call itself settles these


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: list[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`mode` asks PyTorch's own compiler to try harder, and changes nothing here."""
    calls: dict[tuple[Any, ...], CompiledCall] = {}

    def run(*arguments: Any) -> Any:
        key = tuple(map(_kind_of, arguments))
        with _disable_current_modes(), torch.no_grad():
            if key not in calls:
                calls[key] = CompiledCall(graph, arguments, _checked_options(options or {}))
            results = calls[key](arguments)
        return _refusing_gradients(results, arguments)

    return run


guard_calls_of(backend)


def _kind_of(argument: Any) -> Any:
    """What a compiled call depends on. With dynamic=True, one graph is called with several shapes."""
    if isinstance(argument, torch.Tensor):
        return argument.shape, argument.stride(), argument.dtype
    return argument


def _checked_options(options: Mapping[str, Any]) -> BackendOptions:
    of_pipeline = [name for name in inspect.signature(Pipeline.__init__).parameters if name not in _NOT_OPTIONS]
    of_load = [*KEYWORDS, "seed"]
    known = [*_OF_IMPORTER, *of_pipeline, *of_load]
    if unknown := [name for name in options if name not in known]:
        raise ModelError(
            f"{calling_line()}: the ipuflow backend has no option {unknown[0]!r}; it has {', '.join(known)}"
        )
    check = options.get("check", False)
    return BackendOptions(
        checked_precision(calling_line(), options.get("dtype"), options.get("partials", "float32")),
        {name: options[name] for name in of_pipeline if name in options}
        | {"check": check if callable(check) else None},
        {name: options[name] for name in of_load if name in options},
        is_checked=bool(check),
    )


def _refusing_gradients(results: list[Any], arguments: tuple[Any, ...]) -> list[Any]:
    """Without this, a backward pass would quietly leave out all that ran on the chip."""
    sources = [argument for argument in arguments if isinstance(argument, torch.Tensor) and argument.requires_grad]
    if not sources or not torch.is_grad_enabled():
        return results
    return [
        _NoGradient.apply(lambda result=result: result.detach(), *sources)
        if isinstance(result, torch.Tensor) and result.is_floating_point()
        else result
        for result in results
    ]


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, result: Callable[[], torch.Tensor], *sources: torch.Tensor) -> torch.Tensor:
        with _disable_current_modes():
            return result()

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        raise ModelError(
            "the ipuflow backend computes no gradients; to train on the chip, import the module with ipu.from_torch "
            "and use an optimiser of ipu.optim, or else train the module as it was before torch.compile"
        )
