"""Keeping torch.compile from computing on the host, where it runs whatever it cannot capture in a graph."""

import functools
import inspect
import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.eval_frame import OptimizeContext, innermost_backend
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ipuflow.importers.common.refusals import ModelError
from ipuflow.importers.torch.places import innermost_line
from ipuflow.importers.torch.plain_layers import plain_layers

_SETTINGS = {
    "allow_rnn": True,
    "automatic_dynamic_shapes": False,  # a program is for one set of shapes anyway
    "specialize_float": True,
    "capture_dynamic_output_shape_ops": True,  # so that they are listed with whatever else is refused
    "recompile_limit": sys.maxsize,  # beyond these, a new shape would run on the host
    "accumulated_recompile_limit": sys.maxsize,
    "suppress_errors": False,
}
_ONLY_READ = ("_local_scalar_dense", "is_nonzero", "item", "lift_fresh")


def calling_line() -> str:
    return innermost_line((frame.f_code.co_filename, line) for frame, line in reversed(_stack())) or "torch.compile"


def _stack() -> list[Any]:
    return list(traceback.walk_stack(sys._getframe()))


class _NoHostArithmetic(TorchDispatchMode):
    """Between graphs, Python may read a tensor, take a view of one, or make one from numbers."""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @torch.compiler.disable
    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        reads_tensors = any(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves((args, kwargs)))
        name = operator.overloadpacket.__name__
        if reads_tensors and not operator.is_view and name not in _ONLY_READ:
            raise ModelError(
                f"{calling_line()}: PyTorch could not capture this {name} in a graph, and would compute it on the "
                "host; move it out of what is compiled. With fullgraph=True, torch.compile says what is in its way"
            )
        return operator(*args, **(kwargs or {}))


def _guarded(compiled: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(compiled)
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():  # it is being traced as a part of something larger
            return compiled(*args, **kwargs)
        with torch._dynamo.config.patch(_SETTINGS), plain_layers(), _NoHostArithmetic():
            return compiled(*args, **kwargs)

    return call


def guard_calls_of(backend: Callable[..., Any]) -> None:
    """Have every call of what `backend` compiles run under the guard. Other backends are left as they are.

    PyTorch tells a backend only of what it has captured, so this wraps the method that makes a compiled function.
    """
    compile_function = OptimizeContext.__call__

    def compile_guarded(context: OptimizeContext, function: Any) -> Any:
        compiled = compile_function(context, function)
        chosen = innermost_backend(context.callback)
        is_ours = getattr(chosen, "compiler_fn", chosen) is backend
        return _guarded(compiled) if is_ours and inspect.isfunction(compiled) else compiled  # a module's comes later

    OptimizeContext.__call__ = compile_guarded
