"""Noting which operators a module runs outside autograd, since export keeps no trace of that.

Under `torch.no_grad()` their results are constants to `ipu.grad`. Inside a `torch.autograd.Function` their own
gradients are not the ones that the module wants, so differentiating through them is an error. It is one too after a
bare `torch.set_grad_enabled(False)`, which may only be restoring the flag as export has set it.
"""

import contextlib
import itertools
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental import proxy_tensor
from torch.overrides import TorchFunctionMode

from ipuflow.graph.tensor import Tensor
from ipuflow.ir.primitives.views import AUTOGRAD_FUNCTION, DETACH
from ipuflow.ops.operands import emit

_KEY = "ipuflow mode"
_MARKS = {primitive.name: primitive for primitive in (DETACH, AUTOGRAD_FUNCTION)}


class _Annotating(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.enabled = [True]  # for each block that is open, outermost first: whether the module wants gradients
        self.is_switched_off = False  # by a bare call
        self._graph = proxy_tensor.get_proxy_mode().tracer.graph
        self._had_forward_gradients = torch._C._is_fwd_grad_enabled()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # as for the bodies of torch.cond
            return function(*args, **(kwargs or {}))
        mark = None if self.enabled[-1] else DETACH
        # A Function's forward runs with forward-mode gradients off, as does a block of inference_mode.
        if not mark and self._had_forward_gradients and not torch._C._is_fwd_grad_enabled():
            mark = DETACH if torch.is_inference_mode_enabled() else AUTOGRAD_FUNCTION
        if not mark and self.is_switched_off:
            mark = AUTOGRAD_FUNCTION
        count = len(self._graph.nodes)
        result = function(*args, **(kwargs or {}))
        if mark:
            for node in itertools.islice(reversed(self._graph.nodes), len(self._graph.nodes) - count):
                node.meta["custom"] = {_KEY: mark.name}  # the one field of a user's that decomposing keeps
        return result


@contextlib.contextmanager
def autograd_modes_noted() -> Iterator[None]:
    """Export itself runs without gradients, so PyTorch's own flag cannot tell where the module turns them off."""
    annotating = _Annotating()

    switch = torch.set_grad_enabled.__init__

    def switching(self: Any, mode: bool) -> None:
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("torch."):
            self.was_switched_off = annotating.is_switched_off
            annotating.is_switched_off = not mode
        switch(self, mode)

    def watched(manager: Any) -> Any:
        enter = manager.__enter__
        leave = manager.__exit__

        def entering(self: Any) -> None:
            if hasattr(self, "was_switched_off"):  # the call was not bare after all
                annotating.is_switched_off = self.was_switched_off
            annotating.enabled.append(getattr(self, "mode", manager is torch.enable_grad))
            enter(self)

        def leaving(self: Any, *exception: Any) -> None:
            annotating.enabled.pop()
            leave(self, *exception)

        return mock.patch.multiple(manager, __enter__=entering, __exit__=leaving)

    with (
        mock.patch.object(torch.set_grad_enabled, "__init__", switching),
        watched(torch.no_grad),
        watched(torch.enable_grad),
        watched(torch.set_grad_enabled),
        annotating,
    ):
        yield


def _mode_of(node: torch.fx.Node) -> str | None:
    mode: str | None = (node.meta.get("custom") or {}).get(_KEY)
    return mode


def marked(node: torch.fx.Node, result: Any) -> Any:
    """A node's result, with a mark for `ipu.grad` if it is read outside the block in which it was computed."""
    mode = _mode_of(node)
    if isinstance(result, list):
        return [marked(node, part) for part in result]
    if mode is None or not isinstance(result, Tensor) or result.dtype.kind != "f":
        return result
    return result if all(_mode_of(reader) == mode for reader in node.users) else emit(_MARKS[mode], [result])
