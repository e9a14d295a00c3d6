"""Having PyTorch's transformer layers take their plain path while they are traced."""

import contextlib
from collections.abc import Iterator
from unittest import mock

import torch


def _is_said_to_be_causal(mask: object, is_causal: bool | None = None, size: int | None = None) -> bool:
    return bool(is_causal)


@contextlib.contextmanager
def plain_layers() -> Iterator[None]:
    """They would call one fused kernel of PyTorch's, and read a mask's values to see whether it is causal.

    Both only save time on a CPU, and neither can be traced.
    """
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with mock.patch.object(torch.nn.modules.transformer, "_detect_is_causal_mask", _is_said_to_be_causal):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)
